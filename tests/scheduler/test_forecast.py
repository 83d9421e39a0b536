import msgspec
import pytest

from shunter.protocol.spec import Rate
from shunter.protocol.wire import Status
from shunter_scheduler.forecast.snapshot import Forecast, Queue, explain
from shunter_scheduler.model import Limit
from tests.scheduler.yard import GIB, Yard, worker


def test_a_job_that_lacks_memory_is_told_where_and_when_there_will_be_room():
    yard = Yard(worker("big-1", slots=4, memory=12 * GIB), worker("small"))
    running = yard.add(300, 6 * GIB)
    yard.start()
    job = yard.add(60, 8 * GIB)
    yard.start()
    why = yard.why(job)
    assert why.reason == "needs 8 GiB; worker big-1 should have room"
    assert (why.reason_at, why.start, why.finish) == (1300, 1300, 1360)
    assert ("Expected time", "1m") in why.weight
    assert (yard.why(running).reason, yard.why(running).finish) == ("running", 1300)


@pytest.mark.parametrize("policy", ["fifo", "smart"])
def test_forecasts_near_the_front_and_deep_in_the_backlog_come_true(policy):
    yard = Yard(worker("a", slots=2), worker("b"), policy=policy)
    yard.add_many(600, 10, priority=2)
    yard.add_many(45, 4, priority=9)
    yard.start()
    forecast = yard.forecast()
    told = {id: explain(forecast, job, yard.now).start for id, job in yard.jobs.items()}
    yard.drain()
    for id, start in told.items():
        assert start - 1000 == pytest.approx(yard.started[id] - 1000, rel=0.05, abs=12)


@pytest.mark.parametrize("policy", ["fifo", "edf", "smart"])
def test_deadlines_that_will_be_missed_are_flagged_before_they_pass(policy):
    yard = Yard(worker("a"), policy=policy)
    jobs = yard.add_many(400, 10, due_in=3005)
    yard.start()
    forecast = yard.forecast()
    assert set(jobs[302:]) <= set(forecast.at_risk) <= set(jobs[298:])
    assert [yard.why(jobs[n]).at_risk for n in (50, 290, 310)] == [False, False, True]


def test_a_deadline_behind_a_backlog_is_at_risk_only_if_the_policy_ignores_it():
    for policy, at_risk in ("priority", True), ("smart", False):
        yard = Yard(worker("a"), policy=policy)
        yard.add_many(5000, 1, priority=9)
        job = yard.add(10, priority=1, due_in=1000)
        yard.start()
        assert (job in yard.forecast().at_risk, yard.why(job).at_risk) == (at_risk, at_risk)


@pytest.mark.parametrize(
    ("fields", "reason", "stalled"),
    [
        ({"group": "g"}, "no worker of group g is online", True),
        ({"type": "new"}, "no online worker has the job type new", True),
        ({"unfit_for": frozenset("1")}, "no online worker has a version of t that takes", True),
        ({"memory": 2 * GIB}, "needs 2 GiB, and no worker with that much is available", True),
        ({"memory": GIB - 1}, "other programs have taken the memory", True),
        ({"type": "x"}, "jobs of type x are paused", False),
        ({"group": "off"}, "group off is paused", False),
        ({"limit": Limit("k", rate=Rate(1, 60.0))}, "limit on 'k' of 1 start in 1m", False),
    ],
)
def test_each_obstacle_is_named_and_only_a_real_one_is_a_stall(fields, reason, stalled):
    yard = Yard(worker("a", types={"t": "1", "x": "1"}))
    yard.scheduler.know([worker("large", memory=4 * GIB, types={"t": "1"})])
    yard.scheduler.update("a", Status(listening=True, memory_taken=GIB // 2), yard.now)
    yard.scheduler.set_paused({"x"}, {"off"}, yard.now)
    yard.scheduler.restore_start(Limit("k", rate=Rate(1, 60.0)), yard.now)
    job = yard.add(**fields)
    assert yard.start() == []
    assert reason in yard.why(job).reason
    assert reason in yard.forecast().stalled if stalled else yard.forecast().stalled is None


def test_there_is_no_stall_while_a_job_runs_but_there_is_one_when_workers_fall_silent():
    yard = Yard(worker("a"))
    yard.add(group="nobody")
    running, _ = yard.add_many(2)
    yard.start()
    assert yard.forecast().stalled is None
    yard.finish(running)
    yard.offers()
    yard.now += 5
    yard.offers()
    assert "not taking offers" in yard.forecast().stalled


def test_jobs_newer_than_the_forecast_are_explained_too():
    yard = Yard(worker("a", types={"t": "1"}))
    yard.add_many(11, 60)
    yard.start()
    forecast = yard.forecast()
    assert forecast.queues == [Queue("general", None, 10, 1000, 600)]
    yard.now += 1
    assert explain(forecast, yard.make(60), yard.now).start == 1000 + 11 * 60
    assert "among 10 general jobs" in explain(forecast, yard.make(user=7), yard.now).reason
    assert "has the job type x" in explain(forecast, yard.make(type="x"), yard.now).reason
    assert explain(forecast, yard.make(60), yard.now, started_at=1001).finish == 1061
    assert explain(Forecast(), yard.make(), yard.now).reason == "waiting for the dispatcher"


def test_the_forecast_does_not_grow_with_the_backlog():
    def size(users):
        yard = Yard(worker("a"))
        yard.scheduler.submit([yard.make(user=n) for n in range(users)], yard.now)
        return len(msgspec.json.encode(yard.forecast()))

    assert size(3000) < 1.1 * size(300)


@pytest.mark.parametrize("setback", [{"unfit_for": frozenset("1")}, {"least_memory": 2 * GIB}])
def test_a_job_held_up_by_an_earlier_attempt_does_not_share_its_reason_with_its_like(setback):
    yard = Yard(worker("a", types={"t": "1"}))
    yard.scheduler.know([worker("away", memory=4 * GIB, types={"t": "2"})])
    held_up = yard.add(10, **setback)
    yard.start()
    alone = yard.why(held_up)
    assert "no " in alone.reason
    assert explain(yard.forecast(), yard.make(10), yard.now).reason == "waiting for its turn"
    yard.add_many(2, 10)
    yard.start()
    assert (yard.why(held_up).reason, yard.why(held_up).start) == (alone.reason, None)
