import pytest

from shunter_scheduler.model import Preempt
from tests.scheduler.driver import Driver, worker


def stopped(driver):
    driver.start()
    jobs = {run.id: job for job, run in driver.runs.items()}
    return [jobs[action.run] for action in driver.others if isinstance(action, Preempt)]


def save(driver, *jobs):
    for job in jobs:
        driver.scheduler.note_saved(driver.runs[job].id, driver.now)


@pytest.mark.parametrize(
    ("policy", "preemptible", "seconds", "stops"),
    [
        ("smart", True, 60, 1),
        ("smart", True, 3000, 0),
        ("smart", False, 60, 0),
        ("ratio", True, 60, 0),
    ],
)
def test_one_run_makes_way_for_a_far_weightier_job_at_its_next_save(
    policy, preemptible, seconds, stops
):
    driver = Driver(worker("a", slots=2), policy=policy)
    long = driver.add_many(2, 3600, type="long", preemptible=preemptible)
    driver.start()
    save(driver, *long)
    driver.now += 100
    driver.add(seconds)
    assert stopped(driver) == []
    for job in long:
        driver.now += 5
        save(driver, job)
        assert stopped(driver) == long[:stops]


def test_a_slowed_run_moves_to_a_free_worker_once_that_is_worth_its_unsaved_work():
    driver = Driver(worker("a", slots=4, cpus=1))
    long = driver.add(36_000, type="long", preemptible=True)
    driver.start()
    driver.now += 1000
    save(driver, long)
    driver.now += 20
    driver.add(600, priority=9)
    assert stopped(driver) == []
    driver.scheduler.join(worker("b", slots=4, cpus=1), began := driver.now)
    while not stopped(driver):
        driver.now = driver.scheduler.wake_at
    assert 20 < driver.now - began < 60
    driver.finish(long)
    driver.scheduler.submit([driver.jobs[long]], driver.now)
    assert driver.start() == [long]
    assert driver.runs[long].worker.name == "b"


def test_a_slowed_run_stays_where_no_other_worker_has_room():
    driver = Driver(worker("a", slots=4, cpus=1))
    long = driver.add(36_000, type="long", preemptible=True)
    driver.start()
    save(driver, long)
    driver.add(600, priority=9)
    driver.start()
    driver.now += 300
    save(driver, long)
    assert stopped(driver) == []


def test_an_urgent_job_stops_the_run_with_the_least_unsaved_work():
    driver = Driver(worker("a", slots=2))
    old = driver.add(3600, preemptible=True)
    driver.start()
    driver.now += 1000
    driver.add(3600, preemptible=True)
    driver.start()
    driver.now += 100
    save(driver, old)
    driver.add(urgent=True)
    assert stopped(driver) == [old]
