import random
from itertools import groupby
from operator import itemgetter

import pytest

from shunter_scheduler.policies import Policy
from shunter_scheduler.simulation import TraceJob, replay
from shunter_scheduler.simulation.fleets import machine, parse_workers
from shunter_scheduler.simulation.measures import Measures, Record, measure


def starts(trace, fleet, policy, estimates="learned"):
    return {p.job.id: p.start for p in replay(trace, fleet, Policy(policy), estimates).placed}


def easy_backfilling(trace, cpus):
    """The textbook algorithm, written the slow and obvious way."""
    began, now = {}, 0
    while len(began) < len(trace):
        running = [j for j in trace if j.id in began and began[j.id] + j.runtime > now]
        shadow = None
        for job in [j for j in trace if j.id not in began and j.submit <= now]:
            free = cpus - sum(j.cpus for j in running)
            ends = {j.id: began[j.id] + j.estimate for j in running}

            def free_at(time, ends=ends, running=running):
                return cpus - sum(j.cpus for j in running if ends[j.id] > time)

            if job.cpus > free:
                shadow = shadow or (min(t for t in ends.values() if free_at(t) >= job.cpus), job)
            elif (
                not shadow
                or now + job.estimate <= shadow[0]
                or free_at(shadow[0]) - job.cpus >= shadow[1].cpus
            ):
                began[job.id] = now
                running.append(job)
        events = [j.submit for j in trace] + [began[j.id] + j.runtime for j in running]
        now = min(time for time in events if time > now)
    return began


@pytest.mark.parametrize("seed", range(5))
def test_fifo_on_declared_times_is_easy_backfilling(seed):
    rng = random.Random(seed)
    trace = []
    for n in range(80):
        runtime, cpus = rng.randint(1, 100), rng.choice([1, 1, 2, 3, 8])
        trace.append(
            TraceJob(str(n), 9 * n, runtime, estimate=runtime * rng.randint(1, 4), cpus=cpus)
        )
    assert starts(trace, [machine(8)], "fifo", "declared") == easy_backfilling(trace, 8)


def test_a_runtime_is_learned_only_when_its_job_has_ended():
    def pair(submit):
        return [
            TraceJob(f"{type}{submit}", submit, s, type) for type, s in (("slow", 90), ("fast", 1))
        ]

    trace = pair(0) + pair(500)
    assert starts(trace, [machine(1)], "spt") == {
        "slow0": 0, "fast0": 90, "fast500": 500, "slow500": 501,
    }  # fmt: skip
    assert starts(trace, [machine(1)], "spt", "exact")["fast0"] == 0


def mixed_load(seed, scale=1.0):
    rng, now, trace = random.Random(seed), 0.0, []
    for n in range(1200):
        now += rng.expovariate(1 / 9)
        type, typical = rng.choice([("page", 1), ("page", 1), ("report", 20), ("index", 120)])
        runtime = typical * rng.lognormvariate(0, 0.3)
        deadline = (now + 4 * typical + 120) * scale if rng.random() < 0.3 else None
        user, priority = rng.choice("abc"), rng.randint(1, 10)
        trace.append(TraceJob(str(n), now * scale, runtime * scale, type, user, priority, deadline))
    return trace


def test_smart_beats_fixed_priorities_on_a_saturated_fleet():
    trace = mixed_load(1)
    smart, fixed = (replay(trace, [machine(4)], Policy(p)).measures for p in ("smart", "priority"))
    assert smart.weighted_wait < fixed.weighted_wait
    assert smart.mean_wait < 0.5 * fixed.mean_wait
    assert smart.deadline_misses < 0.3 * fixed.deadline_misses


def test_smart_does_as_well_on_any_time_scale():
    waits = [
        replay(mixed_load(1, scale), [machine(4)], Policy()).measures.weighted_wait / scale
        for scale in (0.01, 1, 1000)
    ]
    assert max(waits) < 1.05 * min(waits)


def test_a_preempted_job_runs_again_and_jobs_with_no_worker_are_left_out():
    trace = [
        TraceJob("index", 0, 100, preemptible=True),
        TraceJob("alarm", 10, 5, urgent=True),
        TraceJob("stray", 0, 1, group="elsewhere", deadline=50),
        TraceJob("huge", 0, 1, memory=2**40),
    ]
    outcome = replay(trace, parse_workers("cpus=1,memory=1GiB", "w"), Policy())
    assert [(p.job.id, p.start) for p in outcome.placed] == [("alarm", 10), ("index", 15)]
    assert [job.id for job in outcome.never_ran] == ["stray", "huge"]


def test_measures_of_a_schedule_worked_out_by_hand():
    records = [
        Record(0, 0, 100, priority=1, cpus=2),
        Record(50, 100, 105, priority=3, deadline=101, gpus=1),
        Record(51, 151, 200, priority=6, deadline=200),
    ]
    assert measure(records, cpus=2, gpus=1) == Measures(
        jobs=3,
        mean_wait=50,
        weighted_wait=75,
        p95_wait=100,
        longest_wait=100,
        bounded_slowdown=pytest.approx((1 + 5.5 + 149 / 49) / 3),
        deadlines=2,
        deadline_misses=1,
        weighted_tardiness=12,
        cpu_utilisation=254 / 400,
        gpu_utilisation=5 / 200,
        burst_jobs=2,
        burst_wait=pytest.approx(750 / 9),
        burst_cleared=101,
    )
    assert measure([]).readable()["Jobs"] == "0"


def test_a_job_that_yields_loses_no_work_and_that_time_counts_as_waiting():
    trace = [
        TraceJob("index", 0, 1000, "index", priority=2, estimate=1000),
        TraceJob("check", 10, 3, "check", priority=9, estimate=3),
    ]
    outcome = replay(trace, [machine(1, slots=4)], Policy())
    check, index = outcome.placed
    assert (check.start, check.end) == (10, pytest.approx(13, abs=0.05))
    assert index.end == pytest.approx(1003)
    assert [cpus for *_, cpus in index.intervals()] == pytest.approx([1, 0.01, 1], abs=0.002)
    assert outcome.measures.longest_wait == pytest.approx(3)
    assert outcome.measures.cpu_utilisation == pytest.approx(1)


@pytest.mark.parametrize("policy", ["smart", "edf"])
def test_every_job_gets_its_work_from_cpus_and_slots_that_exist(policy):
    trace = mixed_load(2)[:400]
    for job in trace[::7]:
        job.cpus = 2
    changes = []
    for placed in replay(trace, [machine(4, slots=16)], Policy(policy)).placed:
        stretches = list(placed.intervals())
        work = sum((end - start) * cpus for start, end, cpus in stretches)
        assert work == pytest.approx(placed.job.runtime * (placed.job.cpus or 1))
        changes += [(placed.start, 1, 0), (placed.end, -1, 0)]
        for start, end, cpus in stretches:
            changes += [(start, 0, cpus), (end, 0, -cpus)]
    most_jobs = jobs = cpus = 0
    for _, at_once in groupby(sorted(changes), itemgetter(0)):
        for _, more_jobs, more_cpus in at_once:
            jobs, cpus = jobs + more_jobs, cpus + more_cpus
        assert cpus <= 4.001
        most_jobs = max(most_jobs, jobs)
    assert 4 < most_jobs <= 16


def test_spare_slots_cut_the_delay_under_smart():
    trace = mixed_load(1)
    plain, yielding = (replay(trace, [machine(4, n)], Policy()).measures for n in (4, 16))
    assert yielding.weighted_wait < 0.8 * plain.weighted_wait
    assert yielding.deadline_misses <= plain.deadline_misses


def test_a_job_that_failed_in_time_has_missed_its_deadline():
    jobs = [TraceJob(str(failed), 0, 1, deadline=100, failed=failed) for failed in (False, True)]
    measures = replay(jobs, [machine(1)], Policy("fifo")).measures
    assert (measures.deadlines, measures.deadline_misses) == (2, 1)
