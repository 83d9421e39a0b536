"""How well the policies schedule public workloads, and what a decision costs at scale."""

import random
import time
import tracemalloc
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import cache
from heapq import heappop, heappush
from itertools import filterfalse, product, starmap
from math import inf, isnan, nan
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple
from unittest.mock import patch

import click

from shunter.protocol.spec import Rate
from shunter.protocol.wire import Resources
from shunter.worker.settings import SLOTS_PER_CPU
from shunter_scheduler import policies
from shunter_scheduler.estimates import Declared, Estimator, Sample
from shunter_scheduler.model import Job, Limit, Offer, Profile, WorkerSpec
from shunter_scheduler.policies import Policy
from shunter_scheduler.queue import weighing
from shunter_scheduler.scheduler import Scheduler
from shunter_scheduler.simulation import TraceJob, read_trace, replay
from shunter_scheduler.simulation.fleets import machine
from shunter_scheduler.simulation.measures import Measures, Record, measure

WORKLOADS = {"kth": 9, "ctc": 21, "lpc": 55, "hpc2n": 30, "metacentrum": 162, "ross": 23}  # CPUs
OVERLOADED = {"kth": 5, "lpc": 24, "hpc2n": 20, "metacentrum": 70}
LOGS = {"KTH-SP2": 100, "CTC-SP2": 338}
GRID = {(policies, "HURRY"): (5, 20), (weighing, "YIELDING_BACKLOGS"): (2, 3)}
STARTS = 4000


def run(trace: list[TraceJob], cpus: int, policy: str, estimates: str = "learned") -> Measures:
    return replay(trace, [machine(cpus)], Policy(policy), estimates).measures


def priority_queue(trace: list[TraceJob], cpus: int, slots: int) -> Measures:
    """What a plain task queue does: it fills its slots by priority, and they share the CPUs."""
    coming = deque(enumerate(sorted(trace, key=lambda job: job.submit)))
    waiting, running, records = [], [], []
    now = work = 0.0  # what a job that had run all along would have done
    while coming or running:
        speed = min(cpus / max(len(running), 1), 1)
        end = now + (running[0][0] - work) / speed if running else inf
        then = min(end, coming[0][1].submit if coming else inf)
        now, work = then, work + (then - now) * speed
        if now == end:
            *_, job, start = heappop(running)
            slowed = now - start - job.runtime
            records.append(
                Record(job.submit, start, now, job.priority, job.deadline, slowed=slowed)
            )
        while coming and coming[0][1].submit <= now:
            number, job = coming.popleft()
            heappush(waiting, (-job.priority, number, job))
        while waiting and len(running) < slots:
            _, number, job = heappop(waiting)
            heappush(running, (work + job.runtime, number, job, now))
    return measure(records)


class Ratios(NamedTuple):
    """Of `smart` over a tuned priority queue."""

    delay: float
    misses: float  # not a number where the queue misses none
    longest: float

    def __str__(self) -> str:
        return " ".join(f"{ratio:.3f}" for ratio in self)


def mean(rows: Iterable[Ratios]) -> Ratios:
    columns = zip(*rows, strict=True)
    return Ratios(*(geometric_mean(filterfalse(isnan, column)) for column in columns))


@cache
def _workload(data: Path, name: str, cpus: int) -> tuple[list[TraceJob], Measures]:
    trace = read_trace(data / "workloads" / f"{name}.csv.gz")
    tried = (priority_queue(trace, cpus, slots) for slots in (cpus, SLOTS_PER_CPU * cpus))
    return trace, min(tried, key=lambda measures: measures.weighted_wait)


def _ratios(data: Path, name: str, cpus: int) -> Ratios:
    trace, base = _workload(data, name, cpus)
    got = replay(trace, [machine(cpus, SLOTS_PER_CPU * cpus)], Policy()).measures
    return Ratios(
        got.weighted_wait / base.weighted_wait,
        max(got.deadline_misses, 1) / (base.deadline_misses or nan),  # 0 would be the whole mean
        got.longest_wait / base.longest_wait,
    )


def _table(rows: Iterable[tuple[str, Ratios]]) -> None:
    click.echo("Weighted delay, deadlines missed and longest delay, over a tuned priority queue's")
    seen = []
    for label, ratios in rows:
        click.echo(f"  {label}: {ratios}")
        seen.append(ratios)
    click.echo(f"  geometric mean: {mean(seen)}")


def workloads(data: Path) -> None:
    _table((f"{name} on {cpus}", _ratios(data, name, cpus)) for name, cpus in WORKLOADS.items())


def overloaded(data: Path) -> None:
    _table((f"{name} on {cpus}", _ratios(data, name, cpus)) for name, cpus in OVERLOADED.items())


def held_out(data: Path) -> None:
    """Each workload is replayed with the constants that give the other five the least delay."""

    @cache
    def under(values: tuple[int, ...], name: str, cpus: int) -> Ratios:
        with ExitStack() as patches:
            for constant, value in zip(GRID, values, strict=True):
                patches.enter_context(patch.object(*constant, value))
            return _ratios(data, name, cpus)

    def without(name: str, cpus: int) -> tuple[str, Ratios]:
        others = [case for case in WORKLOADS.items() if case[0] != name]
        best = min(
            product(*GRID.values()),
            key=lambda values: mean(under(values, *case) for case in others).delay,
        )
        setting = ", ".join(f"{constant} {n}" for (_, constant), n in zip(GRID, best, strict=True))
        return f"{name} on {cpus} ({setting})", under(best, name, cpus)

    for sizes in WORKLOADS, OVERLOADED:
        _table(starmap(without, sizes.items()))


def logs(data: Path) -> None:
    click.echo("Bounded slowdown and longest wait")
    for name, cpus in LOGS.items():
        trace = read_trace(data / "logs" / f"{name}_easy_schedule.swf.gz")
        for policy, estimates in ("fifo", "declared"), ("smart", "learned"):
            began = time.process_time()
            got = run(trace, cpus, policy, estimates)
            rate = len(trace) / (time.process_time() - began)
            click.echo(
                f"  {name} {policy:5} {got.bounded_slowdown:.1f}, "
                f"{got.longest_wait / 3600:.1f} h ({rate:.0f} jobs/s)"
            )


def tardiness(data: Path) -> None:
    click.echo("Total weighted tardiness over the optimum, with exact times")
    for size in 40, 50:
        numbers = [int(n) for n in (data / "tardiness" / f"wt{size}.txt").read_text().split()]
        best = sum(map(int, (data / "tardiness" / f"wtopt{size}.txt").read_text().split()))
        rows = [numbers[start : start + size] for start in range(0, len(numbers), size)]
        traces = [
            [
                TraceJob(str(n), 0, seconds, priority=weight, deadline=due)
                for n, (seconds, weight, due) in enumerate(zip(*rows[at : at + 3], strict=True))
            ]
            for at in range(0, len(rows), 3)
        ]
        for policy in "ratio", "edf", "weighted":
            total = sum(run(trace, 1, policy, "exact").weighted_tardiness for trace in traces)
            click.echo(f"  wt{size} {policy:8} {total / best:.3f}")


def _scheduler(workers: int, seconds: float) -> Scheduler:
    estimator = Estimator()
    for size in range(30):
        estimator.observe("t", Sample(size, seconds, 2**20, seconds, Declared(), complete=True))
    scheduler = Scheduler(Policy(), estimator, look_ahead=False)
    for n in range(workers):
        has = Resources(4, 2**34 + 4096 * n)
        scheduler.join(
            WorkerSpec(id=str(n), name=str(n), group="default", slots=4, capacity=has), 0
        )
    scheduler.decide(0)
    return scheduler


def _fill(scheduler: Scheduler, count: int, make: Callable[[int], Job]) -> None:
    for first in range(0, count, 10_000):
        scheduler.submit(map(make, range(first, min(first + 10_000, count))), 0)


def _drain(scheduler: Scheduler, most: int) -> tuple[int, int]:
    """Ends one run at a time. Returns how many runs and jobs started."""
    running: list[int] = []
    runs = jobs = 0
    while runs < most:
        now = runs * 1e-3
        for offer in scheduler.decide(now):
            if isinstance(offer, Offer):
                scheduler.claim(offer.run.id, offer.run.worker.id, now)
                running.append(offer.run.id)
                runs, jobs = runs + 1, jobs + len(offer.run.jobs)
        if not running:
            break
        scheduler.finish(running.pop(0), now)
    return runs, jobs


def scale(data: Path) -> None:
    plain, rng = Profile(type="t"), random.Random(0)
    slow = Profile(type="t", priority=10, limit=Limit("k", rate=Rate(1, 60)))

    def own(**fields: object) -> Callable[[int], Job]:
        return lambda n: Job(n, Profile(type="t", **{k: f(n) for k, f in fields.items()}), 0.0)

    backlogs: list[tuple[str, int, int, Callable[[int], Job]]] = [
        ("equal jobs", 10_000, 2, lambda n: Job(n, plain, 0.0)),
        ("equal jobs", 1_000_000, 2, lambda n: Job(n, plain, 0.0)),
        ("equal jobs", 100_000, 500, lambda n: Job(n, plain, 0.0)),
        ("distinct sizes", 200_000, 2, lambda n: Job(n, plain, 0.0, rng.uniform(1, 1e6))),
        ("distinct deadlines", 200_000, 2, lambda n: Job(n, plain, 0.0, 0, rng.uniform(1e5, 1e6))),
        ("distinct users", 50_000, 2, own(user=lambda n: n)),
        ("distinct declared times", 50_000, 2, own(declared=lambda n: Declared(1 + n / 7))),
        ("10,000 limit keys", 50_000, 2, own(limit=lambda n: Limit(str(n % 10_000), 1))),
        ("limited jobs in front", 110_000, 2, lambda n: Job(n, slow if n < 1e5 else plain, 0.0)),
    ]
    click.echo("CPU time for each submit and each start, and for a forecast")
    for name, count, workers, make in backlogs:
        scheduler, began = _scheduler(workers, 1.0), time.process_time()
        _fill(scheduler, count, make)
        filled = time.process_time()
        runs, _ = _drain(scheduler, STARTS)
        drained = time.process_time()
        scheduler.forecast(STARTS * 1e-3)
        click.echo(
            f"  {count:>9,} {name:24} {workers:3} workers:"
            f" {(filled - began) / count * 1e6:5.1f} us,"
            f" {(drained - filled) / runs * 1e6:4.0f} us,"
            f" {(time.process_time() - drained) * 1e3:4.1f} ms"
        )

    tiny = [Job(n, plain, 0.0) for n in range(300_000)]
    scheduler, began = _scheduler(1, 5e-5), time.process_time()
    _fill(scheduler, len(tiny), tiny.__getitem__)
    _, jobs = _drain(scheduler, len(tiny))
    click.echo(
        f"A packed job, submit to finish: {(time.process_time() - began) / jobs * 1e6:.2f} us"
    )

    tracemalloc.start()
    scheduler = _scheduler(1, 1.0)
    _fill(scheduler, 1_000_000, lambda n: Job(n, plain, n / 1e6, float(n % 99)))
    click.echo(f"1,000,000 waiting jobs: {tracemalloc.get_traced_memory()[0] / 2**20:.0f} MiB")
    tracemalloc.stop()


PARTS = {part.__name__: part for part in (workloads, overloaded, held_out, logs, tardiness, scale)}


@click.command("policies", help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--only", type=click.Choice(list(PARTS)), multiple=True)
def command(data: Path, only: tuple[str, ...]) -> None:
    for name in only or PARTS:
        PARTS[name](data)


if __name__ == "__main__":
    command()
