"""The same arrivals at the same moments, for Shunter and for Celery with a priority queue."""

import os
import random
import time
from dataclasses import dataclass
from functools import partial
from itertools import chain
from math import ceil

import click

from benchmarks import work
from benchmarks.contenders.ours import Shunter
from benchmarks.contenders.with_celery import CeleryWithPriorities
from benchmarks.racing import compare, race, runs_option
from shunter_scheduler.estimates.values import KNOWN_AFTER
from shunter_scheduler.simulation.measures import Record, measure
from tests.harness import Servers, eventually

SLOTS = 12
LOAD = 1.1  # of the slots' time, while jobs arrive
LARGEST_BURST = 40
PAST_JOBS = 8  # of each type, before anything is measured
MINUTE = 0.025  # seconds, where a shape stands for work of minutes and hours
TYPICAL_SECONDS = {
    "short": 0.15,
    "medium": 0.5,
    "long": 1.5,
    "erratic": 0.35,
    "page": MINUTE / 2,
    "check": 2 * MINUTE,
    "report": 10 * MINUTE,
    "reindex": 120 * MINUTE,
}


@dataclass
class Arrival:
    kind: str
    size: int
    seconds: float
    priority: int
    deadline: float | None = None
    at: float = 0


def sized(draw, kind, priority):
    """Its time follows its size roughly, or not at all if it is erratic."""
    size = draw.randint(50, 150)
    if kind == "erratic":
        factor = min(draw.lognormvariate(0, 0.9), 6)
    else:
        factor = size / 100 * draw.lognormvariate(0, 0.2)
    return Arrival(kind, size, TYPICAL_SECONDS[kind] * factor, priority)


def unrelated(draw):
    """Length, priority and deadline have nothing to do with each other."""
    [kind] = draw.choices(("short", "medium", "long"), (5, 4, 1))
    job = sized(draw, kind, draw.randint(1, 10))
    if draw.random() < 0.25:
        job.deadline = 1.5 * TYPICAL_SECONDS[kind] + draw.uniform(0.5, 2.5)
    return job


def reports(draw):
    """Important reports with deadlines, among small routine jobs and long work in no hurry."""
    [kind] = draw.choices(("short", "medium", "long"), (9, 8, 3))
    priorities = {"short": (3, 7), "medium": (6, 10), "long": (1, 4)}
    job = sized(draw, kind, draw.randint(*priorities[kind]))
    if kind == "medium":
        job.deadline = draw.uniform(1, 4)
    return job


def unpredictable(draw):
    """One type with nothing to learn, and deadlines in step with priority: Celery's best case."""
    job = sized(draw, "erratic", draw.randint(1, 10))
    if job.priority > 5:
        job.deadline = 1 + 0.2 * (10 - job.priority)
    return job


def office(draw):
    """Checks of 2 minutes, reports of 10 that are due within the hour, and re-indexing for two."""
    [kind] = draw.choices(("check", "report", "reindex"), (9, 9, 2))
    priorities = {"check": (6, 10), "report": (8, 10), "reindex": (1, 5)}
    job = sized(draw, kind, draw.randint(*priorities[kind]))
    if kind == "report":
        job.deadline = draw.uniform(30, 60) * MINUTE
    return job


def shared(draw):
    """The same work among many tiny pages, from teams that each pick their own priorities."""
    [kind] = draw.choices(("page", "check", "report", "reindex"), (10, 4, 4, 2))
    job = sized(draw, kind, draw.randint(1, 10))
    if kind == "report":
        job.deadline = draw.uniform(30, 120) * MINUTE
    return job


SHAPES = (unrelated, reports, unpredictable, office, shared)


def arrivals(shape, count, seed, width=SLOTS):
    draw = random.Random(seed)
    jobs = [shape(draw) for _ in range(count)]
    at = burst_seconds = left_in_burst = 0
    for job in jobs:
        if not left_in_burst:
            at += burst_seconds / (width * LOAD) * draw.uniform(0, 2)
            burst_seconds, left_in_burst = 0, draw.randint(1, ceil(LARGEST_BURST * width / SLOTS))
        job.at = at
        burst_seconds, left_in_burst = burst_seconds + job.seconds, left_in_burst - 1
    return jobs


def play(contender, jobs, label, core=None):
    """Waits and deadlines count from when a job is due to be sent, so slow submits count too."""
    path = contender.site.home / label
    began = time.monotonic()
    for key, job in enumerate(jobs):
        time.sleep(max(0, began + job.at - time.monotonic()))
        arguments = {"path": str(path), "key": key, "seconds": job.seconds, "size": job.size}
        options = {"priority": job.priority, "deadline": job.deadline}
        contender.submit_ranked(job.kind, arguments | {"core": core}, **options)
    eventually(lambda: len(work.marks(path)) == len(jobs), 600)
    marks = work.marks(path)
    records = []
    for key, job in enumerate(jobs):
        (start, end), due = marks[key], began + job.at
        deadline, slowed = job.deadline and due + job.deadline, max(end - start - job.seconds, 0)
        records.append(Record(due, start, end, job.priority, deadline, slowed=slowed))
    return records


def check_priorities(contender):
    """With every slot held, the last to come must pass those of lower priority."""
    holders = [Arrival("medium", 100, 0.4 + 0.02 * slot, 10) for slot in range(SLOTS)]
    low = [Arrival("short", 100, 0.15, 1, at=0.1)] * SLOTS
    high = Arrival("short", 100, 0.15, 9, at=0.1)
    *others, last = play(contender, [*holders, *low, high], "priorities")[SLOTS:]
    if sum(other.start < last.start for other in others) > SLOTS // 2:
        raise click.ClickException(f"{contender.name} did not honour priorities.")


def serve(make, count, seed, site):
    contender = make(site)
    # The jobs sleep, in place of a machine with a core for each slot.
    contender.start_workers(slots=SLOTS, cpus=SLOTS + os.cpu_count())
    draw = random.Random(seed)
    past = [sized(draw, kind, 5) for kind in TYPICAL_SECONDS for _ in range(PAST_JOBS)]
    play(contender, past, "past")
    check_priorities(contender)
    records = {
        shape.__name__: play(contender, arrivals(shape, count, seed + number), shape.__name__)
        for number, shape in enumerate(SHAPES, 1)
    }
    return figures_of(records)


def serve_on_one_core(make, slots, count, seed, site):
    contender, core, draw = make(site), max(os.sched_getaffinity(0)), random.Random(seed)
    contender.start_workers(slots=slots, cpus=1)
    if make is Shunter:
        past = [sized(draw, kind, 5) for kind in TYPICAL_SECONDS for _ in range(KNOWN_AFTER)]
        play(contender, past, "past", core)
    else:
        play(contender, [sized(draw, "page", 5)], "warm", core)
    return figures_of(
        {
            name: play(contender, arrivals(shape, count, seed + number, width=1), name, core)
            for number, shape in enumerate(SHAPES, 1)
            for name in [shape.__name__]
        }
    )


def figures_of(records):
    """A job's wait includes the time that it lost after its start, to a shared CPU."""
    records["all together"] = list(chain(*records.values()))
    figures = {}
    for name, served in records.items():
        found = measure(served)
        figures[f"{name}: misses of {found.deadlines} deadlines"] = found.deadline_misses
        figures[f"{name}: weighted wait, ms"] = 1000 * found.weighted_wait
        figures[f"{name}: longest wait, ms"] = 1000 * found.longest_wait
    return figures


@click.command()
@click.option("--jobs", default=160, show_default=True, help="Of each shape.")
@click.option("--seed", default=0, show_default=True, help="Each shape adds its number.")
@click.option("--use-cpu", is_flag=True, help="Jobs compute on one core, and do not sleep.")
@runs_option
def command(jobs, seed, use_cpu, runs):
    """Deadline misses and wait by priority, against Celery with priorities and prefetch 1."""
    entrants = {
        make.name: partial(serve, make, jobs, seed) for make in (Shunter, CeleryWithPriorities)
    }
    if use_cpu:
        kinds = (Shunter, 4), (CeleryWithPriorities, 1), (CeleryWithPriorities, 4)
        entrants = {
            f"{make.name} x{slots}": partial(serve_on_one_core, make, slots, jobs, seed)
            for make, slots in kinds
        }
    where = "one core" if use_cpu else f"{SLOTS} slots"
    with Servers() as servers:
        ours, *theirs = race(servers, entrants, runs).items()
    for each in theirs:
        compare(f"{jobs} jobs on {where}", dict([ours, each]))
