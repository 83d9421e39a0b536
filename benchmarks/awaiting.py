import asyncio
import time

import click
import psutil

import shunter
from shunter.client.backend import using
from tests.harness import Installation, Servers


@shunter.job
def nothing(number: int) -> int:
    return number


def connections_to(site):
    """The client keeps them open, so this is also the most that it had at once."""
    port = int(site.url.rpartition(":")[2])
    return sum(each.raddr[1:] == (port,) for each in psutil.Process().net_connections())


async def await_all(site, jobs, start_worker):
    start = time.monotonic()
    handles = await asyncio.gather(*map(nothing.asubmit, range(jobs)))
    figures = {"single submits a second": jobs / (time.monotonic() - start)}
    all_ended = asyncio.gather(*handles)
    await asyncio.sleep(1)

    cpu = time.process_time()
    await asyncio.sleep(5)
    figures["CPU while nothing ends, %"] = 100 * (time.process_time() - cpu) / 5
    starting = asyncio.create_task(asyncio.to_thread(start_worker))
    stall = 0
    while not all_ended.done():
        before = time.monotonic()
        await asyncio.wait([all_ended], timeout=0.01)
        stall = max(stall, time.monotonic() - before - 0.01)
    seen_at = time.time()
    await starting
    assert all_ended.result() == list(range(jobs))
    [(last_end,)] = site.sql("SELECT date_part('epoch', max(finished_at)) FROM shunter_job")
    return figures | {
        "from the last job's end to its result, ms": 1000 * (seen_at - last_end),
        "longest stall of the loop, ms": 1000 * stall,
        "connections, with those of the submits": connections_to(site),
    }


@click.command()
@click.option("--jobs", default=10_000, show_default=True)
def command(jobs):
    """One event loop awaits a handle for each of many tiny jobs, over HTTP."""
    with Servers() as servers, Installation(servers) as site:
        site.dispatcher()
        site.web()
        with using(site.client):
            figures = asyncio.run(await_all(site, jobs, lambda: site.worker(__name__)))
    for name, value in figures.items():
        click.echo(f"{name}: {value:,.0f}")
