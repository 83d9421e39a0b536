import pytest

from shunter.protocol.wire import Status
from shunter_scheduler.model import Preempt, Readmit, Reject
from shunter_scheduler.policies import Policy
from tests.scheduler.driver import GIB, MIB, Driver, ids, worker


def test_a_job_that_does_not_fit_is_passed_only_by_jobs_that_will_not_delay_it():
    driver = Driver(worker("a", slots=4), policy="fifo")
    driver.add(100, 600 * MIB)
    big = driver.add(10, 900 * MIB)
    driver.add(500, 300 * MIB)
    short = driver.add(50, 300 * MIB)
    beside = driver.add(500, 100 * MIB)
    assert driver.start() == [1, short, beside]
    driver.drain()
    assert driver.started[big] == driver.started[1] + 100


def test_a_job_past_its_upper_time_is_expected_to_run_as_long_again():
    driver = Driver(worker("a", slots=2), policy="fifo")
    driver.add(10)
    driver.add(10, cpus=2)
    driver.start()
    driver.now += 30
    driver.add(31)
    passing = driver.add(29)
    assert driver.start() == [passing]


def test_large_jobs_neither_overlap_nor_starve_in_a_stream_of_small_ones():
    driver = Driver(worker("a", slots=4, memory=1000 * MIB))
    large = driver.add_many(2, 5, 700 * MIB)
    assert set(large) < set(driver.stream(200, 1, 200 * MIB))
    assert driver.started[large[1]] >= driver.started[large[0]] + 5


def test_small_jobs_leave_a_strong_worker_to_the_job_that_needs_it():
    driver = Driver(worker("strong", memory=16 * GIB), worker("weak"))
    first = driver.add(1, priority=9)
    driver.start()
    assert driver.runs[first].worker.name == "weak"
    driver.add(1, priority=9)
    needy = driver.add(100, 8 * GIB, priority=2)
    assert driver.start() == [needy]


def test_gpus_are_counted_and_a_gpu_worker_is_the_last_choice_for_other_jobs():
    driver = Driver(worker("gpu", slots=4, gpu=2), worker("plain", memory=8 * GIB))
    plain = driver.add()
    driver.add_many(3, 10, resources=(("gpu", 1),))
    assert len(driver.start()) == 3
    assert driver.runs[plain].worker.name == "plain"


def test_a_report_with_a_near_deadline_starts_over_the_cpu_budget():
    driver = Driver(worker("a", slots=4, cpus=2))
    driver.add_many(5, 7200, priority=1)
    assert len(driver.start()) == 2
    report = driver.add(60, priority=9, due_in=600)
    (offer,) = driver.offers()
    assert (ids([offer]), offer.over_cpu, offer.shared) == ([report], True, False)


def test_a_report_behind_weightier_jobs_still_starts_over_the_cpu_budget():
    driver = Driver(worker("a", slots=2, cpus=1), policy=Policy("weighted", w3=0))
    driver.add(7200)
    driver.start()
    driver.add(1, priority=10)
    report = driver.add(60, due_in=600)
    assert driver.start() == [report]


def test_a_report_starts_in_time_when_the_jobs_before_it_overrun():
    driver = Driver(worker("a", slots=2, cpus=1))
    driver.add(0.001)
    driver.start()
    driver.add(1, due_in=100)
    while not driver.start():
        driver.now = driver.scheduler.wake_at
    assert 1000 < driver.now < 1090


def test_elastic_cpu_has_a_cap_and_never_stretches_memory():
    driver = Driver(worker("a", slots=9, cpus=2))
    driver.add_many(2, 100, 400 * MIB)
    driver.start()
    driver.add(1, 400 * MIB, urgent=True)
    assert driver.start() == []
    driver.add_many(5, 1, urgent=True)
    assert len(driver.start()) == 2


def test_outside_load_takes_room_but_an_idle_worker_still_runs_one_job():
    driver = Driver(worker("a", slots=4))
    driver.scheduler.update("a", Status(listening=True, cpus_taken=4), driver.now)
    driver.add_many(4)
    assert len(driver.start()) == 1
    driver.scheduler.update("a", Status(listening=True, cpus_taken=1), driver.now)
    assert len(driver.start()) == 2


@pytest.mark.parametrize("pressure", [{"urgent": True}, {"due_in": 100}])
def test_preemption_stops_only_what_is_needed_and_only_once(pressure):
    driver = Driver(worker("a", slots=3))
    driver.add(9000, priority=1)
    driver.add(9000, priority=3, preemptible=True)
    least = driver.add(9000, priority=2, preemptible=True)
    driver.start()
    pressed = driver.add(10, **pressure)
    assert driver.start() == []
    driver.add(10)
    assert driver.start() == []
    assert driver.others == [Preempt(driver.runs[least].id)]
    driver.finish(least)
    assert driver.start() == [pressed]


def test_nothing_is_preempted_for_a_job_that_can_wait():
    driver = Driver(worker("a"))
    driver.add(100, preemptible=True)
    driver.start()
    driver.add(10, priority=10, due_in=500)
    assert driver.drain() == [2]
    assert driver.others == []


def test_a_job_too_large_for_every_worker_is_rejected_and_returns_with_a_larger_one():
    driver = Driver(worker("small"))
    job = driver.add(1, 2 * GIB)
    assert driver.start() == []
    assert driver.others == [
        Reject([job], "t", "needs 2 GiB, but the closest worker, small, has 1 GiB")
    ]
    driver.scheduler.join(worker("large", memory=4 * GIB), driver.now)
    assert driver.start() == [job]
    assert driver.others[1:] == [Readmit([job])]


def test_an_empty_group_or_an_offline_large_worker_rejects_nothing():
    driver = Driver(worker("small"))
    driver.scheduler.know([worker("large", memory=4 * GIB), worker("asleep", group="g")])
    driver.add(1, 2 * GIB)
    in_group = driver.add(1, 2 * GIB, group="g")
    driver.add(type="t", group="nobody")
    assert (driver.start(), driver.others) == ([], [])
    assert not driver.scheduler.is_largest("small", driver.jobs[1].profile)
    driver.scheduler.join(worker("asleep", group="g"), driver.now)
    driver.start()
    assert [action.jobs for action in driver.others] == [[in_group]]


def test_stored_rejections_are_not_announced_again():
    driver = Driver(worker("a"))
    still, fits = driver.make(1, 2 * GIB), driver.make(1, MIB)
    driver.scheduler.submit([still, fits], driver.now, rejected=True)
    assert driver.start() == [fits.id]
    assert driver.others == [Readmit([fits.id])]


@pytest.mark.parametrize(
    "fields", [{"memory": 9 * GIB, "forced": True}, {"type": "hungry"}, {"least_memory": 9 * GIB}]
)
def test_forced_and_seemingly_oversized_jobs_run_alone_on_the_largest_worker(fields):
    driver = Driver(worker("small"), worker("large", slots=4, memory=2 * GIB))
    driver.estimates.learn("hungry", memory=lambda size: 9 * GIB)
    job = driver.add(priority=10, **fields)
    driver.add_many(3, 100)
    assert len(driver.start()) == 2
    assert (driver.runs[job].worker.name, driver.runs[job].needs.memory) == ("large", 2 * GIB)


def test_a_failure_alone_rejects_jobs_of_that_size_and_more_until_it_is_forgotten():
    driver = Driver(worker("a"))
    first, _, large, larger = (driver.add(size=size) for size in (50, 10, 50, 70))
    driver.start()
    driver.estimates.failures["t"] = 50, GIB
    driver.estimates.learn("t")
    driver.finish(first)
    assert driver.drain() == [2]
    assert [action.jobs for action in driver.others] == [[large, larger]]
    driver.estimates.failures.clear()
    driver.estimates.learn("t")
    driver.forecast()
    assert driver.drain() == [large, larger]


def test_paused_types_and_groups_wait_without_blocking_others():
    driver = Driver(worker("a", slots=5), worker("b", group="g"))
    held = [driver.add(type="x"), driver.add(group="g")]
    driver.offers()
    driver.scheduler.set_paused({"x"}, {"g"}, driver.now)
    free = driver.add()
    assert driver.start() == [free]
    driver.scheduler.set_paused(set(), set(), driver.now)
    assert sorted(driver.start()) == held


def test_memory_that_others_hold_keeps_out_a_declared_need_but_never_a_guessed_one():
    driver = Driver(worker("a", slots=2))
    driver.scheduler.update("a", Status(listening=True, memory_taken=300 * MIB), driver.now)
    driver.estimates.learn("learned", memory=lambda size: 800 * MIB)
    guessed = [driver.add(type="learned"), driver.add(least_memory=2 * GIB)]
    started = []
    for _ in guessed:
        [job] = driver.start()
        started.append(job)
        assert driver.runs[job].needs.memory == 724 * MIB
        driver.finish(job)
    assert sorted(started) == guessed
    driver.add(1, 800 * MIB)
    assert driver.start() == []


def test_a_hurried_job_does_not_take_the_gpu_that_is_kept_for_an_urgent_one():
    driver = Driver(worker("a", slots=4, gpu=2))
    one = (("gpu", 1),)
    driver.add(10, resources=one)
    driver.start()
    driver.add(10, resources=(("gpu", 2),), urgent=True)
    driver.add(100, resources=one, due_in=101)
    assert driver.start() == []


def test_a_job_passes_once_an_overrun_has_put_the_reservation_far_enough_off():
    driver = Driver(worker("a", slots=2), policy="fifo")
    driver.add(1, 600 * MIB, type="overruns")
    driver.add(1, GIB, cpus=2)
    passing = driver.add(10, type="passes")
    driver.start()
    began = driver.now
    while passing not in driver.started:
        driver.now = driver.scheduler.wake_at
        driver.start()
    assert 10 <= driver.now - began <= 21


def test_a_job_kept_out_by_other_programs_does_not_block_a_slightly_smaller_one():
    driver = Driver(worker("a", slots=2), policy="fifo")
    driver.scheduler.update("a", Status(listening=True, memory_taken=224 * MIB), driver.now)
    driver.add(1, 810 * MIB)
    smaller = driver.add(1, 795 * MIB)
    assert driver.start() == [smaller]


@pytest.mark.parametrize("group", [None, "default"])
def test_a_job_that_would_take_its_slot_straight_back_is_not_preempted(group):
    driver = Driver(worker("a"))
    driver.add(1)
    driver.drain()
    driver.add(100, preemptible=True, group=group)
    driver.start()
    pressed = driver.add(200, due_in=450)
    assert driver.drain() == [pressed]
    assert driver.others == []


@pytest.mark.parametrize("cpu_cap", [1, 2])
def test_a_heavier_job_is_preempted_once_the_deadline_outweighs_it(cpu_cap):
    driver = Driver(worker("a"), cpu_cap=cpu_cap)
    driver.add(1)
    driver.drain()
    heavier = driver.add(100, preemptible=True)
    driver.start()
    pressed = driver.add(200, due_in=280)
    while not driver.start() and not driver.others:
        driver.now = driver.scheduler.wake_at
    driver.finish(heavier)
    driver.scheduler.submit([driver.jobs[heavier]], driver.now)
    assert driver.start() == [pressed]
    assert driver.now + 200 < driver.jobs[pressed].deadline


def test_a_group_that_is_kept_off_general_work_gets_only_its_own_jobs():
    driver = Driver(worker("theirs", slots=4, group="partner"))
    general = driver.add()
    [offer] = driver.offers()
    driver.scheduler.set_dedicated_only({"partner"}, driver.now)
    assert driver.scheduler.claim(offer.run.id, "theirs", driver.now) is None
    urgent, own = driver.add(urgent=True), driver.add(group="partner")
    assert driver.start() == [own]
    assert "only jobs that are dedicated" in driver.why(general).reason
    assert not driver.others
    driver.scheduler.set_dedicated_only(set(), driver.now)
    assert driver.start() == [urgent, general]
