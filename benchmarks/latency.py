import random
import time
from functools import partial
from statistics import median, quantiles

import click

from benchmarks.contenders.ours import Shunter
from benchmarks.contenders.with_celery import CeleryTrackingStarts, CeleryWithResults
from benchmarks.racing import race, runs_option, show
from tests.harness import Servers, eventually

WARM_UP = 20


def submit_to_start(make, jobs, site):
    contender = make(site)
    contender.start_workers()
    stamps = site.home / "stamps"
    stamps.touch()
    pauses = random.Random(0)
    for number in range(WARM_UP + jobs):
        contender.submit("stamp", path=str(stamps), sent=time.monotonic())
        time.sleep(pauses.uniform(0.02, 0.04))  # to be idle again
        eventually(lambda number=number: stamps.read_text().count("\n") > number)
    waits = [1000 * float(line) for line in stamps.read_text().split()[WARM_UP:]]
    return {"median": median(waits), "p99": quantiles(waits, n=100)[-1]}


def single_submits(make, jobs, site):
    contender = make(site)
    for number in range(-WARM_UP, jobs):
        if number == 0:
            start = time.perf_counter()
        contender.submit("nothing", number=number)
    return jobs / (time.perf_counter() - start)


@click.command()
@click.option("--jobs", default=400, show_default=True)
@runs_option
def command(jobs, runs):
    """One job at a time: from submit to start on an idle system, and submits a second."""
    contenders = {each.name: each for each in (Shunter, CeleryWithResults, CeleryTrackingStarts)}
    with Servers() as servers:
        entrants = {name: partial(submit_to_start, make, jobs) for name, make in contenders.items()}
        show("Milliseconds from submit to start", race(servers, entrants, runs))
        del contenders[CeleryTrackingStarts.name]  # it submits alike
        contenders[CeleryWithResults.name] = partial(CeleryWithResults, confirm=True)
        entrants = {
            name: partial(single_submits, make, 5 * jobs) for name, make in contenders.items()
        }
        show("Single submits a second, each confirmed", race(servers, entrants, runs))
