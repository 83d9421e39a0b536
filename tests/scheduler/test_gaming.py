from collections import Counter

import pytest

from shunter_scheduler.estimates import Declared, Estimator
from shunter_scheduler.policies import Policy
from shunter_scheduler.simulation import TraceJob, replay
from shunter_scheduler.simulation.fleets import machine
from tests.scheduler.driver import Driver, worker

CLAIMS = {
    "a tiny estimate": {"declared": Declared(0.001, own_seconds=True)},
    "a deadline for more jobs than can meet it": {"due_in": 1},
    "a deadline that no job can meet": {"due_in": 0.001},
}


@pytest.mark.parametrize("seconds", [0.05, 3])
@pytest.mark.parametrize("claim", CLAIMS)
def test_a_false_claim_gains_nothing_over_another_user(claim, seconds):
    driver = Driver(worker("a"), estimates=Estimator(), look_ahead=False)
    claimed = driver.add_many(30, user="ann", **CLAIMS[claim])
    driver.add_many(30, user="bob")
    order = []
    while len(order) < 32:
        (job,) = driver.start()
        order.append(job)
        driver.now += seconds
        driver.teach(job, seconds)
        driver.finish(job)
    assert 14 <= len(set(order).intersection(claimed)) <= 18


@pytest.mark.parametrize("gap", [0, 4])
@pytest.mark.parametrize("seconds", [0.2, 30])
@pytest.mark.parametrize("claim", ["estimate", "deadline"])
def test_a_false_claim_gains_no_cpu_where_jobs_yield(claim, seconds, gap):
    """Two users' jobs come at once, or one after another faster than they can run."""
    trace = []
    for number in range(60):
        at, user = number * gap * seconds / 12, ("ann", "bob")[number % 2]
        trace.append(job := TraceJob(str(number), at, seconds, "t", user))
        if user == "ann" and claim == "estimate":
            job.estimate = 0.001
        elif user == "ann":
            job.deadline = at + seconds / 3
    placed = replay(trace, [machine(2, slots=8)], Policy()).placed
    halfway = placed[31].end
    got = Counter()
    for each in placed:
        for start, end, cpus in each.intervals():
            got[each.job.user] += max(min(end, halfway) - start, 0) * cpus
    assert got["ann"] < 0.6 * got.total()
