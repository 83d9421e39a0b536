"""Work on a large backlog is spread over decisions, and comes to the same end."""

import pytest

from shunter_scheduler.model import Limit, Readmit, Reject
from shunter_scheduler.policies import Policy
from shunter_scheduler.queue.upkeep import SLICE
from tests.scheduler.driver import GIB, Driver, worker

MANY = 3 * SLICE


def decide_until_settled(driver):
    """The actions of each decision."""
    rounds = [driver.scheduler.decide(driver.now)]
    while driver.scheduler.wake_at == driver.now:
        rounds.append(driver.scheduler.decide(driver.now))
    return rounds


def test_jobs_are_rejected_and_readmitted_a_slice_at_a_time():
    driver = Driver()
    ids = driver.add_many(MANY, memory=2 * GIB)
    for joins, kind in (worker("small"), Reject), (worker("large", memory=4 * GIB), Readmit):
        driver.scheduler.join(joins, driver.now)
        rounds = decide_until_settled(driver)
        told = [[id for a in each if isinstance(a, kind) for id in a.jobs] for each in rounds]
        assert max(map(len, told)) == SLICE
        assert [id for each in told for id in each] == ids


def test_a_pause_holds_at_once_for_lanes_that_are_yet_to_be_set_aside():
    driver = Driver(worker("a"))
    first, *_ = [driver.add(limit=Limit(f"key{n}", 1)) for n in range(2 * MANY)]
    driver.scheduler.set_paused({"t"}, set(), driver.now)
    assert not any(decide_until_settled(driver))
    driver.scheduler.set_paused(set(), set(), driver.now)
    assert driver.start() == [first]


@pytest.mark.parametrize(("old", "new"), [("fifo", "edf"), ("smart", "fifo")])
def test_a_job_can_be_withdrawn_before_a_new_policy_has_reached_its_lane(old, new):
    driver = Driver(policy=old)
    ids = [driver.add(due_in=1e6 - n, limit=Limit(f"key{n}", 1)) for n in range(MANY)]
    driver.scheduler.set_policy(Policy(new), driver.now)
    driver.scheduler.withdraw(ids[1:], driver.now)
    driver.scheduler.join(worker("a"), driver.now)
    assert driver.drain() == ids[:1]


def test_a_deadline_out_of_reach_is_set_aside_once_though_a_shorter_job_follows_it():
    driver = Driver(worker("a"))
    driver.estimates.learn("t", seconds=lambda size: size)
    driver.add(1e4, type="blocker")
    driver.start()
    driver.add(size=105, due_in=100)
    driver.add(size=92, due_in=5000)
    for _ in range(3):
        driver.start()
    assert driver.scheduler.wake_at != driver.now
