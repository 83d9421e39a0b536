"""How long an important job takes behind long ones, over its time on an idle worker."""

import os
import time

import click

from benchmarks import work
from shunter import job
from shunter.client.backend import using
from tests.harness import Installation, Servers, eventually

burn = job(name="burn")(work.burn)


def timed(seconds: float) -> float:
    began = time.monotonic()
    burn.options(priority=9).submit(seconds).result(600)
    return time.monotonic() - began


@click.command("yielding", help=__doc__)
@click.option("--seconds", default=3.0, show_default=True, help="Of CPU, for the important job.")
def command(seconds: float) -> None:
    """The jobs are of one type and declare nothing, which is the hardest case."""
    with Servers() as servers, Installation(servers) as site:
        site.dispatcher()
        site.web()
        site.worker("benchmarks.yielding", slots=None)
        with using(site.client):
            idle = min(timed(seconds), timed(seconds))  # the first also pays for a cold start
            long = [burn.options(priority=2).submit(3600) for _ in os.sched_getaffinity(0)]
            eventually(lambda: any(each.state == "running" for each in long))
            time.sleep(2)
            running = sum(each.state == "running" for each in long)
            busy = [timed(seconds) for _ in range(3)]
            for each in long:
                each.cancel()
    ratios = ", ".join(f"{each / idle:.2f}" for each in busy)
    click.echo(f"Idle: {idle:.2f} s. Behind {running} long jobs: {ratios} times that.")
    if running < len(long):
        raise click.ClickException("Other programs kept a CPU. Run this on a quiet machine.")
