import pytest

from shunter_scheduler.estimates import Declared, Estimator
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
