import pytest

from shunter.protocol.spec import Rate
from shunter.protocol.wire import Status
from shunter_scheduler.model import Limit
from tests.scheduler.driver import Driver, worker


def needed(driver):
    driver.start()
    return driver.forecast().workers_needed


def from_zero(**kind):
    driver = Driver()
    driver.scheduler.know([worker("gone", **kind)])
    return driver


@pytest.mark.parametrize(("count", "seconds", "due_in"), [(900, 20, None), (40, 100, 250)])
def test_the_workers_needed_are_just_enough(count, seconds, due_in):
    def is_in_time(workers):
        driver = Driver(*(worker(f"w{n}", slots=4) for n in range(workers)))
        driver.add_many(count, seconds, due_in=due_in)
        driver.drain()
        return max(driver.started.values()) - 1000 <= (due_in - seconds if due_in else 600)

    driver = from_zero(slots=4)
    driver.add_many(count, seconds, due_in=due_in)
    workers = needed(driver)["default"]
    assert is_in_time(workers)
    assert not is_in_time(workers - 1)


def test_running_jobs_keep_their_workers_and_an_idle_fleet_needs_none():
    driver = Driver(*(worker(f"w{n}") for n in range(3)))
    assert needed(driver) == {}
    driver.add_many(2, 3600)
    assert needed(driver) == {"default": 2}


def test_a_draining_workers_jobs_ask_for_no_worker_in_its_place():
    driver = Driver(worker("a"), worker("b"))
    driver.add_many(2, 3600)
    driver.start()
    driver.scheduler.update("b", Status(listening=False, draining=True), driver.now)
    assert needed(driver) == {"default": 1}


def test_more_workers_are_needed_once_running_jobs_show_the_estimate_to_be_too_low():
    driver = Driver(worker("a"))
    driver.add_many(20, 1)
    assert needed(driver) == {"default": 1}
    driver.now += 400
    assert needed(driver) == {"default": 20}


@pytest.mark.parametrize(
    ("limit", "workers"), [(Limit("k", rate=Rate(1, 10)), 1), (Limit("k", concurrency=3), 3)]
)
def test_work_counts_only_as_fast_as_its_limit_lets_it_run(limit, workers):
    driver = from_zero()
    for user in "ab":
        driver.add_many(5000, 1, limit=limit, user=user)
    assert needed(driver) == {"default": workers}


def test_paused_work_and_deadlines_out_of_reach_ask_for_nothing():
    driver = from_zero()
    driver.add_many(5000, 10, type="paused")
    driver.add_many(30, 10, due_in=1)
    driver.scheduler.set_paused({"paused"}, set(), driver.now)
    assert needed(driver) == {"default": 1}


def test_gpu_jobs_ask_for_the_group_that_can_run_them():
    driver = Driver(worker("plain"))
    driver.add_many(8, 3600, resources=(("gpu", 1),))
    driver.add(group="unseen")
    assert needed(driver) == {"*": 1, "unseen": 1}
    driver.scheduler.know([worker("gone", slots=8, group="gpu", gpu=2)])
    assert needed(driver) == {"gpu": 4, "unseen": 1}


def test_a_sample_stands_for_a_backlog_of_many_kinds():
    driver = from_zero()
    for user in range(6000):
        driver.add(1, user=user)
    assert needed(driver) == {"default": 10}
