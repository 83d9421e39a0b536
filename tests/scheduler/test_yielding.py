import pytest

from shunter_scheduler.estimates import Estimator
from shunter_scheduler.estimates.spread import Spread
from shunter_scheduler.model import Yield
from shunter_scheduler.policies import POLICIES, Policy
from tests.scheduler.driver import MIB, Driver, worker


def yielding(driver, name="a"):
    jobs = {run.id: job for job, run in driver.runs.items()}
    return [jobs[run] for run in driver.scheduler.yielding(name)]


def busy(cpus=2, slots=8, policy="smart", **fields):
    """A worker whose CPUs are all held by long jobs."""
    driver = Driver(worker("a", slots=slots, cpus=cpus), policy=policy)
    long = driver.add_many(cpus, 3600, type="long", priority=2, **fields)
    assert driver.start() == long
    return driver, long


def wait(driver, seconds):
    """Let time pass with no end, and return the jobs that start."""
    until, started = driver.now + seconds, driver.start()
    while driver.now < until:
        driver.now = min(driver.scheduler.wake_at or until, until)
        started += driver.start()
    return started


@pytest.mark.parametrize("fields", [{"priority": 9}, {"seconds": 1e5, "urgent": True}])
def test_a_weightier_job_starts_at_once_and_the_lightest_run_yields_until_it_ends(fields):
    driver, (_, last) = busy()
    job = driver.add(**{"seconds": 3} | fields)
    assert driver.start() == [job]
    assert yielding(driver) == [last]
    assert driver.forecast().yielding == {last: job}
    driver.finish(job)
    driver.start()
    assert driver.others == [Yield(driver.runs[last].worker, runs) for runs in ([2], [])]


@pytest.mark.parametrize("policy", POLICIES[1:])
def test_nothing_yields_under_a_named_policy(policy):
    driver, _ = busy(policy=policy)
    driver.add(3, priority=9)
    assert driver.start() == []
    driver.add(3, urgent=True)
    assert len(driver.start()) == 1
    assert driver.others == []


def test_a_change_of_policy_ends_yielding_and_begins_it():
    driver, (_, last) = busy()
    driver.add(3, priority=9)
    driver.start()
    for name, expected in ("fifo", []), ("smart", [last]):
        driver.scheduler.set_policy(Policy(name), driver.now)
        driver.start()
        assert yielding(driver) == expected


@pytest.mark.parametrize("fields", [{"slots": 2}, {"memory": 500 * MIB}])
def test_yielding_frees_neither_slots_nor_memory(fields):
    driver, _ = busy(**fields)
    driver.add(3, 100 * MIB, priority=9)
    assert driver.start() == []


def test_a_job_that_mostly_waits_does_not_yield():
    driver, (long,) = busy(cpus=1)
    driver.finish(long)
    driver.add(3600, cpus=0.2, priority=1)
    driver.start()
    job = driver.add(3, priority=9)
    assert driver.start() == [job]
    assert yielding(driver) == []


def test_equal_jobs_do_not_crowd_each_other_however_wrong_their_estimate():
    driver = Driver(worker("a", slots=8, cpus=2), estimates=Estimator())
    driver.add_many(20)
    assert len(wait(driver, 3600)) == 2


def test_a_run_that_yields_gets_its_cpu_back_before_a_like_job_that_waits():
    driver, _ = busy()
    driver.add(3600, type="long", priority=2)
    short = driver.add(3, priority=9)
    driver.start()
    driver.finish(short)
    assert driver.start() == yielding(driver) == []


def test_a_job_that_proves_long_hands_the_cpu_back():
    driver, (long,) = busy(cpus=1)
    liar = driver.add(1, priority=2)
    wait(driver, 1)
    assert yielding(driver) == [long]
    for _ in range(30):
        wait(driver, 200)
        if yielding(driver) == [liar]:
            return
    pytest.fail("It kept the CPU.")


def test_a_run_that_yields_is_in_time_for_its_deadline():
    driver = Driver(worker("a", slots=4, cpus=1))
    report = driver.add(100, type="report", priority=1, due_in=1000)
    driver.start()
    worked = 0
    while worked < 100:
        rush = driver.add(10, type="rush", priority=10)
        wait(driver, 10)
        worked += 10 * (report not in yielding(driver))
        driver.scheduler.withdraw([rush], driver.now)
        driver.finish(*{rush} & driver.runs.keys())
    assert 1100 < driver.now < 2000


def test_a_flood_does_not_slow_a_more_important_job():
    driver = Driver(worker("a", slots=4, cpus=1))
    driver.add(600, type="report", priority=9)
    driver.start()
    driver.add_many(50_000, 1, type="page", priority=3)
    assert wait(driver, 60) == []


def test_short_jobs_do_not_slow_the_run_whose_memory_a_weightier_job_waits_for():
    driver, _ = busy(cpus=1, memory=600 * MIB)
    driver.add(1, 600 * MIB, priority=10)
    driver.add(5, priority=5)
    assert driver.start() == []


def test_in_a_large_fleet_the_lightest_run_is_the_one_to_yield():
    driver = Driver(*(worker(f"w{n}", slots=4, cpus=1) for n in range(40)))
    driver.add_many(20, 10, priority=9)
    driver.start()
    long = driver.add(3600, priority=1)
    driver.start()
    driver.add_many(19, 10, priority=9)
    driver.start()
    job = driver.add(60)
    assert driver.start() == [job]
    assert driver.runs[job].worker is driver.runs[long].worker


def test_forecasts_count_on_yielding():
    driver, (long,) = busy(cpus=1)
    first, second = driver.add_many(2, 100, priority=9)
    assert driver.start() == [first]
    assert driver.why(second).start == pytest.approx(1100)
    assert driver.why(long).finish == pytest.approx(1000 + 3600 + 100, abs=2)


def test_a_jobs_age_says_which_kind_of_run_it_is():
    spread = Spread(10, [10, 1000] * 8)
    fresh, nearly_done, proved_long = (spread.remaining(age) for age in (0, 9, 30))
    assert nearly_done[0] < fresh[0] < 20 < proved_long[0]
    assert proved_long[1] == 970


def test_running_jobs_that_have_outlasted_the_record_make_a_fresh_one_seem_longer():
    alone, among_young, among_old = (
        Spread(10, [10] * 8, *running).remaining(0) for running in ((), (20, 1), (20, 500))
    )
    assert among_young == pytest.approx(alone, rel=0.2)
    assert among_old[0] > 4 * alone[0]
    assert among_old[1] > 500


def test_with_no_history_an_older_job_is_expected_to_need_longer():
    times = [Spread(1, []).remaining(10.0**power)[0] for power in range(9)]
    assert times == sorted(times)


@pytest.mark.parametrize("cpus", [2, 8])
@pytest.mark.parametrize("age", [1, 5, 11, 23, 45, 3000])
def test_an_important_job_passes_long_ones_of_its_own_type(cpus, age):
    driver = Driver(worker("a", slots=4 * cpus, cpus=cpus), estimates=Estimator())
    first = driver.add(priority=9)
    wait(driver, 3)
    driver.teach(first, 3)
    driver.finish(first)
    driver.add_many(cpus, priority=2)
    wait(driver, age)
    important = driver.add(priority=9)
    assert driver.start() == [important]
    assert important not in yielding(driver)
