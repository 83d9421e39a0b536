"""Starts and drains local workers by `workers_needed`, and then by the length of the queue."""

import os
import random
import signal
import time
from collections.abc import Callable
from math import ceil

import click
import urllib3

from benchmarks import work
from shunter import job
from shunter.client.backend import using
from shunter_scheduler.simulation.measures import Record, measure
from tests.harness import Installation, Servers

SLOTS, MOST_WORKERS = 4, 4
TARGET_WAIT = 10.0
LOOK_SECONDS = 0.5
LIMITED = 100  # jobs, which come first, and which no number of workers could start in time

page, report = (job(name=name)(work.nap) for name in ("page", "report"))
fetch = job(name="fetch", rate="8/s")(work.nap)


def arrivals(seed: int) -> list[tuple[float, object, int, float, dict]]:
    """Many short jobs, many under a rate limit, and a few long ones with a deadline."""
    draw = random.Random(seed)
    return [
        (0, fetch, LIMITED, 0.02, {}),
        (draw.uniform(1, 4), page, 120, 0.1, {}),
        (draw.uniform(15, 17), report, 16, 6.0, {"deadline": 20}),
    ]


class Fleet:
    def __init__(self, site: Installation) -> None:
        self.site = site
        self.serving, self.draining = [], []

    def resize(self, wanted: int) -> None:
        while len(self.serving) < min(wanted, MOST_WORKERS):
            # The jobs sleep, in place of machines with a core for each slot.
            size = {"slots": SLOTS, "cpus": SLOTS + os.cpu_count()}
            self.serving.append(self.site.worker("benchmarks.autoscaling", wait=False, **size))
        while len(self.serving) > wanted:
            self.draining.append(self.serving.pop())
            self.draining[-1].send_signal(signal.SIGTERM)

    def __len__(self) -> int:
        return sum(each.running for each in (*self.serving, *self.draining))


def serve(servers: Servers, seed: int, rule: Callable[[int, int], int]) -> tuple[int, list[int]]:
    """`rule` is given the workers needed and the unfinished jobs.

    Returns the workers that it asked for, summed over all looks, and those jobs at each look.
    """
    with Installation(servers) as site:
        site.django(
            f"from shunter_jobs.models import Config; Config(1, target_wait={TARGET_WAIT}).save()"
        )
        site.dispatcher()
        site.web()
        fleet, coming, lengths, worker_seconds = Fleet(site), arrivals(seed), [], 0.0
        asked = 0
        headers = {"Authorization": f"Bearer {site.token}"}
        began = then = time.monotonic()
        with using(site.client):
            while coming or lengths[-1]:
                while coming and coming[0][0] <= then - began:
                    _, kind, count, seconds, options = coming.pop(0)
                    kind.options(estimate=seconds, **options).submit_many(
                        [{"seconds": seconds}] * count
                    )
                answer = urllib3.request(
                    "GET", f"{site.url}/api/v1/workers/needed", headers=headers
                )
                lengths.append(len(site.sql("SELECT FROM shunter_job WHERE finished_at IS NULL")))
                fleet.resize(rule(answer.json()["default"], lengths[-1]))
                asked += len(fleet.serving)
                time.sleep(LOOK_SECONDS)
                worker_seconds += len(fleet) * (time.monotonic() - then)
                then = time.monotonic()
        rows = site.sql(
            """
            SELECT date_part('epoch', ready_at), date_part('epoch', started_at),
                date_part('epoch', finished_at), priority, date_part('epoch', deadline)
            FROM shunter_job ORDER BY id
            """
        )
    records = [Record(*row) for row in rows]
    got, late = measure(records), sum(r.start - r.ready > TARGET_WAIT for r in records[LIMITED:])
    click.echo(
        f"  {worker_seconds:.0f} worker-seconds, {got.deadline_misses} of {got.deadlines} "
        f"deadlines missed, {late} jobs past the target wait, mean wait {got.mean_wait:.1f} s"
    )
    return asked, lengths


@click.command("autoscaling", help=__doc__)
@click.option("--seed", default=0, show_default=True)
def command(seed: int) -> None:
    with Servers() as servers:
        click.echo("By workers_needed")
        asked, lengths = serve(servers, seed, lambda needed, _: needed)

        def cost(each: int) -> int:
            return sum(min(ceil(n / each), MOST_WORKERS) for n in lengths)

        each = max([1, *(n for n in range(1, max(lengths) + 1) if cost(n) >= asked)])
        click.echo(f"By queue length: a worker for {each} jobs, which should cost no less")
        serve(servers, seed, lambda _, length: ceil(length / each))
