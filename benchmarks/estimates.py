"""How well the estimator predicts real pipeline tasks and cluster jobs, and how fast it is."""

import csv
import gzip
import random
import time
from collections import defaultdict
from collections.abc import Iterator
from math import log
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import click

from shunter_scheduler.estimates import Declared, Estimate, Estimator, Sample


class Run(NamedTuple):
    type: str
    start: float
    end: float
    seconds: float
    memory: int | None = None
    user: str | None = None
    declared: Declared = Declared()


def rows(path: Path) -> list[dict[str, str]]:
    with gzip.open(path, "rt") as file:
        return list(csv.DictReader(file))


def replay(runs: list[Run]) -> Iterator[tuple[Run, Estimate]]:
    """Estimates each run as it starts, from the runs that have ended by then."""
    estimator = Estimator()
    unfinished = sorted(runs, key=lambda run: run.end, reverse=True)
    for run in sorted(runs, key=lambda run: run.start):
        while unfinished and unfinished[-1].end < run.start:
            done = unfinished.pop()
            sample = Sample(0, done.seconds, done.memory, None, done.declared, complete=True)
            estimator.observe(done.type, sample, done.user)
        yield run, estimator.estimate(run.type, 0, run.declared, run.user)


def full_size_errors(path: Path) -> list[float]:
    """Learns each task on small inputs, and gives the relative errors of its time at full size."""
    estimator = Estimator()
    errors = []
    for row in sorted(rows(path), key=lambda row: row["Label"] == "test"):
        size, seconds = float(row["TaskInputSizeUncompressed"]), float(row["Realtime"]) / 1000
        if row["Label"] == "test":
            predicted = estimator.estimate(row["Task"], size, Declared()).seconds
            errors.append(abs(predicted - seconds) / seconds)
        else:
            estimator.observe(row["Task"], Sample(size, seconds, None, None, Declared(), True))
    return errors


def memory_waste(path: Path, *, overlapping: bool, warm_up: int) -> tuple[float, float]:
    """Unused memory-time over that of the requests, and the share of tasks given too little.

    A declared memory is a floor, so the estimator is not told the requests. A task is given its
    request only until `warm_up` tasks of its type have ended. Tasks run one at a time in the order
    submitted, or overlap as they did in the trace.
    """
    tasks = [row for row in rows(path) if "-" not in (row["peak_rss"], row["memory"])]
    requests = {}
    for turn, row in enumerate(sorted(tasks, key=lambda row: int(row["submit"]))):
        start, end = (int(row["start"]), int(row["complete"])) if overlapping else (turn, turn)
        run = Run(row["process"], start, end, int(row["realtime"]) / 1000, int(row["peak_rss"]))
        requests[run._replace(user=row["task_id"])] = int(row["memory"])
    wasted = requested = under = 0.0
    for run, estimate in replay(list(requests)):
        request, peak = requests[run], run.memory or 0
        reserved = estimate.memory_upper if estimate.samples >= warm_up else request
        wasted += max(reserved - peak, 0) * run.seconds
        requested += max(request - peak, 0) * run.seconds
        under += reserved < peak
    return wasted / requested, under / len(requests)


def trace(path: Path) -> list[Run]:
    """A trace's jobs, each starting as it arrives. In a log, a type is a user."""
    if path.name.endswith(".csv.gz"):
        jobs = [(r["type"], r["user"], r["submit"], r["runtime"], Declared()) for r in rows(path)]
    else:
        with gzip.open(path, "rt") as file:
            lines = [line.split() for line in file if not line.startswith(";")]
        jobs = [(f[11], f[11], f[1], f[3], Declared(seconds=float(f[8]))) for f in lines]
    return [
        Run(type, float(at), float(at) + float(took), max(float(took), 1), None, user, declared)
        for type, user, at, took, declared in jobs
    ]


def time_errors(runs: list[Run]) -> tuple[float, float, float]:
    """Mean and median of |ln(predicted / actual)|, and the share within the upper value."""
    results = list(replay(runs))
    errors = [abs(log(estimate.seconds / run.seconds)) for run, estimate in results]
    within = fmean(run.seconds <= estimate.seconds_upper for run, estimate in results)
    return fmean(errors), median(errors), within


def microseconds_per_job(*, measured: bool, sized: bool, jobs: int = 50_000) -> float:
    """The CPU time of one estimate and one observation."""
    rng = random.Random(0)
    samples = []
    for _ in range(jobs):
        size = rng.uniform(10, 1000)
        need = (size if sized else 100) * rng.lognormvariate(0, 0.2)
        if measured:
            samples.append(Sample(size, need, int(need * 2**20), need, Declared(), complete=True))
        else:
            samples.append(Sample(0, need, None, None, Declared(), complete=True))
    estimator = Estimator()
    began = time.process_time()
    for sample in samples:
        estimator.estimate("type", sample.size, sample.declared, "user")
        estimator.observe("type", sample, "user")
    return (time.process_time() - began) / jobs * 1e6


def name(path: Path) -> str:
    return path.name.partition(".")[0]


@click.command("estimates")
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
def command(data: Path) -> None:
    """Measure the estimator on the resources/, workloads/ and logs/ folders in DATA."""
    workflows: dict[str, list[float]] = defaultdict(list)
    for path in sorted(data.glob("resources/lotaru_*.csv.gz")):
        errors = full_size_errors(path)
        workflows[name(path).split("_")[1]] += errors
        workflows["all"] += errors
    if not workflows:
        raise click.BadParameter(f"{data} has no resources/lotaru_*.csv.gz.", param_hint="DATA")
    click.echo("Time at full size, learned on small inputs: median error")
    for workflow, errors in sorted(workflows.items()):
        click.echo(f"  {workflow:24}{median(errors):6.1%} of {len(errors)} tasks")

    click.echo("Memory: waste over the requests' waste (tasks given too little)")
    click.echo(f"  {'request used for':24}{'first run':16}{'first five':16}first run, overlapping")
    for path in sorted(data.glob("resources/sizey_*.csv.gz")):
        results = [
            memory_waste(path, overlapping=overlapping, warm_up=warm_up)
            for overlapping, warm_up in ((False, 1), (False, 5), (True, 1))
        ]
        cells = "".join(f"{waste:.3f} ({under:.2%})   " for waste, under in results)
        click.echo(f"  {name(path):24}{cells}".rstrip())

    click.echo("Time, online: mean and median of |ln(predicted / actual)|, share within the upper")
    for path in sorted([*data.glob("workloads/*.csv.gz"), *data.glob("logs/*.swf.gz")]):
        mean, middle, within = time_errors(trace(path))
        click.echo(f"  {name(path):24}{mean:.3f}  {middle:.3f}  {within:.1%}")

    click.echo("Microseconds to estimate a job and learn from it")
    for label, measured, sized in (
        ("time only", False, False),
        ("time, memory and CPU", True, False),
        ("the same, by size", True, True),
    ):
        click.echo(f"  {label:24}{microseconds_per_job(measured=measured, sized=sized):.0f}")


if __name__ == "__main__":
    command()
