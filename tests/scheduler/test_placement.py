import pytest

from shunter.protocol.wire import Status
from shunter_scheduler.model import Preempt, Readmit, Reject
from tests.scheduler.yard import GIB, MIB, Yard, ids, worker


def test_a_job_that_does_not_fit_is_passed_only_by_jobs_that_will_not_delay_it():
    yard = Yard(worker("a", slots=4), policy="fifo")
    yard.add(100, 600 * MIB)
    big = yard.add(10, 900 * MIB)
    yard.add(500, 300 * MIB)
    short = yard.add(50, 300 * MIB)
    beside = yard.add(500, 100 * MIB)
    assert yard.start() == [1, short, beside]
    yard.drain()
    assert yard.started[big] == yard.started[1] + 100


def test_a_job_past_its_upper_time_is_expected_to_run_as_long_again():
    yard = Yard(worker("a", slots=2), policy="fifo")
    yard.add(10)
    yard.add(10, cpus=2)
    yard.start()
    yard.now += 30
    yard.add(31)
    passing = yard.add(29)
    assert yard.start() == [passing]


def test_large_jobs_neither_overlap_nor_starve_in_a_stream_of_small_ones():
    yard = Yard(worker("a", slots=4, memory=1000 * MIB))
    large = yard.add_many(2, 5, 700 * MIB)
    assert set(large) < set(yard.stream(200, 1, 200 * MIB))
    assert yard.started[large[1]] >= yard.started[large[0]] + 5


def test_small_jobs_leave_a_strong_worker_to_the_job_that_needs_it():
    yard = Yard(worker("strong", memory=16 * GIB), worker("weak"))
    first = yard.add(1, priority=9)
    yard.start()
    assert yard.runs[first].worker.name == "weak"
    yard.add(1, priority=9)
    needy = yard.add(100, 8 * GIB, priority=2)
    assert yard.start() == [needy]


def test_gpus_are_counted_and_a_gpu_worker_is_the_last_choice_for_other_jobs():
    yard = Yard(worker("gpu", slots=4, gpu=2), worker("plain", memory=8 * GIB))
    plain = yard.add()
    yard.add_many(3, 10, resources=(("gpu", 1),))
    assert len(yard.start()) == 3
    assert yard.runs[plain].worker.name == "plain"


def test_a_report_with_a_near_deadline_starts_over_the_cpu_budget():
    yard = Yard(worker("a", slots=4, cpus=2))
    yard.add_many(5, 7200, priority=1)
    assert len(yard.start()) == 2
    report = yard.add(60, priority=9, due_in=600)
    (offer,) = yard.offers()
    assert (ids([offer]), offer.over_cpu, offer.shared) == ([report], True, False)


def test_a_report_behind_weightier_jobs_still_starts_over_the_cpu_budget():
    yard = Yard(worker("a", slots=2, cpus=1))
    yard.add(7200)
    yard.start()
    yard.add(1, priority=10)
    report = yard.add(60, due_in=600)
    assert yard.start() == [report]


def test_a_report_starts_in_time_when_the_jobs_before_it_overrun():
    yard = Yard(worker("a", slots=2, cpus=1))
    yard.add(0.001)
    yard.start()
    yard.add(1, due_in=100)
    while not yard.start():
        yard.now = yard.scheduler.wake_at
    assert 1000 < yard.now < 1090


def test_elastic_cpu_has_a_cap_and_never_stretches_memory():
    yard = Yard(worker("a", slots=9, cpus=2))
    yard.add_many(2, 100, 400 * MIB)
    yard.start()
    yard.add(1, 400 * MIB, urgent=True)
    assert yard.start() == []
    yard.add_many(5, 1, urgent=True)
    assert len(yard.start()) == 2


def test_outside_load_takes_room_but_an_idle_worker_still_runs_one_job():
    yard = Yard(worker("a", slots=4))
    yard.scheduler.update("a", Status(listening=True, cpus_taken=4), yard.now)
    yard.add_many(4)
    assert len(yard.start()) == 1
    yard.scheduler.update("a", Status(listening=True, cpus_taken=1), yard.now)
    assert len(yard.start()) == 2


@pytest.mark.parametrize("pressure", [{"urgent": True}, {"due_in": 100}])
def test_preemption_stops_only_what_is_needed_and_only_once(pressure):
    yard = Yard(worker("a", slots=3))
    yard.add(9000, priority=1)
    yard.add(9000, priority=3, preemptible=True)
    least = yard.add(9000, priority=2, preemptible=True)
    yard.start()
    pressed = yard.add(10, **pressure)
    assert yard.start() == []
    yard.add(10)
    assert yard.start() == []
    assert yard.others == [Preempt(yard.runs[least].id)]
    yard.finish(least)
    assert yard.start() == [pressed]


def test_nothing_is_preempted_for_a_job_that_can_wait():
    yard = Yard(worker("a"))
    yard.add(100, preemptible=True)
    yard.start()
    yard.add(10, priority=10, due_in=500)
    assert yard.drain() == [2]
    assert yard.others == []


def test_a_job_too_large_for_every_worker_is_rejected_and_returns_with_a_larger_one():
    yard = Yard(worker("small"))
    job = yard.add(1, 2 * GIB)
    assert yard.start() == []
    assert yard.others == [
        Reject([job], "t", "needs 2 GiB, but the closest worker, small, has 1 GiB")
    ]
    yard.scheduler.join(worker("large", memory=4 * GIB), yard.now)
    assert yard.start() == [job]
    assert yard.others[1:] == [Readmit([job])]


def test_an_empty_group_or_an_offline_large_worker_rejects_nothing():
    yard = Yard(worker("small"))
    yard.scheduler.know([worker("large", memory=4 * GIB), worker("asleep", group="g")])
    yard.add(1, 2 * GIB)
    in_group = yard.add(1, 2 * GIB, group="g")
    yard.add(type="t", group="nobody")
    assert (yard.start(), yard.others) == ([], [])
    assert not yard.scheduler.is_largest("small", yard.jobs[1].profile)
    yard.scheduler.join(worker("asleep", group="g"), yard.now)
    yard.start()
    assert [action.jobs for action in yard.others] == [[in_group]]


def test_stored_rejections_are_not_announced_again():
    yard = Yard(worker("a"))
    still, fits = yard.make(1, 2 * GIB), yard.make(1, MIB)
    yard.scheduler.submit([still, fits], yard.now, rejected=True)
    assert yard.start() == [fits.id]
    assert yard.others == [Readmit([fits.id])]


@pytest.mark.parametrize(
    "fields", [{"memory": 9 * GIB, "forced": True}, {"type": "hungry"}, {"least_memory": 9 * GIB}]
)
def test_forced_and_seemingly_oversized_jobs_run_alone_on_the_largest_worker(fields):
    yard = Yard(worker("small"), worker("large", slots=4, memory=2 * GIB))
    yard.estimates.learn("hungry", memory=lambda size: 9 * GIB)
    job = yard.add(priority=10, **fields)
    yard.add_many(3, 100)
    assert len(yard.start()) == 2
    assert (yard.runs[job].worker.name, yard.runs[job].needs.memory) == ("large", 2 * GIB)


def test_a_failure_alone_rejects_jobs_of_that_size_and_more_until_it_is_forgotten():
    yard = Yard(worker("a"))
    first, _, large, larger = (yard.add(size=size) for size in (50, 10, 50, 70))
    yard.start()
    yard.estimates.failures["t"] = 50, GIB
    yard.estimates.learn("t")
    yard.finish(first)
    assert yard.drain() == [2]
    assert [action.jobs for action in yard.others] == [[large, larger]]
    yard.estimates.failures.clear()
    yard.estimates.learn("t")
    yard.forecast()
    assert yard.drain() == [large, larger]


def test_paused_types_and_groups_wait_without_blocking_others():
    yard = Yard(worker("a", slots=5), worker("b", group="g"))
    held = [yard.add(type="x"), yard.add(group="g")]
    yard.offers()
    yard.scheduler.set_paused({"x"}, {"g"}, yard.now)
    free = yard.add()
    assert yard.start() == [free]
    yard.scheduler.set_paused(set(), set(), yard.now)
    assert sorted(yard.start()) == held


def test_memory_that_others_hold_keeps_out_a_declared_need_but_never_a_guessed_one():
    yard = Yard(worker("a", slots=2))
    yard.scheduler.update("a", Status(listening=True, memory_taken=300 * MIB), yard.now)
    yard.estimates.learn("learned", memory=lambda size: 800 * MIB)
    guessed = [yard.add(type="learned"), yard.add(least_memory=2 * GIB)]
    started = []
    for _ in guessed:
        [job] = yard.start()
        started.append(job)
        assert yard.runs[job].needs.memory == 724 * MIB
        yard.finish(job)
    assert sorted(started) == guessed
    yard.add(1, 800 * MIB)
    assert yard.start() == []


def test_a_hurried_job_does_not_take_the_gpu_that_is_kept_for_an_urgent_one():
    yard = Yard(worker("a", slots=4, gpu=2))
    one = (("gpu", 1),)
    yard.add(10, resources=one)
    yard.start()
    yard.add(10, resources=(("gpu", 2),), urgent=True)
    yard.add(100, resources=one, due_in=101)
    assert yard.start() == []


def test_a_job_passes_once_an_overrun_has_put_the_reservation_far_enough_off():
    yard = Yard(worker("a", slots=2), policy="fifo")
    yard.add(1, 600 * MIB, type="overruns")
    yard.add(1, GIB, cpus=2)
    passing = yard.add(10, type="passes")
    yard.start()
    began = yard.now
    while passing not in yard.started:
        yard.now = yard.scheduler.wake_at
        yard.start()
    assert 10 <= yard.now - began <= 21


def test_a_job_kept_out_by_other_programs_does_not_block_a_slightly_smaller_one():
    yard = Yard(worker("a", slots=2), policy="fifo")
    yard.scheduler.update("a", Status(listening=True, memory_taken=224 * MIB), yard.now)
    yard.add(1, 810 * MIB)
    smaller = yard.add(1, 795 * MIB)
    assert yard.start() == [smaller]


@pytest.mark.parametrize("group", [None, "default"])
def test_a_job_that_would_take_its_slot_straight_back_is_not_preempted(group):
    yard = Yard(worker("a"))
    yard.add(1)
    yard.drain()
    yard.add(100, preemptible=True, group=group)
    yard.start()
    pressed = yard.add(200, due_in=450)
    assert yard.drain() == [pressed]
    assert yard.others == []


@pytest.mark.parametrize("cpu_cap", [1, 2])
def test_a_heavier_job_is_preempted_once_the_deadline_outweighs_it(cpu_cap):
    yard = Yard(worker("a"), cpu_cap=cpu_cap)
    yard.add(1)
    yard.drain()
    heavier = yard.add(100, preemptible=True)
    yard.start()
    pressed = yard.add(200, due_in=280)
    while not yard.start() and not yard.others:
        yard.now = yard.scheduler.wake_at
    yard.finish(heavier)
    yard.scheduler.submit([yard.jobs[heavier]], yard.now)
    assert yard.start() == [pressed]
    assert yard.now + 200 < yard.jobs[pressed].deadline
