from collections import Counter

import pytest

from shunter_jobs.models import Batch, Change, Job
from tests.monitoring import past

pytestmark = pytest.mark.django_db


def states():
    return Counter(Job.objects.values_list("state", flat=True))


def test_cancel_and_retry_keep_to_the_jobs_that_they_apply_to(act, audited):
    jobs = queued, _, failed = past.waiting(), past.ended(), past.ended(state="failed")
    assert "Retried 1 job." in act("job", "retry", *jobs).text
    assert "Cancelled 1 job." in act("job", "cancel", *jobs[:2]).text
    assert "Nothing changed" in act("job", "cancel", queued).text
    assert states() == {"cancelled": 1, "succeeded": 1, "new": 1}
    assert audited() == [f"olga retried job {failed.pk}", f"olga cancelled job {queued.pk}"]
    assert Change.objects.count() == 2


def test_an_action_on_all_that_match_states_its_count_first(act):
    one = past.waiting(count=120)
    past.waiting(type="other")
    everything = {"query": "?type=report", "select_across": 1}
    assert "Cancel 120 jobs?" in act("job", "cancel", one, index=0, **everything).text
    assert states() == {"queued": 121}
    act("job", "cancel", one, confirmed="", **everything)
    assert states() == {"cancelled": 120, "queued": 1}


def test_reprioritising_takes_only_a_legal_priority(act):
    job = past.waiting()
    assert "Reprioritise 1 job?" in act("job", "reprioritise", job).text
    assert (
        "less than or equal to 10"
        in act("job", "reprioritise", job, confirmed="", priority=11).text
    )
    act("job", "reprioritise", job, confirmed="", priority=9)
    assert Job.objects.get().priority == 9


def test_the_rejected_queue_offers_to_try_anyway(operator, act):
    past.waiting()
    job = past.waiting("rejected", reason="needs 1 TiB")
    assert len(operator.get("/admin/shunter/rejectedjob/").context["cl"].result_list) == 1
    act("rejectedjob", "try_anyway", job)
    job.refresh_from_db()
    assert (job.state, job.forced) == ("queued", True)


def test_a_batch_is_cancelled_as_its_jobs(act):
    batch = Batch.objects.create(total=3)
    past.waiting(count=3, batch=batch)
    past.waiting()
    assert "Cancel 3 jobs?" in act("batch", "cancel", batch).text
    act("batch", "cancel", batch, confirmed="")
    assert states() == {"cancelled": 3, "queued": 1}


def test_pages_follow_a_cursor_and_keep_their_filter(operator):
    past.waiting(count=120)
    past.ended(count=10)
    seen, query = [], "?state=queued"
    while query:
        listing = operator.get(f"/admin/shunter/job/{query}").context["cl"]
        seen += [job.pk for job in listing.result_list]
        query = listing.older
    assert seen == [job.pk for job in Job.objects.filter(state="queued").order_by("-id")]


def test_search_finds_an_id_or_text(operator):
    def found(text):
        return operator.get("/admin/shunter/job/", {"q": text}).context["cl"].result_list

    first, second = past.waiting(args={"shop": "acme"}), past.waiting()
    assert (found("ACME"), found(f"#{second.pk}")) == ([first], [second])


@pytest.mark.parametrize("query", ["p=x", "state=lost", "type=%00", "batch=x", f"q={'9' * 30}"])
def test_a_bad_address_is_no_server_error(operator, query):
    assert operator.get(f"/admin/shunter/job/?{query}", follow=True).status_code == 200
