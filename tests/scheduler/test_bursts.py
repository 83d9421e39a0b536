"""A burst on a large fleet, whose offers and claims pass through one slow queue."""

from collections import Counter, deque

import pytest

from shunter.protocol.wire import Status
from shunter_scheduler.placement import window
from tests.scheduler.driver import Driver, worker


def large_fleet():
    return Driver(*(worker(f"w{n}", slots=10) for n in range(200)))


@pytest.mark.parametrize("a_second", [50, 500])
def test_jobs_start_as_fast_as_their_claims_can_come(a_second):
    driver, queue, started = large_fleet(), deque(), 0
    driver.add_many(5_000, 1000.0)
    for _ in range(2_000):
        driver.now += 1 / a_second
        queue += driver.offers()
        run = queue.popleft().run
        driver.scheduler.update(run.worker.id, Status(listening=True), driver.now)
        started += bool(driver.scheduler.claim(run.id, run.worker.id, driver.now))
    assert started > 900


def test_a_full_window_holds_back_neither_an_urgent_job_nor_any_for_long():
    driver = large_fleet()
    driver.add_many(5_000, 1000.0)
    assert len(driver.offers()) == window.LARGEST
    urgent = driver.add(1.0, urgent=True)
    assert [offer.run.jobs[0].id for offer in driver.offers()] == [urgent]
    driver.now += window.OFFER_SECONDS  # Their workers were dead.
    assert driver.scheduler.wake_at <= driver.now
    assert len(driver.offers()) == window.LARGEST


@pytest.mark.parametrize(("jobs", "most"), [(200, 1), (5_000, 10)])
def test_offers_go_to_few_workers_only_if_every_slot_will_be_taken_anyway(jobs, most):
    driver = large_fleet()
    driver.add_many(jobs, 1000.0)
    assert set(Counter(offer.run.worker.id for offer in driver.offers()).values()) == {most}
