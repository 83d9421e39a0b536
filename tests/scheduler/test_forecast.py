import msgspec
import pytest

from shunter.protocol.spec import Rate
from shunter.protocol.wire import Status
from shunter_scheduler.forecast.snapshot import Forecast, Queue, explain
from shunter_scheduler.model import Limit
from tests.scheduler.driver import GIB, Driver, worker


def test_a_job_that_lacks_memory_is_told_where_and_when_there_will_be_room():
    driver = Driver(worker("big-1", slots=4, memory=12 * GIB), worker("small"))
    running = driver.add(300, 6 * GIB)
    driver.start()
    job = driver.add(60, 8 * GIB)
    driver.start()
    why = driver.why(job)
    assert why.reason == "needs 8 GiB; worker big-1 should have room"
    assert (why.reason_at, why.start, why.finish) == (1300, 1300, 1360)
    assert ("Expected time", "1m") in why.weight
    assert (driver.why(running).reason, driver.why(running).finish) == ("running", 1300)


@pytest.mark.parametrize("policy", ["fifo", "smart"])
def test_forecasts_near_the_front_and_deep_in_the_backlog_come_true(policy):
    driver = Driver(worker("a", slots=2), worker("b"), policy=policy)
    driver.add_many(600, 10, priority=2)
    driver.add_many(45, 4, priority=9)
    driver.start()
    forecast = driver.forecast()
    told = {id: explain(forecast, job, driver.now).start for id, job in driver.jobs.items()}
    driver.drain()
    for id, start in told.items():
        assert start - 1000 == pytest.approx(driver.started[id] - 1000, rel=0.05, abs=12)


@pytest.mark.parametrize("policy", ["fifo", "edf", "smart"])
def test_deadlines_that_will_be_missed_are_flagged_before_they_pass(policy):
    driver = Driver(worker("a"), policy=policy)
    jobs = driver.add_many(400, 10, due_in=3005)
    driver.start()
    forecast = driver.forecast()
    assert set(jobs[302:]) <= set(forecast.at_risk) <= set(jobs[298:])
    assert [driver.why(jobs[n]).at_risk for n in (50, 290, 310)] == [False, False, True]


def test_a_deadline_behind_a_backlog_is_at_risk_only_if_the_policy_ignores_it():
    for policy, at_risk in ("priority", True), ("smart", False):
        driver = Driver(worker("a"), policy=policy)
        driver.add_many(5000, 1, priority=9)
        job = driver.add(10, priority=1, due_in=1000)
        driver.start()
        assert (job in driver.forecast().at_risk, driver.why(job).at_risk) == (at_risk, at_risk)


@pytest.mark.parametrize(
    ("fields", "reason", "stalled"),
    [
        ({"group": "g"}, "no worker of group g is online", True),
        ({"type": "new"}, "no online worker has the job type new", True),
        (
            {"mismatched_versions": frozenset("1")},
            "no online worker has a version of t that takes",
            True,
        ),
        ({"memory": 2 * GIB}, "needs 2 GiB, and no worker with that much is available", True),
        ({"memory": GIB - 1}, "other programs have taken the memory", True),
        ({"type": "x"}, "jobs of type x are paused", False),
        ({"group": "off"}, "group off is paused", False),
        ({"limit": Limit("k", rate=Rate(1, 60.0))}, "limit on 'k' of 1 start in 1m", False),
    ],
)
def test_each_obstacle_is_named_and_only_a_real_one_is_a_stall(fields, reason, stalled):
    driver = Driver(worker("a", types={"t": "1", "x": "1"}))
    driver.scheduler.know([worker("large", memory=4 * GIB, types={"t": "1"})])
    driver.scheduler.update("a", Status(listening=True, memory_taken=GIB // 2), driver.now)
    driver.scheduler.set_paused({"x"}, {"off"}, driver.now)
    driver.scheduler.restore_start(Limit("k", rate=Rate(1, 60.0)), driver.now)
    job = driver.add(**fields)
    assert driver.start() == []
    assert reason in driver.why(job).reason
    assert reason in driver.forecast().stalled if stalled else driver.forecast().stalled is None


def test_there_is_no_stall_while_a_job_runs_but_there_is_one_when_workers_fall_silent():
    driver = Driver(worker("a"))
    driver.add(group="nobody")
    running, _ = driver.add_many(2)
    driver.start()
    assert driver.forecast().stalled is None
    driver.finish(running)
    driver.offers()
    driver.now += 5
    driver.offers()
    assert "not taking offers" in driver.forecast().stalled


def test_jobs_newer_than_the_forecast_are_explained_too():
    driver = Driver(worker("a", types={"t": "1"}))
    driver.add_many(11, 60)
    driver.start()
    forecast = driver.forecast()
    assert forecast.queues == [Queue("general", None, 10, 1000, 600)]
    driver.now += 1
    assert explain(forecast, driver.make(60), driver.now).start == 1000 + 11 * 60
    assert "among 10 general jobs" in explain(forecast, driver.make(user=7), driver.now).reason
    assert "has the job type x" in explain(forecast, driver.make(type="x"), driver.now).reason
    assert explain(forecast, driver.make(60), driver.now, started_at=1001).finish == 1061
    assert explain(Forecast(), driver.make(), driver.now).reason == "waiting for the dispatcher"


def test_the_forecast_does_not_grow_with_the_backlog():
    def size(users):
        driver = Driver(worker("a"))
        driver.scheduler.submit([driver.make(user=n) for n in range(users)], driver.now)
        return len(msgspec.json.encode(driver.forecast()))

    assert size(3000) < 1.1 * size(300)


@pytest.mark.parametrize(
    "past", [{"mismatched_versions": frozenset("1")}, {"least_memory": 2 * GIB}]
)
def test_a_job_held_up_by_an_earlier_attempt_does_not_share_its_reason_with_its_like(past):
    driver = Driver(worker("a", types={"t": "1"}))
    driver.scheduler.know([worker("away", memory=4 * GIB, types={"t": "2"})])
    held_up = driver.add(10, **past)
    driver.start()
    alone = driver.why(held_up)
    assert "no " in alone.reason
    assert explain(driver.forecast(), driver.make(10), driver.now).reason == "waiting for its turn"
    driver.add_many(2, 10)
    driver.start()
    assert (driver.why(held_up).reason, driver.why(held_up).start) == (alone.reason, None)
