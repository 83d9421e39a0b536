from collections import Counter

import pytest

from shunter_jobs.models import Batch, Change, Job
from tests.monitoring import past
from tests.pages import rows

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
    asked = act("job", "cancel", one, index=0, **everything)
    assert "Cancel 120 jobs?" in asked.text
    assert f'name="newest" value="{one.pk + 1}"' in asked.text
    past.waiting()
    assert "incomplete" in act("job", "cancel", one, confirmed="", **everything).text
    assert states() == {"queued": 122}
    act("job", "cancel", one, confirmed="", newest=asked.context["newest"], **everything)
    assert states() == {"cancelled": 120, "queued": 2}


def test_reprioritising_takes_only_a_legal_priority(act):
    job = past.waiting()
    assert "Reprioritise 1 job?" in act("job", "reprioritise", job).text
    assert (
        "less than or equal to 10"
        in act("job", "reprioritise", job, confirmed="", newest=job.pk, priority=11).text
    )
    act("job", "reprioritise", job, confirmed="", newest=job.pk, priority=9)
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
    last = past.waiting(count=3, batch=batch)
    past.waiting()
    assert "Cancel 3 jobs?" in act("batch", "cancel", batch).text
    act("batch", "cancel", batch, confirmed="", newest=last.pk)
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


def test_retrying_a_batch_leaves_its_cancelled_jobs(act):
    batch = Batch.objects.create(total=2)
    past.ended(state="failed", batch=batch)
    last = past.ended(state="cancelled", batch=batch)
    act("batch", "retry", batch, confirmed="", newest=last.pk)
    assert states() == {"new": 1, "cancelled": 1}


def test_a_search_reads_the_filtered_jobs_a_stretch_at_a_time(operator, narrow_window):
    narrow_window(2)
    old, _, new = (past.waiting("rejected", args={"shop": name}) for name in ("acme", "", "acme"))
    past.waiting(count=5)
    for path, query in [("job", "?state=rejected&q=acme"), ("rejectedjob", "?q=acme")]:
        first = operator.get(f"/admin/shunter/{path}/{query}").context["cl"]
        second = operator.get(f"/admin/shunter/{path}/{first.older}").context["cl"]
        assert (first.result_list, second.result_list, second.older) == ([new], [old], None)


def test_a_user_with_jobs_is_not_deleted_nor_their_history_listed(admin_client, django_user_model):
    busy, idle = (django_user_model.objects.create(username=name) for name in ("busy", "idle"))
    past.waiting(count=3, owner=busy)
    refused = admin_client.post(f"/admin/auth/user/{busy.pk}/delete/", {"post": "yes"})
    [reason] = refused.context["protected"]
    assert reason.startswith("busy has jobs; deactivate instead")
    admin_client.post(f"/admin/auth/user/{idle.pk}/delete/", {"post": "yes"})
    assert [each.username for each in django_user_model.objects.filter(is_staff=False)] == ["busy"]


def test_a_cancelled_batch_can_be_retried(act):
    batch = Batch.objects.create()
    last = [past.ended(state=state, batch=batch) for state in ("failed", "cancelled")][-1]
    act("batch", "retry_cancelled", batch, confirmed="", newest=last.pk)
    assert Job.objects.get(state="new") == last


def test_a_rejected_jobs_needs_can_be_lowered(act):
    job = past.waiting("rejected", other_options={"memory": 2**40, "retries": 2})
    assert "Change the needs of 1 job?" in act("rejectedjob", "change_needs", job).text
    form = {"confirmed": "", "newest": job.pk}
    assert "errorlist" in act("rejectedjob", "change_needs", job, memory="lots", **form).text
    assert "Give a new need" in act("rejectedjob", "change_needs", job, **form).text
    act("rejectedjob", "change_needs", job, memory="1GiB", **form)
    job.refresh_from_db()
    assert (job.state, job.forced) == ("queued", False)
    assert job.other_options == {"memory": 2**30, "retries": 2}


def test_a_jobs_page_has_only_its_last_attempts(operator, monkeypatch):
    monkeypatch.setattr("shunter.limits.ATTEMPTS_LISTED", 2)
    job = rows.job(None)
    for text in "abc":
        rows.attempt(job, f"trouble {text}")
    page = operator.get(f"/admin/shunter/job/{job.pk}/change/").content.decode()
    assert [f"trouble {text}" in page for text in "abc"] == [False, True, True]
