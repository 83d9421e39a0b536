import random
import time
from contextlib import closing

import click

from benchmarks import usage
from benchmarks.contenders import shunter_types
from benchmarks.contenders.ours import Shunter
from benchmarks.racing import logs_on_failure
from benchmarks.stand_ins import SLOTS, Crowd
from tests.harness import Installation, Servers

JOB_SECONDS = (0.5, 1.5)  # so that the fleet asks for more starts than there can be
HEARTBEAT_SECONDS = 2
PATIENCE = 600


def spent(parts, action):
    """The seconds that it takes, and each part's CPU seconds meanwhile."""
    before, began = [usage.cpu_seconds(part) for part in parts], time.monotonic()
    action()
    cpu = [usage.cpu_seconds(part) - was for part, was in zip(parts, before, strict=True)]
    return time.monotonic() - began, cpu


def exercise(shunter, crowd, workers, jobs, quiet):
    site = shunter.site
    parts = {"dispatcher": shunter.dispatcher, "Postgres": site.postgres, "RabbitMQ": site.rabbitmq}
    seconds, cpu = spent(parts.values(), lambda: crowd.run(quiet / 4))
    alone = [each / seconds for each in cpu]
    crowd.join(workers, [shunter_types.nap.spec], HEARTBEAT_SECONDS)
    crowd.run(PATIENCE, lambda: all(member.protocol.known for member in crowd.members))
    crowd.run(HEARTBEAT_SECONDS)

    def report(what, count, seconds, cpu):
        click.echo(f"{count:,} {what}s in {seconds:.1f} s, {count / seconds:,.0f} a second")
        for name, used, idle in zip(parts, cpu, alone, strict=True):
            each = (used - idle * seconds) / count
            most = f"{1 / each:,.0f}" if each > 0 else "too few to tell how many"
            click.echo(
                f"  {name:<12}{used / seconds:>7.1%} of a core{1e6 * each:>9,.0f} µs a {what}"
                f"   (one core: {most} a second)"
            )

    before = crowd.updates
    measured = spent(parts.values(), lambda: crowd.run(quiet))
    report("heartbeat", crowd.updates - before, *measured)

    draw = random.Random(0)
    shunter.submit_many("nap", [{"seconds": draw.uniform(*JOB_SECONDS)} for _ in range(jobs)])
    measured = spent(parts.values(), lambda: crowd.run(PATIENCE, lambda: crowd.finished >= jobs))
    crowd.run(30, lambda: all(member.protocol.settled for member in crowd.members))
    report("start", jobs, *measured)
    [(lost,)] = site.sql("SELECT count(*) FROM shunter_worker WHERE lost")
    [(succeeded,)] = site.sql("SELECT count(*) FROM shunter_job WHERE state = 'succeeded'")
    memory = usage.mebibytes(shunter.dispatcher)
    click.echo(f"Declined offers: {crowd.declines:,}. The dispatcher has {memory:,.0f} MiB.")
    if lost or not succeeded == crowd.finished == jobs:
        raise click.ClickException(
            f"{lost} workers were lost. {crowd.finished} jobs ran and {succeeded} succeeded."
        )


@click.command()
@click.option("--workers", default=500, show_default=True)
@click.option("--jobs", default=60_000, show_default=True, help="Of about a second.")
@click.option("--quiet", default=10, show_default=True, help="Seconds of heartbeats alone.")
def command(workers, jobs, quiet):
    """The dispatcher's CPU per heartbeat and per start, with hundreds of stand-in workers.

    What a part uses with no workers is taken off. A start includes its offer, grant and outcome,
    and its share of the heartbeats meanwhile.
    """
    click.echo(f"{workers} workers of {SLOTS} slots")
    with Servers() as servers, Installation(servers) as site, logs_on_failure(site):
        shunter = Shunter(site)
        with closing(Crowd(site.broker_url)) as crowd:
            exercise(shunter, crowd, workers, jobs, quiet)
