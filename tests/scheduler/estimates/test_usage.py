import random

import pytest

MIB = 2**20
GIB = 2**30


def test_declared_memory_is_a_floor_and_not_a_ceiling(learner):
    assert learner.ask(memory=GIB).memory_upper == GIB
    learner.ran(memory=2 * GIB)
    assert learner.ask(memory=GIB).memory_upper > 2 * GIB
    assert learner.ask(memory=8 * GIB).memory_upper == 8 * GIB
    assert learner.ask(memory=8 * GIB).memory == 2 * GIB


def test_few_jobs_outgrow_a_reservation_that_stays_close(learner):
    rng, over = random.Random(0), 0
    for _ in range(3000):
        peak = int(GIB * rng.lognormvariate(0, 0.1))
        over += peak > learner.ask().memory_upper
        learner.ran(memory=peak)
    assert over < 30
    assert learner.ask().memory_upper < 1.5 * GIB


def test_a_lone_high_peak_is_soon_forgotten_but_a_recurring_one_is_not(learner):
    def spike():
        for peak in [20 * GIB] + [GIB] * 39:
            learner.ran(memory=peak)
        return learner.ask().memory_upper

    assert spike() < 1.1 * GIB
    assert spike() > 20 * GIB


def test_the_reservation_falls_once_jobs_need_less(learner):
    for peak in [8 * GIB] * 100 + [GIB] * 110:
        learner.ran(memory=peak)
    assert learner.ask().memory_upper < 1.1 * GIB


def test_jobs_too_short_to_measure_do_not_inherit_the_memory_of_other_types(learner):
    learner.ran(type="large", memory=8 * GIB)
    learner.ran(0.001, count=50)
    assert learner.ask().memory_upper < GIB / 8
    assert learner.ask().samples == 50


@pytest.mark.parametrize(("cpu", "reserved"), [(0, 0.05), (2.5, 0.25), (10.2, 1), (39, 4)])
def test_cpus_are_learned_unless_declared(learner, cpu, reserved):
    assert learner.ask().cpus == 1
    learner.ran(10, cpu=cpu)
    assert learner.ask().cpus == reserved
    assert learner.ask(cpus=2).cpus == 2


def test_cpus_grow_with_size_only_as_far_as_was_seen(learner):
    for size in [1, 2, 3, 4] * 3:
        learner.ran(10, size=size, cpu=10 * size)
    assert [learner.ask(size).cpus for size in (1, 4, 1000)] == [1, 4, 4]


@pytest.mark.parametrize("threads", [1, 4])
def test_a_crowded_cpu_neither_stretches_time_nor_hides_need(learner, threads):
    learner.ran(30, cpu=10 * threads, cpu_wait=20 * threads)
    assert learner.ask().seconds == pytest.approx(10)
    assert learner.ask().cpus == threads


def test_the_spare_memory_of_a_small_steady_job_shrinks_with_its_runs(learner):
    learner.ran(memory=20 * MIB)
    assert learner.ask().memory_upper > 36 * MIB
    for _ in range(63):
        learner.ran(memory=20 * MIB)
    assert 22 * MIB < learner.ask().memory_upper < 23 * MIB


@pytest.mark.parametrize("while_loading", [210, 400])
def test_a_cached_model_is_reserved_for_however_long_it_has_been_warm(learner, while_loading):
    model = {"warm_memory": 200 * MIB}
    learner.ran(memory=while_loading * MIB, loaded_memory=200 * MIB, **model)
    for _ in range(300):
        learner.ran(memory=10 * MIB, **model)
        assert while_loading * MIB <= learner.ask().memory_upper
    assert learner.ask().memory_upper < (while_loading + 5) * MIB
    assert learner.ask().memory == 210 * MIB
    assert learner.summary("t").warm_memory == 200 * MIB


def test_a_model_is_not_counted_twice_when_its_loading_is_stopped(learner):
    learner.ran(memory=210 * MIB, loaded_memory=200 * MIB, warm_memory=200 * MIB)
    learner.ran(memory=215 * MIB, complete=False)
    assert learner.ask().memory_upper < 260 * MIB


def test_warm_memory_is_forgotten_once_the_type_stops_caching(learner):
    learner.ran(memory=400 * MIB, loaded_memory=200 * MIB, warm_memory=200 * MIB)
    for _ in range(110):
        learner.ran(memory=10 * MIB)
    assert learner.ask().memory_upper < 20 * MIB
