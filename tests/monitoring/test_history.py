import random
from datetime import timedelta

import pytest
from django.utils import timezone
from msgspec import structs

from shunter.errors import InvalidInput
from shunter_jobs.maintenance import sampling
from shunter_jobs.models import Attempt, Job, Token
from shunter_jobs.queries import history
from shunter_jobs.services import control
from shunter_jobs.store import periods, rollup
from shunter_scheduler.policies import Policy
from shunter_scheduler.simulation import replay
from tests.monitoring import past
from tests.monitoring.past import ago

pytestmark = pytest.mark.django_db


def report(**span):
    return history.report(ago(**span), timezone.now())


def test_a_report_gives_the_known_measures():
    past.ended(ago(minutes=30), wait=10, priority=1, deadline=ago(minutes=40))
    past.ended(ago(minutes=20), wait=40, priority=9, deadline=ago(minutes=10))
    past.ended(ago(hours=2), wait=5_000)
    past.waiting()
    past.worker(cpus=4, used=1, gpus=2)
    past.running(ago(seconds=5), 10, {"gpu": 1})
    sampling.sample_load()

    found = report(hours=1)

    assert found.exact
    measures = found.measures
    assert (measures.jobs, measures.deadline_misses, measures.deadlines) == (2, 1, 2)
    assert (measures.mean_wait, measures.weighted_wait) == pytest.approx((25, 37))
    assert (measures.cpu_utilisation, measures.gpu_utilisation) == (0.25, 0.5)


def test_two_periods_within_one_minute_are_told_apart():
    minute = ago(minutes=5).replace(second=0, microsecond=0)
    start, change, end = (minute + timedelta(seconds=n) for n in (0, 20, 40))
    past.ended(change - timedelta(seconds=1), wait=8)
    past.ended(change + timedelta(seconds=1), wait=2)
    assert history.report(start, change).measures.mean_wait == pytest.approx(8)
    assert history.report(change, end).measures.mean_wait == pytest.approx(2)


@pytest.mark.parametrize("seed", range(3))
def test_totals_agree_with_the_jobs_once_those_are_gone(seed):
    rng = random.Random(seed)
    for _ in range(60):
        at = ago(minutes=rng.uniform(5, 200))
        deadline = rng.choice([None, at + timedelta(seconds=rng.uniform(-60, 60))])
        wait, priority = rng.lognormvariate(1, 2), rng.randint(1, 10)
        past.ended(at, wait, rng.uniform(1, 30), priority=priority, deadline=deadline)
    past.ended(ago(minutes=300), wait=30, count=20)
    exact = report(hours=12)
    Attempt.objects.all().delete()
    Job.objects.all().delete()

    summed = report(hours=12)

    assert (exact.exact, summed.exact) == (True, False)
    expected, found = map(structs.asdict, (exact.measures, summed.measures))
    assert found.pop("p95_wait") == pytest.approx(expected.pop("p95_wait"), rel=0.06)
    assert found == pytest.approx(expected, abs=1e-3)
    assert found["burst_jobs"] == 20


def test_each_job_counts_once_however_late_it_is_reported(monkeypatch):
    monkeypatch.setattr(rollup, "ROWS_AT_ONCE", 2)
    past.ended(count=5)
    rollup.roll_up()
    past.ended(ago(hours=3))  # its worker was cut off, and reports only now
    rollup.roll_up()
    rollup.roll_up()
    assert periods.lifetime()[0].jobs == 6
    assert history.report(ago(hours=4), ago(hours=2)).measures.jobs == 1
    assert report(hours=1).measures.jobs == 5


def test_an_attempt_that_is_retried_does_not_count_as_a_job():
    control.retry(Job.objects.filter(pk=past.ended(state="failed").pk), None)
    assert report(hours=1).measures.jobs == 0


def test_with_nothing_new_the_roll_up_is_one_query(django_assert_num_queries):
    past.ended()
    rollup.roll_up()
    with django_assert_num_queries(1):
        rollup.roll_up()


def test_history_replays_on_the_fleet_that_ran_it():
    past.worker("before-restart", cpus=1, ended_at=ago(minutes=20))
    past.worker("after-restart", cpus=1, started_at=ago(minutes=19))
    past.worker("long-gone", cpus=64, ended_at=ago(hours=5))
    at = ago(minutes=30)
    past.ended(at, 0, 100, other_options={"estimate": 90.0, "cpus": 1.0})
    past.ended(at + timedelta(seconds=10), 100, 10, priority=9, other_options={"cpus": 1.0})

    jobs, fleet = history.load(ago(hours=1), timezone.now())

    assert [(job.runtime, job.priority, job.estimate) for job in jobs] == [
        (100, 5, 90),
        (10, 9, None),
    ]
    assert [worker.name for worker in fleet] == ["after-restart"]
    assert replay(jobs, fleet, Policy("fifo")).measures.mean_wait == pytest.approx(50)
    assert replay(jobs, fleet, Policy("priority")).measures.mean_wait == pytest.approx(5)
    assert history.load(ago(hours=1), timezone.now(), latest=1)[0] == jobs[1:]


@pytest.mark.parametrize(("saved", "whole"), [(90, 100), (None, 10)])
def test_a_job_that_went_on_from_saved_progress_replays_with_its_whole_time(saved, whole):
    job = past.ended(seconds=10, saved_seconds=saved, attempts_ended=2)
    attempt = Attempt.objects.get()
    Attempt.objects.update(seconds=90, cpu_seconds=45)
    attempt.pk, attempt.number, attempt.cpu_seconds = None, job.attempts_ended, 5
    attempt.save()
    [traced], _ = history.load(ago(hours=1), timezone.now())
    assert (traced.runtime, traced.cpu_seconds) == (whole, whole / 2)


def test_a_period_that_ends_before_it_starts_is_refused():
    with pytest.raises(InvalidInput, match="ends before it starts"):
        history.report(ago(hours=1), ago(hours=2))


def test_the_api_reports_to_staff_only(client, admin_user, django_user_model):
    def get(user, **query):
        headers = {"Authorization": f"Bearer {Token.issue(user, 'test')}"}
        return client.get("/api/v1/report", query, headers=headers)

    past.ended()
    assert get(admin_user).json()["measures"]["jobs"] == 1
    assert get(admin_user, since="1970-01-02", until="2999-01-01").json()["measures"]["jobs"] == 1
    assert "since: 'soon'" in get(admin_user, since="soon").json()["error"]["message"]
    assert get(django_user_model.objects.create(username="ann")).status_code == 403
