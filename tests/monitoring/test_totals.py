import pytest
from django.utils import timezone
from prometheus_client import generate_latest

from shunter_jobs.models import Attempt, Job
from shunter_jobs.queries import history
from shunter_jobs.services import control
from shunter_jobs.store import arrivals, periods, rollup
from shunter_jobs.web.dashboard.metrics import Metrics
from tests.monitoring import past
from tests.monitoring.past import ago

pytestmark = pytest.mark.django_db


@pytest.fixture
def shown(admin_client):
    def shown():
        rollup.roll_up()
        return admin_client.get("/dashboard/").context["whole"]

    return shown


@pytest.mark.parametrize("counted_before_the_retry", [True, False])
def test_a_retried_job_counts_once_and_as_it_ended_last(shown, counted_before_the_retry):
    past.ended(ago(minutes=9), state="failed", error="KeyError: 1")
    job = past.ended(ago(minutes=9), state="failed", error="KeyError: 2", deadline=ago(hours=-1))
    if counted_before_the_retry:
        assert (shown().failed, shown().deadline_misses) == (2, 1)
    control.retry(Job.objects.filter(pk=job.pk), None)
    assert (shown().jobs, shown().failed, shown().deadlines) == (1, 1, 0)

    second = Attempt.objects.get(job=job)
    second.pk, second.number = None, 2
    second.save()
    times = {
        "ready_at": ago(seconds=3),
        "started_at": ago(seconds=2),
        "finished_at": ago(seconds=1),
    }
    Job.objects.filter(pk=job.pk).update(state="succeeded", attempts_ended=2, **times)

    whole = shown()
    assert (whole.jobs, whole.failed, whole.deadlines, whole.deadline_misses) == (2, 1, 1, 0)
    assert [failure.count for failure in whole.failures.values()] == [1]
    assert sum(whole.waits.values()) == 2
    assert history.report(ago(hours=1), timezone.now()).exact
    assert set(generate_latest(Metrics()).decode().splitlines()) >= {
        'shunter_jobs_total{state="succeeded"} 1.0',
        'shunter_jobs_total{state="failed"} 1.0',
        "shunter_deadline_misses_total 0.0",
        "shunter_failures_total 2.0",
        "shunter_missed_deadlines_total 1.0",
    }


def test_only_a_success_in_time_meets_a_deadline(shown):
    def reported():
        found = history.report(ago(hours=1), timezone.now())
        return found.exact, found.measures.deadlines, found.measures.deadline_misses

    for state in ("succeeded", "failed"):
        past.ended(state=state, deadline=ago(hours=-1))
    past.waiting()
    past.waiting(count=2, deadline=ago(hours=-1))
    control.cancel(Job.objects.all(), None)
    assert (shown().jobs, shown().deadlines, shown().deadline_misses) == (2, 4, 3)
    assert reported() == (True, 4, 3)
    control.retry(Job.objects.filter(pk=Job.objects.latest("pk").pk), None)
    assert reported() == (True, 3, 2)
    Job.objects.filter(state="cancelled").delete()
    assert reported() == (False, 3, 2)


def test_jobs_count_as_arrived_while_they_wait_in_whatever_order_they_commit(
    admin_client, monkeypatch
):
    monkeypatch.setattr(arrivals, "ROWS_AT_ONCE", 2)
    for ids in ([1, 2, 3, 9], [], [5, 10], [4, 8]):
        for id in ids:
            past.waiting(id=id)
        arrivals.count_submitted()
        assert periods.lifetime()[0].submitted == Job.objects.count()
    charts = {title: chart for title, chart, _ in admin_client.get("/dashboard/").context["charts"]}
    assert charts["Bursts of jobs, per 1m"]
