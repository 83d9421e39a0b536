import time
from functools import partial

import click

from benchmarks.contenders.ours import Shunter
from benchmarks.contenders.with_celery import CeleryWithResults
from benchmarks.racing import race, runs_option, show
from benchmarks.throughput import WARM_UP, warm_up
from benchmarks.work import numbered
from tests.harness import Servers, eventually


def links_a_second(make, links, site):
    contender = make(site)
    contender.start_workers()
    warm_up(contender)
    start = time.perf_counter()
    contender.submit_chain("nothing", numbered(links))
    eventually(lambda: time.sleep(0.1) or contender.stored() == WARM_UP + links, 600)
    return links / (time.perf_counter() - start)


@click.command()
@click.option("--links", default=5_000, show_default=True)
@runs_option
def command(links, runs):
    """No-op jobs that each wait for the one before, from the first submit to the last outcome."""
    entrants = {
        make.name: partial(links_a_second, make, links) for make in (Shunter, CeleryWithResults)
    }
    with Servers() as servers:
        show("Links a second", race(servers, entrants, runs))
