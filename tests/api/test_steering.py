import pytest

from shunter_jobs.models import Account, Checkpoint, Job, Watch
from tests.pages import rows


def test_a_retry_keeps_to_the_quota(user, staff):
    Account.objects.create(user=user.user, waiting_quota=2)
    first, *_ = [rows.job(user.user, "failed") for _ in range(3)]
    assert "quota" in user("POST", "jobs/retry", {"all": True}, 403)["message"]
    assert not Job.objects.exclude(state="failed")
    user("POST", f"jobs/{first.pk}/retry")
    assert staff("POST", "jobs/retry", {"all": True}) == {"count": 2}


@pytest.mark.parametrize("path", ["jobs/{0.pk}", "jobs/{0.pk}/tree", "batches/{0.batch_id}"])
@pytest.mark.parametrize("start_over", [False, True])
def test_every_retry_can_start_over(user, path, start_over):
    job = rows.batch(user.user, "failed").jobs.get()
    Checkpoint.objects.create(job=job, value=1, attempt=1, serial=1)
    user("POST", f"{path.format(job)}/retry?start_over={start_over}")
    assert (Job.objects.get().state, Checkpoint.objects.exists()) == ("new", not start_over)


def test_a_retry_needs_the_type_unless_a_job_chose_it(user):
    barred = rows.job(user.user, "failed", type="everyday.invoice")
    child = rows.job(user.user, "failed", type="everyday.invoice", parent=barred)
    assert "grant" in user("POST", f"jobs/{barred.pk}/retry", status=403)["message"]
    assert user("POST", "jobs/retry", {"all": True}) == {"count": 1}
    assert Job.objects.get(state="new") == child


@pytest.mark.parametrize("who", ["user", "staff"])
def test_a_retry_renews_the_notifications_that_were_asked_for(request, user, who):
    job = rows.job(user.user, "failed", other_options={"notify": True})
    batch = rows.batch(user.user, "failed", "failed", notify=True)
    rows.job(user.user, "failed")
    rows.batch(user.user, "failed")
    request.getfixturevalue(who)("POST", "jobs/retry", {"all": True})
    watched = Watch.objects.values_list("owner", "job", "batch")
    assert set(watched) == {(user.user.pk, job.pk, None), (user.user.pk, None, batch.pk)}


def test_a_change_by_filter_reaches_the_callers_waiting_matches(user, other):
    batch = user.submit_many(2)
    user.submit()
    other.submit()
    assert user("POST", "jobs/change", {"batch": batch, "priority": 9}) == {"count": 2}
    assert list(Job.objects.order_by("id").values_list("priority", flat=True)) == [9, 9, 5, 5]
    user("POST", "jobs/change", {"priority": 9}, 400)
    user("POST", "jobs/change", {"all": True}, 400)
    user("POST", "jobs/change", {"all": True, "urgent": True}, 403)
