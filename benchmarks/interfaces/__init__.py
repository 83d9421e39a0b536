"""Each feature through each interface, at a small size and at 10 and 100 times that."""

import os
import time
from contextlib import closing

import click

from benchmarks.contenders.ours import use_database
from benchmarks.interfaces.bench import Bench
from benchmarks.interfaces.cases import CASES
from benchmarks.racing import logs_on_failure
from tests.harness import Installation, Servers

FACTORS = (1, 10, 100)


def timed(case, bench, count):
    """A case prepares, yields, does what is timed, yields again and checks."""
    with closing(case(bench, count)) as steps:
        next(steps)
        began = time.perf_counter()
        seconds = next(steps) or time.perf_counter() - began
        next(steps, None)
    return seconds


def row(name, counts, times):
    each = [1e6 * seconds / count for count, seconds in zip(counts, times, strict=True)]
    cells = "".join(f"{cost:>11,.0f}" for cost in each)
    return f"{name:<26}{counts[-1]:>8,}{times[-1]:>8.2f}{cells}{each[-1] / each[-2]:>8.2f}"


@click.command()
@click.option("--only", multiple=True, metavar="NAME", help="Cases whose name holds this.")
@click.option("--scale", default=1.0, show_default=True, help="Multiply every size.")
def command(only, scale):
    """Microseconds an item for each feature and interface. Growth above 1 is worse than linear."""
    chosen = {name: CASES[name] for name in CASES if not only or any(w in name for w in only)}
    if not chosen:
        raise click.UsageError(f"No such case. There are: {', '.join(CASES)}.")
    headings = "".join(f"{f'µs at {factor}x':>11}" for factor in FACTORS)
    click.echo(f"{'':<26}{'largest':>8}{'its s':>8}{headings}{'growth':>8}")
    growths = {}
    with Servers() as servers, Installation(servers) as site, logs_on_failure(site):
        use_database(site.database_url)
        bench = Bench(site, slots=os.cpu_count())
        for name, (small, case) in chosen.items():
            counts = [max(1, round(small * scale * factor)) for factor in FACTORS]
            timed(case, bench, counts[0])  # to warm up
            times = [timed(case, bench, count) for count in counts]
            growths[name] = times[-1] / counts[-1] / (times[-2] / counts[-2])
            click.echo(row(name, counts, times))
    worst = sorted(growths, key=growths.get, reverse=True)[:3]
    click.echo("Most growth: " + ", ".join(f"{name} {growths[name]:.2f}" for name in worst))
