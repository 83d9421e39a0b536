"""How long each recovery takes on default settings, from the blow until its effect can be seen."""

import os
import signal
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import click

from shunter import current, job
from shunter.client.backend import using
from shunter.sdk.handles import Handle
from shunter.worker.executor.job_process import STOP_SIGNAL
from shunter.worker.executor.slot import STOP_GRACE_SECONDS
from tests.harness import Installation, Servers, eventually

TARGETS = {
    "A killed job process is noticed": 1,
    "A cancel stops a job": 1,
    "A cancel stops a job that will not listen": 1 + STOP_GRACE_SECONDS,
    "A dead worker's job starts elsewhere": 30,
    "A standby leads": 15,
}
PATIENCE = 120


@job
def linger(folder: str, deaf: bool = False) -> None:
    if deaf:
        signal.pthread_sigmask(signal.SIG_BLOCK, [STOP_SIGNAL, signal.SIGTERM])
    Path(folder, f"{current.id}-{current.attempt}").symlink_to(str(os.getpid()))
    time.sleep(3600)


def seconds_from(blow: Callable[[], object], until: Callable[[], object]) -> float:
    began = time.monotonic()
    blow()
    eventually(until, PATIENCE)
    return time.monotonic() - began


def measure(site: Installation) -> Iterator[float]:
    """One time for each target, in their order."""

    def pid_of(handle: Handle, attempt: int) -> int | None:
        link = site.home / f"{handle.id}-{attempt}"
        return int(link.readlink().name) if link.is_symlink() else None

    def start(deaf: bool = False) -> tuple[Handle, int]:
        handle = linger.submit(str(site.home), deaf)
        return handle, eventually(lambda: pid_of(handle, 1), PATIENCE)

    def lease() -> tuple:
        return site.sql("SELECT split_part(holder, ':', 2)::int, expires_at FROM shunter_leader")[0]

    leader = site.dispatcher()
    site.web()
    workers = {name: site.worker("benchmarks.recovery", name=name) for name in ("one", "two")}
    standby = site.dispatcher()
    standby.wait_for(lambda: "Standing by" in standby.log)

    handle, pid = start()
    yield seconds_from(lambda: os.kill(pid, signal.SIGKILL), lambda: handle.info()["attempts"])
    handle.cancel()
    handle.wait(PATIENCE)

    for deaf in (False, True):
        handle, _ = start(deaf)
        yield seconds_from(handle.cancel, lambda handle=handle: handle.state == "cancelled")

    # The last two blows come just after the victim was heard from, which is the worst moment.
    handle, _ = start()
    yield seconds_from(workers[handle.info()["running"]["worker"]].kill, lambda: pid_of(handle, 2))

    before = lease()
    eventually(lambda: lease() != before)
    yield seconds_from(leader.kill, lambda: lease()[0] == standby.pid)


@click.command("recovery")
@click.option("--runs", default=3, show_default=True, type=click.IntRange(1))
def command(runs: int) -> None:
    """Time the recovery from each kind of failure, on default settings."""
    times = []
    with Servers() as servers:
        for run in range(1, runs + 1):
            click.echo(f"Run {run} of {runs}", err=True)
            with Installation(servers) as site, using(site.client):
                times.append(list(measure(site)))
    worst = dict(zip(TARGETS, map(max, zip(*times, strict=True)), strict=True))
    click.echo(f"{'':<44}{f'Worst of {runs}':>12}{'Target':>9}")
    for what, seconds in worst.items():
        click.echo(f"{what:<44}{seconds:>10.2f} s{TARGETS[what]:>7g} s")
    if any(worst[what] > target for what, target in TARGETS.items()):
        raise click.ClickException("A target was missed.")
