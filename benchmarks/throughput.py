import time
from functools import partial

import click

from benchmarks.contenders.ours import Shunter
from benchmarks.contenders.with_celery import CeleryWithResults
from benchmarks.contenders.with_pgqueuer import PgQueuer
from benchmarks.racing import race, runs_option, show
from benchmarks.work import numbered
from tests.harness import Servers

WARM_UP = 200


def warm_up(contender):
    contender.submit_many("nothing", numbered(WARM_UP))
    contender.wait(WARM_UP)


def end_to_end(make, jobs, site):
    contender = make(site)
    contender.start_workers()
    warm_up(contender)
    start = time.perf_counter()
    contender.submit_many("nothing", numbered(jobs))
    contender.wait(WARM_UP + jobs)
    seconds = time.perf_counter() - start
    assert contender.stored() == WARM_UP + jobs
    return jobs / seconds


@click.command()
@click.option("--jobs", default=100_000, show_default=True, help="Celery gets a twentieth.")
@runs_option
def command(jobs, runs):
    """No-op jobs a second, from the first submit until every outcome is stored."""
    entrants = {
        Shunter.name: partial(end_to_end, Shunter, jobs),
        CeleryWithResults.name: partial(end_to_end, CeleryWithResults, jobs // 20),
    }
    for size in (100, 500, 2_000):
        make = partial(PgQueuer, batch_size=size)
        entrants[f"PgQueuer, batches of {size}"] = partial(end_to_end, make, jobs)
    with Servers() as servers:
        show("Jobs a second, end to end", race(servers, entrants, runs))
