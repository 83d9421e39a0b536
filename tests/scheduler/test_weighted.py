"""(w1 * priority) / (w2 * time + w3 * time to deadline)"""

import pytest

from shunter_scheduler.policies import Policy
from tests.scheduler.driver import Driver, worker

DAY = 86_400


def weighted(**weights):
    return Driver(worker("a"), policy=Policy("weighted", **weights))


@pytest.mark.parametrize(
    ("weights", "first"), [({}, "soon"), ({"w2": 100}, "short"), ({"w3": 0.01}, "short")]
)
def test_the_weights_trade_time_against_the_deadline(weights, first):
    driver = weighted(**weights)
    jobs = {"soon": driver.add(100, due_in=200), "short": driver.add(10, due_in=1000)}
    assert driver.start() == [jobs[first]]


def test_time_to_deadline_stops_at_zero():
    driver = weighted()
    long_overdue, just_due = driver.add(100, due_in=-99), driver.add(50, due_in=0)
    assert driver.drain() == [just_due, long_overdue]


def test_a_job_with_no_deadline_counts_as_due_in_a_day():
    driver = weighted()
    later, none, sooner = (driver.add(1, due_in=due) for due in (1.2 * DAY, None, 0.8 * DAY))
    assert driver.drain() == [sooner, none, later]


def test_equal_weights_go_by_arrival():
    driver = weighted(w3=0)
    jobs = [driver.add(10 * rank, priority=rank, type=f"t{rank}") for rank in (2, 8, 1, 4)]
    assert driver.drain() == jobs
