from django.utils import timezone

from shunter_jobs.models import Job
from shunter_jobs.web.pages import batches
from tests.pages import rows
from tests.pages.fixtures import confirm


def test_a_batch_shows_its_progress_and_retries_only_its_failures(owner):
    batch = rows.batch(owner.user, "succeeded", "failed", "cancelled")
    running = rows.running(owner.user, batch=batch)
    batch.total += 1
    batch.save()
    rows.job(owner.user, "failed")
    rows.lead(seconds={running.type: 630})
    page = owner.get(f"/batches/{batch.pk}/")
    assert page.context["progress"].percent == 75
    assert ">in 10m<" in page.text
    confirm(owner, f"/jobs/retry/?batch={batch.pk}&state=failed")
    assert Job.objects.filter(state="new").count() == 1


def test_the_list_of_batches_counts_within_a_budget(owner, monkeypatch):
    monkeypatch.setattr(batches, "MOST_COUNTED", 3)
    rows.batch(owner.user, "queued", "failed")
    rows.batch(owner.user, "failed", "failed", finished_at=timezone.now())
    assert [bool(counted) for _, counted in owner.get("/batches/").context["rows"]] == [False, True]
