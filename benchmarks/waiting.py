import asyncio
import time
from functools import partial

import click
import psutil

from benchmarks import slow_server, work
from benchmarks.contenders.ours import Shunter
from benchmarks.contenders.with_celery import CeleryWithThreads
from benchmarks.contenders.with_pgqueuer import PgQueuer
from benchmarks.racing import race, runs_option, show
from shunter.worker.executor.processes import allow_many_descriptors
from tests.harness import Servers, eventually

WARM_UP = 200
AT_ONCE, FETCHES_AT_ONCE, THREADS = 10_000, 2_000, 200
HOSTS = 10_000


def rate(contender, slots, kind, rows):
    contender.start_workers(slots)
    contender.submit_many(kind, rows[:WARM_UP])
    contender.wait(WARM_UP)
    start = time.perf_counter()
    contender.submit_many(kind, rows)
    contender.wait(WARM_UP + len(rows))
    seconds = time.perf_counter() - start
    assert contender.stored() == WARM_UP + len(rows)
    return len(rows) / seconds


def pausing(make, jobs, site):
    return rate(make(site), 2, "pause", [{"seconds": slow_server.LATENCY}] * jobs)


def fetching(make, slots, kind, jobs, site):
    return rate(make(site), slots, kind, [{"url": slow_server.start(site)}] * jobs)


def fetching_bare(jobs, site):
    async def fetch_all(count):
        left = iter(range(count))

        async def fetch_in_turn():
            return sum([await work.fetch(url) for _ in left])

        sizes = await asyncio.gather(*(fetch_in_turn() for _ in range(FETCHES_AT_ONCE)))
        assert sum(sizes) == count * slow_server.PAGE_BYTES

    async def measure():
        work.session.cache_clear()
        async with work.session():
            await fetch_all(WARM_UP)
            start = time.perf_counter()
            await fetch_all(jobs)
            return jobs / (time.perf_counter() - start)

    url = slow_server.start(site)
    return asyncio.run(measure())


def visiting(jobs, site):
    rows = [{"host": n % HOSTS, "seconds": slow_server.LATENCY} for n in range(jobs)]
    return rate(Shunter(site), 2, "visit", rows)


def memory(site):
    """KiB for each waiting job, in the worker and its processes together."""

    def used():
        worker = psutil.Process(shunter.worker.pid)
        tree = [worker, *worker.children(recursive=True)]
        return sum(each.memory_full_info().pss for each in tree)

    shunter = Shunter(site)
    shunter.start_workers(2)
    before = used()
    shunter.submit_many("pause", [{"seconds": 3600}] * AT_ONCE)
    running = "SELECT count(*) FROM shunter_job WHERE state = 'running'"
    eventually(lambda: site.sql(running)[0][0] == AT_ONCE)
    time.sleep(2)  # for the last grants to reach their process
    return (used() - before) / AT_ONCE / 1024


def _cases(scale):
    jobs, fetches = int(100_000 * scale), int(20_000 * scale)
    # PgQueuer takes batches of at most half of what a process may run at once.
    peers = {
        f"PgQueuer, batches of {size}": partial(PgQueuer, batch_size=size, at_once=AT_ONCE // 2)
        for size in (1_000, 2_500)
    }
    blocking = partial(fetching, kind="fetch_blocking", jobs=fetches)
    return {
        "pause": (
            f"Jobs a second that await 0.5 s, {AT_ONCE:,} at once",
            {n: partial(pausing, make, jobs) for n, make in {"Shunter": Shunter, **peers}.items()},
        ),
        "fetch": (
            f"Fetches a second with aiohttp, {FETCHES_AT_ONCE:,} at once",
            {
                "Shunter": partial(fetching, Shunter, 1, "fetch", fetches),
                "asyncio with no queue": partial(fetching_bare, fetches),
            },
        ),
        "threads": (
            f"Fetches a second with urllib3, in {THREADS} threads",
            {
                "Shunter": lambda site: blocking(Shunter, 1, site=site),
                CeleryWithThreads.name: lambda site: blocking(
                    CeleryWithThreads, THREADS, site=site
                ),
            },
        ),
        "hosts": (
            f"Jobs a second that await 0.5 s, with limits for each of {HOSTS:,} hosts",
            {"Shunter": partial(visiting, fetches)},
        ),
        "memory": ("KiB for each waiting job", {"Shunter": memory}),
    }


@click.command()
@click.argument("cases", nargs=-1, type=click.Choice(list(_cases(1))))
@click.option("--scale", default=1.0, show_default=True, help="Of 100,000 jobs and 20,000 fetches.")
@runs_option
def command(cases, scale, runs):
    """Jobs that mostly wait, in shared processes, with every status and result stored."""
    allow_many_descriptors()
    with Servers() as servers:
        for name, (title, entrants) in _cases(scale).items():
            if name in cases or not cases:
                show(title, race(servers, entrants, runs))
