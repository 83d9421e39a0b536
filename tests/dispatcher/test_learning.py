import pytest

from shunter.protocol.states import Outcome
from shunter.protocol.wire import End, Report
from shunter_jobs.dispatcher.grants import ActiveGrant
from shunter_jobs.dispatcher.learning import learn
from shunter_jobs.dispatcher.outcomes import Completion
from shunter_scheduler.estimates import Estimator
from tests.scheduler.driver import GIB, MIB, Driver, worker


def runs_needed(outcome, seconds_of, jobs):
    """For jobs of a type that has so far been tiny."""
    estimator = Estimator()
    driver = Driver(worker("a", slots=2), estimates=estimator)
    taught = driver.add()
    for _ in range(30):
        driver.teach(taught, 0.0001)
    driver.add_many(jobs - 1)
    runs = 0
    while driver.start():
        for first, run in list(driver.runs.items()):
            ends = [End(job.id, outcome, 0, seconds_of(job.id)) for job in run.jobs]
            learn(
                [Completion(ActiveGrant(run, driver.now, {}), Report(run.id, ends), ends)],
                driver.scheduler,
                estimator,
                driver.now,
            )
            driver.finish(first)
            runs += 1
    assert len(driver.started) == jobs
    return runs


@pytest.mark.parametrize("outcome", [Outcome.FAILED, Outcome.ABORTED, Outcome.RETRY])
def test_one_stall_among_tiny_failures_does_not_end_their_packing(outcome):
    def seconds_of(job):
        return 0.06 if job == 300 else 0.0002

    assert runs_needed(outcome, seconds_of, 5_000) < 50


def test_tiny_jobs_that_come_to_fail_slowly_are_no_longer_packed():
    assert runs_needed(Outcome.FAILED, lambda _: 0.1, 5_000) > 2_000


def test_of_a_crowd_of_successes_all_are_counted_and_the_largest_memory_is_learned():
    estimator = Estimator()
    driver = Driver(worker("a", slots=50, memory=100 * GIB), estimates=estimator)
    driver.add_many(50)
    driver.start()
    completions = []
    for place, run in enumerate(driver.runs.values()):
        peak = GIB if place == 17 else 20 * MIB
        ends = [End(run.jobs[0].id, Outcome.SUCCEEDED, 0, 2.0, peak_memory=peak)]
        completions.append(Completion(ActiveGrant(run, driver.now, {}), Report(run.id, ends), ends))
    learn(completions, driver.scheduler, estimator, driver.now)
    summary = estimator.summary(run.jobs[0].profile.type)
    assert (summary.samples, summary.memory_used) == (50, GIB)
    assert summary.estimate.seconds == pytest.approx(2)
    assert len(summary.recent) < 10
