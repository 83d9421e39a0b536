"""The fault run: mixed jobs on a cluster that keeps being broken, judged by the jobs' own marks.

A seed fixes the jobs and the order and length of the faults. What each one hits depends on timing.
"""

import time
from collections import Counter
from pathlib import Path

import click

_BREACHES_SHOWN = 8


@click.command("chaos")
@click.option("--seed", default=1, show_default=True)
@click.option("--jobs", default=20_000, show_default=True, type=click.IntRange(1))
@click.option("--faults", default=100, show_default=True, type=click.IntRange(1))
@click.option(
    "--lost-after",
    default=4.0,
    show_default=True,
    type=click.FloatRange(1, 60),
    help="SHUNTER_LOST_AFTER, by which recovery and the faults are both scaled.",
)
@click.option(
    "--recovery/--no-recovery",
    default=True,
    help="Without it no worker is ever given up for lost, and the run must fail.",
)
@click.option(
    "--rabbitmq-cluster",
    is_flag=True,
    help="Three nodes behind a load balancer, which are restarted in turn. It is slower.",
)
@click.option(
    "--postgres-failover",
    is_flag=True,
    help="A synchronous standby, which is promoted in place of each restart. It is slower.",
)
@click.option(
    "--keep-logs",
    type=click.Path(file_okay=False, path_type=Path),
    help="Copy the marks and each process's log to this folder.",
)
def command(seed: int, faults: int, lost_after: float, **settings) -> None:
    """Break every part while mixed jobs run, and check that nothing is lost or repeated."""
    # Not at the top, since workers import this package for its jobs.
    from benchmarks.chaos.faults import plan
    from benchmarks.chaos.trial import Trial

    def tell(news: str) -> None:
        click.echo(f"{time.strftime('%H:%M:%S')} {news}", err=True)

    began = time.monotonic()
    found = Trial(
        seed,
        faults=plan(faults, seed),
        lost_after=lost_after,
        patience=max(40, 10 * lost_after),
        tell=tell,
        **settings,
    ).run()
    click.echo(f"\nSeed {seed}, in {time.monotonic() - began:.0f} s")
    click.echo(f"Jobs      {_tally(found.states)}")
    click.echo(f"          {found.packed:,} packed, {found.ended_amid_faults:,} ended amid faults")
    click.echo(f"Attempts  {_tally(found.outcomes)}")
    click.echo(f"Faults    {_tally(found.faults)}\n")
    for requirement, breaches in found.breaches.items():
        click.echo(f"{f'FAILED ({len(breaches):,})' if breaches else 'ok':<14}{requirement}")
        for breach in breaches[:_BREACHES_SHOWN]:
            click.echo(f"{'':<16}{breach}")
    if not found.passed:
        raise click.ClickException("The run broke a requirement.")
    if found.faults.total() < faults:
        raise click.ClickException("Some faults found no running job to hit.")


def _tally(counts: Counter[str]) -> str:
    parts = ", ".join(f"{count:,} {name}" for name, count in counts.most_common())
    return f"{counts.total():,}: {parts}"
