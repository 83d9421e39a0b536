import re
from html import unescape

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
    assert [bool(each) for _, each, _ in owner.get("/batches/").context["rows"]] == [False, True]


def test_a_cancelled_batch_can_be_retried(owner):
    batch = rows.batch(owner.user, "succeeded", "cancelled", "cancelled")
    page = owner.get(f"/batches/{batch.pk}/").text
    confirm(owner, unescape(re.search(r'href="([^"]+)">Retry the cancelled', page)[1]))
    assert Job.objects.filter(state="new").count() == 2


def test_a_batch_is_followed_until_what_its_jobs_submitted_has_ended(owner):
    batch = rows.batch(owner.user, "succeeded")
    rows.job(owner.user, parent=batch.jobs.get())
    page = owner.get(f"/batches/{batch.pk}/", headers={"HX-Request": "true"}).text
    assert ("data-every" in page, "follow-up jobs under way" in page) == (True, True)


def test_a_batch_that_a_rejected_job_holds_up_is_not_called_under_way(owner):
    rows.batch(owner.user, "succeeded", "rejected")
    page = owner.get("/batches/").text
    assert ("1 rejected" in page, "under way" in page) == (True, False)
