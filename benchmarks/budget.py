"""Jobs of mixed memory sizes within one budget. Shunter is told their input size and no need."""

import os
import random
import time
from functools import partial

import click

from benchmarks import work
from benchmarks.contenders.ours import Shunter
from benchmarks.contenders.with_celery import CeleryWithPriorities
from benchmarks.racing import compare, race, runs_option
from tests.harness import Servers

BUDGET_MIB = 1024
SMALLEST_MIB, LARGEST_MIB = 10, 320
SAFE_SLOTS = BUDGET_MIB // LARGEST_MIB  # Celery cannot keep the largest jobs apart
AMPLE_SLOTS = 16
SECONDS = 0.5
PAST_JOBS = 9

# From a rank between 0 and 1 to a size, also between 0 and 1.
SHAPES = {"mostly small": lambda rank: rank**5, "evenly spread": lambda rank: rank}


def sizes(shape, count, seed):
    found = [
        round(SMALLEST_MIB + (LARGEST_MIB - SMALLEST_MIB) * shape(rank / (count - 1)))
        for rank in range(count)
    ]
    random.Random(seed).shuffle(found)
    return found


def drain(contender, mebibytes, label):
    """Jobs a second, and the most that the jobs held at once."""
    path = contender.site.home / label
    before, began = contender.stored(), time.monotonic()
    contender.submit_many(
        "bulky",
        [
            {"path": str(path), "key": key, "seconds": SECONDS, "mebibytes": size}
            for key, size in enumerate(mebibytes)
        ],
    )
    contender.wait(before + len(mebibytes))
    marks = work.marks(path)
    assert len(marks) == len(mebibytes), f"Only {len(marks)} jobs succeeded."
    peak = max(
        sum(mebibytes[key] for key, (start, end) in marks.items() if start <= moment < end)
        for moment, _ in marks.values()
    )
    return len(marks) / (max(end for _, end in marks.values()) - began), peak


def serve(make, slots, count, seed, site):
    contender = make(site)
    contender.start_workers(slots=slots, cpus=slots + os.cpu_count(), memory=f"{BUDGET_MIB}MiB")
    drain(contender, sizes(SHAPES["evenly spread"], PAST_JOBS, seed), "past")
    figures = {}
    for number, (name, shape) in enumerate(SHAPES.items(), 1):
        rate, peak = drain(contender, sizes(shape, count, seed + number), name)
        figures |= {f"{name}: jobs a second": rate, f"{name}: most MiB at once": peak}
    return figures


@click.command()
@click.option("--jobs", default=50, show_default=True, type=click.IntRange(2), help="Of a shape.")
@click.option("--seed", default=0, show_default=True)
@runs_option
def command(jobs, seed, runs):
    """Throughput of mixed memory sizes in 1 GiB, against Celery's largest safe concurrency."""
    slots = {Shunter: AMPLE_SLOTS, CeleryWithPriorities: SAFE_SLOTS}
    entrants = {make.name: partial(serve, make, slots[make], jobs, seed) for make in slots}
    title = f"{SMALLEST_MIB} to {LARGEST_MIB} MiB; Celery has {SAFE_SLOTS} slots"
    with Servers() as servers:
        compare(title, race(servers, entrants, runs))
