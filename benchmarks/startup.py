import os
import subprocess
import sysconfig
import time
from pathlib import Path
from statistics import median

import click

from benchmarks import usage
from benchmarks.contenders import shunter_types
from benchmarks.racing import show
from shunter.client.backend import using
from tests.harness import Installation, Servers

SETTLING_SECONDS = 5


def whole_processes(site, commands, runs):
    scripts = Path(sysconfig.get_path("scripts"))
    env = site.env | {"SHUNTER_TOKEN": site.token}
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed program is compiled once
    times = {name: [] for name in commands}
    for _ in range(runs + 1):
        for name, (program, *words) in commands.items():
            began = time.perf_counter()
            subprocess.run([scripts / program, *words], env=env, capture_output=True, check=True)
            times[name].append(1000 * (time.perf_counter() - began))
    return {name: median(each[1:]) for name, each in times.items()}


def idle_shares(parts, seconds):
    time.sleep(SETTLING_SECONDS)
    before = {name: usage.cpu_seconds(part) for name, part in parts.items()}
    time.sleep(seconds)
    assert all(part.running for part in parts.values())
    return {
        name: (usage.cpu_seconds(part) - before[name]) / seconds for name, part in parts.items()
    }


@click.command()
@click.option("--runs", default=15, show_default=True, help="Of each command.")
@click.option("--idle", default=60, show_default=True, help="Seconds to watch it do nothing.")
def command(runs, idle):
    """`shunter show` against `celery --version`, and the CPU of an idle installation."""
    with Servers() as servers, Installation(servers) as site:
        parts = {"dispatcher": site.dispatcher(), "web": site.web(), "flower": site.flower()}
        parts["worker"] = site.worker(shunter_types.__name__, slots=os.cpu_count())
        with using(site.client):
            job = shunter_types.nothing.submit(number=1)
            job.result(60)
        commands = {
            "shunter show": ["shunter", "show", str(job.id)],
            "celery --version": ["celery", "--version"],
        }
        times = whole_processes(site, commands, runs)
        show("Milliseconds, whole process", times, ratio_to="shunter show")
        shares = idle_shares(parts, idle)
        click.echo("Idle: share of one core, and resident memory")
        for name, part in parts.items():
            click.echo(f"  {name:<12}{shares[name]:>7.2%}{usage.mebibytes(part):>7.0f} MiB")
        click.echo(f"  {'together':<12}{sum(shares.values()):>7.2%}")
