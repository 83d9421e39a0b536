"""`shunter simulate`: replay a trace or the installation's history under several policies."""

import csv
import io
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import click
import msgspec
from rich.console import Console
from rich.progress import Progress

from shunter.cli.terminal import json_option, one_line, print_json, print_table
from shunter.errors import InvalidInput
from shunter.parsing.values import parse_when
from shunter_scheduler.model import WorkerSpec
from shunter_scheduler.policies import POLICIES, Policy
from shunter_scheduler.simulation import ESTIMATES, Outcome, TraceJob, read_trace, replay
from shunter_scheduler.simulation.chart import draw
from shunter_scheduler.simulation.fleets import EXAMPLE, MOST_CPUS, machine, parse_workers

COMPARED = ("fifo", "priority", "smart")
_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.argument("trace", type=_FILE, required=False)
@click.option("--since", metavar="T", help="With no TRACE: replay history from T, such as 7d.")
@click.option("--until", metavar="T", help="The end of that history. Default: now.")
@click.option(
    "--policy",
    "names",
    type=click.Choice(POLICIES, case_sensitive=False),
    multiple=True,
    help=f"Repeat it to compare. Default: {', '.join(COMPARED)}; to write a schedule, smart.",
)
@click.option(
    "--weights", type=float, nargs=3, default=(1, 1, 1), metavar="W1 W2 W3", help="For weighted."
)
@click.option(
    "--cpus", type=click.IntRange(1, MOST_CPUS), metavar="N", help="Run on one worker of N CPUs."
)
@click.option(
    "--slots",
    type=click.IntRange(1, MOST_CPUS),
    metavar="M",
    help="Give that worker M slots. With more slots than CPUs, jobs can yield. Default: N.",
)
@click.option("--worker", "added", multiple=True, help=f"Add workers, as {EXAMPLE}.")
@click.option(
    "--estimates",
    type=click.Choice(ESTIMATES, case_sensitive=False),
    default="learned",
    show_default=True,
    help="What the scheduler knows of each job's time.",
)
@click.option("--output", type=_FILE, help="Write one policy's schedule to this CSV file.")
@click.option("--intervals", type=_FILE, help="Write the CPU that each job got to this CSV file.")
@click.option("--chart", type=_FILE, help="Draw the waiting jobs over time in this SVG file.")
@json_option
def simulate(
    trace: Path | None,
    since: str | None,
    until: str | None,
    names: tuple[str, ...],
    weights: tuple[float, float, float],
    cpus: int | None,
    slots: int | None,
    added: tuple[str, ...],
    estimates: str,
    output: Path | None,
    intervals: Path | None,
    chart: Path | None,
    as_json: bool,
) -> None:
    """Replay a trace, or your own history, under other policies or on another fleet.

    TRACE is CSV with the columns id, submit and runtime, or a log in the Standard Workload Format.
    """
    chosen = dict.fromkeys(names or (("smart",) if output or intervals else COMPARED))
    policies = [Policy(name, *weights) for name in chosen]
    if (output or intervals) and len(policies) > 1:
        option = "--output" if output else "--intervals"
        raise click.UsageError(f"{option} holds one schedule. Give one --policy.")
    if slots and not cpus:
        raise click.UsageError("--slots goes with --cpus. For --worker, write slots=M in it.")
    written = [path for path in (output, intervals, chart) if path]
    if len({path.resolve() for path in written}) < len(written):
        raise click.UsageError("Give --output, --intervals and --chart a file each.")
    for path in written:
        if not path.parent.is_dir():
            raise InvalidInput(f"{path} cannot be written: there is no folder {path.parent}.")
        if trace and path.resolve() == trace.resolve():
            raise InvalidInput(f"{path} is the trace itself. Write to another file.")
    extra = [w for n, text in enumerate(added, 1) for w in parse_workers(text, f"added{n}")]

    if trace and not (since or until):
        jobs, fleet = read_trace(trace), list[WorkerSpec]()
    elif since and not trace:
        jobs, fleet = _history(since, until)
    else:
        raise click.UsageError("Give either a TRACE, or --since to replay your own history.")
    fleet = [*([machine(cpus, slots)] if cpus else fleet), *extra]
    if not fleet:
        raise click.UsageError("Say what the jobs run on, with --cpus or --worker.")

    outcomes = _replay_all(jobs, fleet, policies, estimates)
    if output:
        _write(output, _schedule(outcomes[policies[0].name]))
    if intervals:
        _write(intervals, _intervals(outcomes[policies[0].name]))
    if chart:
        _write(chart, draw(outcomes))
    _show(outcomes, as_json)


def _history(since: str, until: str | None) -> tuple[list[TraceJob], list[WorkerSpec]]:
    from shunter_site.startup import setup_installation

    start, end = _moment(since), _moment(until or "0")
    setup_installation()
    from shunter_jobs.queries.access import localize
    from shunter_jobs.queries.history import load

    jobs, fleet = load(localize(start, None), localize(end, None))
    if not jobs:
        raise InvalidInput("No job ran in that period. Give an earlier --since.")
    return jobs, fleet


def _moment(text: str) -> datetime:
    when = parse_when(text)
    if isinstance(when, datetime):
        return when
    return datetime.now(UTC) - timedelta(seconds=when)


def _replay_all(
    jobs: list[TraceJob], fleet: list[WorkerSpec], policies: list[Policy], estimates: str
) -> dict[str, Outcome]:
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bars:
        tasks = [bars.add_task(policy.name, total=len(jobs)) for policy in policies]

        def advance(number: int, ended: int) -> None:
            bars.update(tasks[number], completed=ended)

        return {
            policy.name: replay(jobs, fleet, policy, estimates, partial(advance, number))
            for number, policy in enumerate(policies)
        }


def _schedule(outcome: Outcome) -> str:
    text = io.StringIO()
    rows = csv.writer(text, lineterminator="\n")
    rows.writerow(("id", "start", "end", "worker"))
    for placed in sorted(outcome.placed, key=lambda placed: placed.start):
        times = map(_decimal, (placed.start, placed.end))
        rows.writerow((_inert(placed.job.id), *times, _inert(placed.worker)))
    return text.getvalue()


def _intervals(outcome: Outcome) -> str:
    text = io.StringIO()
    rows = csv.writer(text, lineterminator="\n")
    rows.writerow(("id", "start", "end", "cpus"))
    for placed in sorted(outcome.placed, key=lambda placed: placed.start):
        name = _inert(placed.job.id)
        for start, end, cpus in placed.intervals():
            rows.writerow((name, _decimal(start), _decimal(end), f"{cpus:.9g}"))
    return text.getvalue()


def _decimal(time: float) -> str:
    return f"{time:.6f}".rstrip("0").rstrip(".")


def _inert(cell: str) -> str:
    """So that a spreadsheet does not take it for a formula."""
    return f"'{cell}" if cell.startswith(tuple("=+-@")) and not cell[1:].isdigit() else cell


def _write(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InvalidInput(f"{path} cannot be written: {error.strerror}.") from None


def _show(outcomes: dict[str, Outcome], as_json: bool) -> None:
    if as_json:
        print_json(
            [
                {"policy": name, **msgspec.to_builtins(o.measures), "never_ran": len(o.never_ran)}
                for name, o in outcomes.items()
            ]
        )
    else:
        columns = [outcome.measures.readable() for outcome in outcomes.values()]
        rows = [(label, *(column[label] for column in columns)) for label in columns[0]]
        print_table(("Measure", *outcomes), rows)
    if left := max((outcome.never_ran for outcome in outcomes.values()), key=len):
        click.echo(
            f"Left out: {len(left):,} of the jobs, such as {one_line(left[0].id)}. No worker has "
            "their group, type, CPUs, memory or GPUs. Add one with --worker.",
            err=True,
        )
