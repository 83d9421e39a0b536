"""A live run beside `shunter simulate` replaying its history. Both start with nothing learned."""

import json
import os
import random
import time
from dataclasses import dataclass

import click

from benchmarks import work
from shunter import job
from shunter.client.backend import using
from shunter_scheduler.policies import POLICIES
from shunter_scheduler.simulation.measures import Measures, Record, measure
from tests.harness import Installation, Servers, eventually

WORKERS, SLOTS = 3, 2  # for jobs that sleep
TOLERANCE = 0.15
LOAD = 0.95  # of the slots' time, while jobs arrive
LARGEST_BURST = 20


def take_time(size: int, seconds: float, use_cpu: bool) -> None:
    """Jobs that sleep let several workers fit on one machine without slowing each other."""
    if use_cpu:
        work.burn(seconds, max(os.sched_getaffinity(0)))
    else:
        time.sleep(seconds)


short, medium, long = (job(name=n, size="size")(take_time) for n in ("short", "medium", "long"))
TYPICAL_SECONDS = {short: 0.2, medium: 0.8, long: 2.5}
SHARES = (5, 4, 1)


@dataclass
class Arrival:
    at: float
    type: object
    size: int
    seconds: float
    options: dict


def arrivals(count: int, seed: int, stretch: float, width: int) -> list[Arrival]:
    """Bursts at random times, of jobs whose time follows their size only roughly."""
    draw = random.Random(seed)
    jobs = []
    for type in draw.choices(list(TYPICAL_SECONDS), SHARES, k=count):
        size = draw.randint(50, 150)
        seconds = stretch * TYPICAL_SECONDS[type] * size / 100 * draw.lognormvariate(0, 0.2)
        options = {"priority": draw.randint(1, 10)}
        if draw.random() < 0.2:
            options["deadline"] = seconds + stretch * draw.uniform(2, 8)
        jobs.append(Arrival(0, type, size, seconds, options))
    span = sum(each.seconds for each in jobs) / (width * LOAD)
    at = left_in_burst = 0
    for each in jobs:
        if not left_in_burst:
            at, left_in_burst = draw.uniform(0, span), draw.randint(1, LARGEST_BURST)
        each.at, left_in_burst = at, left_in_burst - 1
    return sorted(jobs, key=lambda each: each.at)


def run_live(site: Installation, policy: str, jobs: list[Arrival], use_cpu: bool) -> Measures:
    site.django(f"from shunter_jobs.models import Config; Config(1, policy={policy!r}).save()")
    site.dispatcher()
    site.web()
    if use_cpu:
        site.worker("benchmarks.fidelity", slots=4, cpus=1)
    for _ in range(0 if use_cpu else WORKERS):
        # With CPUs to spare, since the simulator knows nothing of other load on this machine.
        site.worker("benchmarks.fidelity", slots=SLOTS, cpus=SLOTS + os.cpu_count())
    with using(site.client):
        began = time.monotonic() - jobs[0].at
        for each in jobs:
            time.sleep(max(0, began + each.at - time.monotonic()))
            each.type.options(**each.options).submit(each.size, each.seconds, use_cpu)
    eventually(lambda: not site.sql("SELECT FROM shunter_job WHERE finished_at IS NULL"), 600)
    rows = site.sql(
        """
        SELECT date_part('epoch', ready_at), date_part('epoch', started_at),
            date_part('epoch', finished_at), priority, date_part('epoch', deadline), 1, 0,
            (SELECT date_part('epoch', max(finished_at - started_at)) - max(seconds)
             FROM shunter_attempt WHERE job_id = shunter_job.id)
        FROM shunter_job WHERE state = 'succeeded'
        """
    )
    return measure([Record(*row) for row in rows])


def simulate(site: Installation, policy: str) -> dict:
    replayed = site.cli("simulate", "--since=1d", f"--policy={policy}", "--json")
    if replayed.returncode:
        raise click.ClickException(replayed.stderr)
    return json.loads(replayed.stdout)[0]


@click.command("fidelity")
@click.option("--jobs", default=300, show_default=True, type=click.IntRange(50))
@click.option("--seed", "seeds", default=(1, 2), show_default=True, multiple=True)
@click.option(
    "--policy",
    "policies",
    default=("fifo", "smart"),
    show_default=True,
    multiple=True,
    type=click.Choice(POLICIES),
)
@click.option(
    "--stretch",
    default=1.0,
    show_default=True,
    type=click.FloatRange(0.1, 20),
    help="Multiply all times. In the simulator a start costs nothing, which short jobs show most.",
)
@click.option("--use-cpu", is_flag=True, help="Jobs compute, and yield, on a worker of one CPU.")
def command(
    jobs: int, seeds: tuple[int, ...], policies: tuple[str, ...], stretch: float, use_cpu: bool
) -> None:
    """Compare the mean wait of a live run on several workers with that of its simulation."""
    width = 1 if use_cpu else WORKERS * SLOTS
    click.echo(f"{jobs} jobs on {'one CPU' if use_cpu else f'{WORKERS} workers of {SLOTS} slots'}")
    click.echo("Policy   Seed  Live wait  Simulated  Difference  Misses, live and simulated")
    differences = []
    with Servers() as servers:
        for seed in seeds:
            for policy in policies:
                with Installation(servers) as site:
                    live = run_live(site, policy, arrivals(jobs, seed, stretch, width), use_cpu)
                    simulated = simulate(site, policy)
                if not live.jobs == simulated["jobs"] == jobs:
                    raise click.ClickException(f"{live.jobs} ran, {simulated['jobs']} replayed.")
                differences.append(simulated["mean_wait"] / live.mean_wait - 1)
                click.echo(
                    f"{policy:<9}{seed:>4}{live.mean_wait:>9.2f} s{simulated['mean_wait']:>9.2f} s"
                    f"{differences[-1]:>+12.1%}  {live.deadline_misses} and "
                    f"{simulated['deadline_misses']} of {live.deadlines}"
                )
    if max(map(abs, differences)) > TOLERANCE:
        raise click.ClickException(f"A simulation is off by more than {TOLERANCE:.0%}.")
