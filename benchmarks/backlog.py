"""A deep backlog beside a shallow one. Its jobs take 20 ms, so it stays deep throughout."""

import time
from functools import partial
from statistics import median

import click

from benchmarks import usage, work
from benchmarks.contenders.ours import Shunter
from benchmarks.racing import compare, race, runs_option
from benchmarks.throughput import warm_up
from tests.harness import Servers, eventually

SECONDS = 0.02
PRIORITIES = 9  # ten is left for the jobs that pass through
URGENT_JOBS = 40

# The oldest have the lowest priority and the newest is urgent, so order of id is the worst order.
_FILL = """
    INSERT INTO shunter_job (type, args, state, ready_at, priority, urgent, other_options)
    SELECT 'short', json_build_object('path', %(path)s::text, 'key', n, 'seconds', %(seconds)s),
        'queued', now(), 1 + (n - 1) * %(priorities)s / %(count)s, n = %(count)s,
        '{"rerun_if_lost":false}'
    FROM generate_series(1, %(count)s) n
"""


def restart(shunter, count):
    """The jobs are written with no note to the dispatcher, so only the next one sees them."""
    site, path = shunter.site, shunter.site.home / "backlog"
    values = {"path": str(path), "seconds": SECONDS, "priorities": PRIORITIES, "count": count}
    site.sql(_FILL, values)
    site.sql("VACUUM ANALYZE shunter_job")
    assert not work.marks(path), "The backlog started before the restart."
    began = time.monotonic()
    shunter.dispatcher.stop()
    shunter.dispatcher = site.dispatcher()
    shunter.dispatcher.wait_for(lambda: count in work.marks(path), 600)
    starts = {key: start - began for key, (start, _) in work.marks(path).items()}
    order = sorted(starts, key=starts.get)
    [(priority, urgent)] = site.sql(
        "SELECT priority, urgent FROM shunter_job WHERE type = 'short' AND id = "
        "(SELECT max(id) FROM shunter_job) - %s",
        [count - order[0]],
    )
    click.echo(f"  First: job {order[0]:,} of {count:,}, {priority=}, {urgent=}", err=True)
    return {
        "SIGTERM to first start, s": starts[order[0]],
        "SIGTERM to the waiting urgent job's start, s": starts[count],
        "jobs started before that one": order.index(count),
        "priority of the first job, of 9 at best": priority,
    }


def urgent_start(shunter):
    stamps = shunter.site.home / "stamps"
    stamps.touch()
    for number in range(URGENT_JOBS):
        arguments = {"path": str(stamps), "sent": time.monotonic()}
        shunter.submit_ranked("stamp", arguments, urgent=True)
        eventually(lambda number=number: stamps.read_text().count("\n") > number, 120)
        time.sleep(0.05)
    waits = [1000 * float(line) for line in stamps.read_text().split()]
    return {"urgent start, median ms": median(waits), "urgent start, worst ms": max(waits)}


def drain(shunter, count):
    cpu, began = usage.cpu_seconds(shunter.dispatcher), time.monotonic()
    shunter.submit_many("nothing", work.numbered(count))
    shunter.wait(count)
    seconds, cpu = time.monotonic() - began, usage.cpu_seconds(shunter.dispatcher) - cpu
    return {
        "no-op jobs ahead of the backlog, µs each": 1e6 * seconds / count,
        "the dispatcher's CPU for each, µs": 1e6 * cpu / count,
    }


def with_backlog(count, drained, site):
    shunter = Shunter(site, priority=10)
    shunter.start_workers(slots=2)
    warm_up(shunter)
    past = {"path": str(site.home / "past"), "key": 0, "seconds": SECONDS}
    shunter.submit_many("short", [past] * 10)
    shunter.wait(10)
    figures = restart(shunter, count)
    memory = usage.mebibytes(shunter.dispatcher)
    figures |= urgent_start(shunter) | drain(shunter, drained)
    figures["dispatcher's memory, MiB"] = max(memory, usage.mebibytes(shunter.dispatcher))
    began = time.monotonic()
    shunter.dispatcher.stop()
    return figures | {"SIGTERM to exit, with all loaded, s": time.monotonic() - began}


@click.command()
@click.option("--deep", default=1_000_000, show_default=True)
@click.option("--shallow", default=10_000, show_default=True)
@click.option("--drained", default=30_000, show_default=True, help="No-op jobs to time.")
@runs_option
def command(deep, shallow, drained, runs):
    """Urgent start, cost per job, memory and restart, with many jobs waiting and with few."""
    entrants = {f"{count:,}": partial(with_backlog, count, drained) for count in (deep, shallow)}
    with Servers() as servers:
        compare("Jobs waiting", race(servers, entrants, runs))
