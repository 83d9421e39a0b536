"""Durable steps beside DBOS, and what checkpoints cost a loop."""

import time
import timeit
from functools import partial
from statistics import median

import click

from benchmarks import work
from benchmarks.contenders import durable_types
from benchmarks.contenders.ours import Shunter
from benchmarks.contenders.with_dbos import Dbos
from benchmarks.racing import logs_on_failure, race
from tests.harness import Installation, Servers

STEPS, WARM_UP, PATIENCE = 10, 20, 300
TURNS, PAIRS = 500, 7
ONE = "one job"
DBOS_SETTINGS = {
    "1 thread": {"at_once": 1},
    "4 threads": {"at_once": 4},
    "16 threads": {"at_once": 16},
    "asyncio": {"at_once": 8, "on_a_loop": True},
}
OUR_SETTINGS = {
    "a process each": durable_types.count,
    "threads": durable_types.count_in_a_thread,
    "asyncio": durable_types.count_on_a_loop,
}


def start(site):
    Shunter(site)
    site.worker(durable_types.__name__, slots=None)


def ours(jobs, long, site):
    def seconds_for(job_type, count, steps):
        began = time.perf_counter()
        batch = job_type.submit_many([{"steps": steps}] * count)
        batch.wait(PATIENCE)
        seconds = time.perf_counter() - began
        assert batch.results() == [steps] * count
        return seconds

    start(site)
    rates = {}
    for name, job_type in OUR_SETTINGS.items():
        seconds_for(job_type, WARM_UP, STEPS)
        rates[name] = jobs * STEPS / seconds_for(job_type, jobs, STEPS)
    rates[ONE] = long / seconds_for(durable_types.count, 1, long)
    stored = site.sql("SELECT count(*) FROM shunter_step")[0][0]
    assert stored == len(OUR_SETTINGS) * (WARM_UP + jobs) * STEPS + long
    return rates


def theirs(jobs, long, site):
    dbos, rates = Dbos(site), {}
    for name, settings in DBOS_SETTINGS.items():
        dbos.run(WARM_UP, STEPS, **settings)
        rates[name] = jobs * STEPS / dbos.run(jobs, STEPS, **settings)
    rates[ONE] = long / dbos.run(1, long)
    assert dbos.stored_steps() == len(DBOS_SETTINGS) * (WARM_UP + jobs) * STEPS + long
    return rates


def cost_of_checkpoints(site):
    """The median of several pairs of loops, whose order alternates."""
    start(site)
    additions = round(10_000 * 0.001 / min(timeit.repeat(partial(work.add_up, 10_000), number=1)))
    ratios = []
    for pair in range(PAIRS):
        took = {
            saving: durable_types.spin.submit(TURNS, additions, saving).result(PATIENCE)
            for saving in (pair % 2 == 0, pair % 2 == 1)
        }
        ratios.append(took[True] / took[False])
    return median(ratios)


@click.command()
@click.option("--jobs", default=300, show_default=True, help=f"Of {STEPS} steps each.")
@click.option("--steps", default=1_000, show_default=True, help="Of the one long job.")
@click.option("--runs", default=1, show_default=True, help="Of each contender.")
def command(jobs, steps, runs):
    """Stored steps a second beside DBOS, each at its best, and the cost of checkpoints."""
    entrants = {Shunter.name: partial(ours, jobs, steps), Dbos.name: partial(theirs, jobs, steps)}
    with Servers() as servers:
        rates = race(servers, entrants, runs)
        with Installation(servers) as site, logs_on_failure(site):
            slowdown = cost_of_checkpoints(site)
    one = [rates[name].pop(ONE) for name in entrants]
    many = [max(rates[name].values()) for name in entrants]
    click.echo(f"{'':<36}{'Shunter':>9}{'DBOS':>9}{'ratio':>8}{'floor':>8}{'target':>8}")
    for title, (own, other), goals in (
        ("Steps a second, over many jobs", many, f"{2:>8}{5:>8}"),
        ("Steps a second, in one job", one, f"{0.7:>8}{1:>8}"),
    ):
        click.echo(f"{title:<36}{own:>9,.0f}{other:>9,.0f}{own / other:>8.2f}{goals}")
    click.echo(f"{'A checkpoint each ms, over none':<54}{slowdown:>8.3f}{1.1:>8}{1.02:>8}")
