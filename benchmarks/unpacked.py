import time
from functools import partial

import click

from benchmarks.contenders.ours import Shunter
from benchmarks.contenders.with_celery import CeleryTrackingStarts, CeleryWithResults
from benchmarks.racing import race, runs_option, show
from benchmarks.work import numbered
from tests.harness import Servers, eventually


def drain(make, jobs, site):
    contender = make(site)
    contender.submit_many("nothing", numbered(jobs))
    contender.start_workers()
    first = eventually(lambda: (done := contender.stored()) >= jobs // 10 and done)
    start = time.perf_counter()
    contender.wait(jobs)
    seconds = time.perf_counter() - start
    assert contender.stored() == jobs
    return (jobs - first) / seconds


@click.command()
@click.option("--jobs", default=5_000, show_default=True)
@runs_option
def command(jobs, runs):
    """Draining a backlog of no-op jobs that may not be packed."""
    entrants = {
        Shunter.name: partial(drain, partial(Shunter, rerun_if_lost=False), jobs),
        CeleryWithResults.name: partial(drain, CeleryWithResults, jobs),
        CeleryTrackingStarts.name: partial(drain, CeleryTrackingStarts, jobs),
    }
    with Servers() as servers:
        show("Jobs a second", race(servers, entrants, runs))
