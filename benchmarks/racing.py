"""Running contenders side by side: on the same servers, in alternating order."""

from contextlib import contextmanager
from statistics import median

import click

from tests.harness import Installation

runs_option = click.option("--runs", default=3, show_default=True, help="Of each contender.")


@contextmanager
def logs_on_failure(site):
    try:
        yield
    except Exception:
        click.echo(site.logs(lines=15), err=True)
        raise


def race(servers, entrants, runs):
    """The median of each entrant's figures.

    An entrant takes an empty installation, and returns a number or a dict of numbers.
    """
    results = {name: [] for name in entrants}
    for run in range(runs):
        for name in list(entrants)[:: -1 if run % 2 else 1]:
            with Installation(servers) as site:
                site.sql("CHECKPOINT")  # so that nobody pays for the writes of the one before
                with logs_on_failure(site):
                    results[name].append(entrants[name](site))
            click.echo(f"  {name}: {_rounded(results[name][-1])}", err=True)
    return {name: _median(figures) for name, figures in results.items()}


def _median(figures):
    if isinstance(figures[0], dict):
        return {key: median(each[key] for each in figures) for key in figures[0]}
    return median(figures)


def _rounded(figure):
    if isinstance(figure, dict):
        return ", ".join(f"{key} {_rounded(value)}" for key, value in figure.items())
    return f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"


def show(title, medians, ratio_to="Shunter"):
    """Print each figure, and Shunter's as a multiple of it."""
    click.echo(title)
    ours = medians[ratio_to]
    for name, figure in medians.items():
        line = f"  {name:<38}{_rounded(figure)}"
        if name != ratio_to:
            keys = figure if isinstance(figure, dict) else None
            ratio = {key: ours[key] / figure[key] for key in keys} if keys else ours / figure
            line += f"   (Shunter over this: {_rounded(ratio)})"
        click.echo(line)


def compare(title, medians):
    """Print two entrants' figures side by side, with the first as a multiple of the second."""
    (name, figures), (other_name, others) = medians.items()
    width = max(map(len, [title, *figures])) + 2
    click.echo(f"{title:<{width + 2}}{name:>12}{other_name:>12}{'ratio':>8}")
    for key, figure in figures.items():
        ratio = f"{figure / others[key]:.2f}" if others[key] else "-"
        click.echo(f"  {key:<{width}}{_rounded(figure):>12}{_rounded(others[key]):>12}{ratio:>8}")
