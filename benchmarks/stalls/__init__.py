"""Guarantee 8: whatever else goes on within the limits, a small job starts at once."""

import math
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import median

import click
import psutil

from benchmarks.contenders.ours import use_database
from benchmarks.racing import logs_on_failure
from benchmarks.stalls import workload
from benchmarks.stalls.cases import CASES, PATIENCE, Scene
from shunter.limits import MIB
from tests.harness import Installation, Servers, eventually

LONGEST_WAIT, TARGET_WAIT, MOST_GROWTH = 1.0, 0.2, 300


@dataclass
class Figures:
    waits: list[float]
    growth: float  # MiB
    same_lead: bool
    seconds: float

    @property
    def passes(self):
        return max(self.waits) <= LONGEST_WAIT and self.growth < MOST_GROWTH and self.same_lead


@contextmanager
def watching_memory(pid):
    """Yields a list that is filled with the process's resident bytes."""
    process, readings, done = psutil.Process(pid), [], threading.Event()

    def watch():
        while True:
            readings.append(process.memory_info().rss)
            if done.wait(0.05):
                return

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield readings
    finally:
        done.set()
        thread.join()


def measure(site, case, size):
    def waits():
        return [float(line) for line in stamps.read_text().split("\n")[:-1]]

    def epoch():
        return site.sql("SELECT epoch FROM shunter_leader")

    use_database(site.database_url)
    stamps = site.home / "stamps"
    stamps.touch()
    leader = site.dispatcher()
    site.worker(workload.__name__, group=workload.PROBE_GROUP, slots=2, wait=False)
    probe = site.spawn("probe", [sys.executable, "-m", "benchmarks.stalls.probe", str(stamps)])
    leader.wait_for(epoch)
    standby = site.dispatcher()
    scene = Scene(site)
    standby.wait_for(lambda: "Standing by" in standby.log)
    probe.wait_for(lambda: len(waits()) > 3 and max(waits()[-3:]) < TARGET_WAIT)

    warm_up, first_epoch, began = len(waits()), epoch(), time.monotonic()
    with watching_memory(leader.pid) as readings:
        case(scene, size)
        scene.settle()
        probe.kill()
        unfinished = 'SELECT FROM shunter_job WHERE "group" = %s AND finished_at IS NULL'
        eventually(lambda: not site.sql(unfinished, [workload.PROBE_GROUP]), PATIENCE)
    assert "Traceback" not in leader.log or case.logs_errors, leader.log
    growth = (max(readings) - readings[0]) / MIB
    return Figures(waits()[warm_up:], growth, epoch() == first_epoch, time.monotonic() - began)


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(CASES)))
@click.option(
    "--scale",
    "scales",
    multiple=True,
    default=[10.0],
    show_default=True,
    type=click.FloatRange(0, min_open=True),
    help="Times an ordinary size. Give it twice to compare.",
)
def command(names, scales):
    """The waits of a small job, sent five times a second to an idle worker of its own, while each
    of these cases (or all) goes on. A standby is ready to take the lead.
    """
    click.echo(f"{'':<62}{'longest':>9}{'median':>9}{'growth':>9}{'lead':>9}{'took':>7}")
    results = []
    with Servers() as servers:
        for name in names or CASES:
            for scale in scales:
                case = CASES[name]
                size = min(math.ceil(case.ordinary * scale), case.most)
                with Installation(servers) as site, logs_on_failure(site):
                    results.append(found := measure(site, case, size))
                click.echo(
                    f"{name:<14}{case.title.format(size):<48}{max(found.waits):>7.2f} s"
                    f"{median(found.waits):>7.3f} s{found.growth:>5.0f} MiB"
                    f"{'kept' if found.same_lead else 'changed':>9}{found.seconds:>5.0f} s"
                )
    longest = max(max(each.waits) for each in results)
    click.echo(f"Longest wait: {longest:.2f} s. Floor {LONGEST_WAIT:g} s, target {TARGET_WAIT} s.")
    if not all(each.passes for each in results):
        raise click.ClickException(
            f"A start waited over {LONGEST_WAIT:g} s, the lead changed, "
            f"or the dispatcher grew by {MOST_GROWTH} MiB."
        )
