"""Commands for whoever runs the workers."""

import math
import shlex
import time

import click

from shunter import instance
from shunter.cli.site import connect, given, together
from shunter.cli.terminal import json_option, local_time, one_line, print_json, print_table
from shunter.client.records import Record
from shunter.errors import InvalidInput, NotFound, ShunterError
from shunter.parsing.units import format_bytes, format_duration
from shunter.parsing.wording import nearest, quote

target_options = together(
    click.option("--type", metavar="TYPE"), click.option("--group", metavar="GROUP")
)


@click.command()
@target_options
def pause(type: str | None, group: str | None) -> None:
    """Start no more jobs of a type, or on a group's workers."""
    connect().post("pause", {"type": type, "group": group})
    click.echo(one_line(f"Paused {type or group}. Running jobs go on."))


@click.command()
@target_options
def resume(type: str | None, group: str | None) -> None:
    """Undo a pause."""
    connect().post("resume", {"type": type, "group": group})
    click.echo(one_line(f"Resumed {type or group}."))


@click.command()
@click.argument("name", required=False)
@click.option("--weights", type=float, nargs=3, metavar="W1 W2 W3", help="For weighted.")
@json_option
def policy(name: str | None, weights: tuple[float, ...] | None, as_json: bool) -> None:
    """Show or change the policy that orders waiting jobs.

    NAME is smart, fifo, priority, spt, edf, ratio, weighted or custom.
    """
    if weights and not all(0 <= weight < math.inf for weight in weights):
        raise InvalidInput("Each weight is a number, 0 or above.")
    site, change = connect(), given({"policy": name, "weights": weights})
    current = site.post("policy", change, method="PUT") if change else site.get("policy")
    if as_json:
        print_json(current)
    elif current["policy"] == "weighted":
        click.echo(" ".join(["weighted", *(f"{weight:g}" for weight in current["weights"])]))
    else:
        click.echo(current["policy"])
        if weights:
            click.echo("The weights are saved, but only `weighted` uses them.", err=True)


@click.command()
@click.argument("worker", required=False)
@click.option("--release", metavar="VERSION", help="Every worker that runs this release.")
@click.option("--wait", is_flag=True, help="Return once it has exited.")
def drain(worker: str | None, release: str | None, wait: bool) -> None:
    """Let a worker finish its jobs and exit. WORKER is its name or its id."""
    if bool(worker) == bool(release):
        raise InvalidInput("Name one worker, or a release with --release.")
    site = connect()
    draining = {}
    for wanted in _ids_of_release(site.get("workers"), release) if release else [worker]:
        [drained] = site.post("workers/drain", {"worker": wanted})
        draining[drained["id"]] = drained["name"]
        click.echo(one_line(f"Draining {drained['name']}."))
    if not wait:
        return
    while any(each["id"] in draining for each in site.get("workers")):
        time.sleep(0.25)
    for each in site.get("workers", ended=True):
        if each["id"] in draining and each["state"] == "lost":
            raise ShunterError(f"Worker {each['name']} was lost before it had finished draining.")
    click.echo(one_line(f"Stopped {', '.join(draining.values())}."))


@click.command()
@click.option("--all", "ended", is_flag=True, help="Also those that lately stopped or were lost.")
@json_option
def workers(ended: bool, as_json: bool) -> None:
    """List the workers and their load."""
    found = connect().get("workers", ended=ended)
    if as_json:
        print_json(found)
    elif found:
        header = "ID NAME STATE GROUP SLOTS CPUS MEMORY RESERVED OTHER RELEASE SEEN"
        print_table(header.split(), map(_worker_row, found))
    else:
        click.echo("No worker is running. Start one with `shunter worker MODULE`.", err=True)


@click.command()
@click.argument("job_type", metavar="[TYPE]", required=False)
@click.option("--reset", is_flag=True, help="Forget what was learned of TYPE.")
@json_option
def estimates(job_type: str | None, reset: bool, as_json: bool) -> None:
    """Show what each job type has been found to need."""
    site = connect()
    if reset:
        if not job_type:
            raise InvalidInput("Name the type to reset, as in `shunter estimates TYPE --reset`.")
        site.post("estimates/reset", {"type": job_type})
        click.echo(one_line(f"Forgot what was learned of {job_type}."), err=as_json)
        return
    known = {each["type"]: each for each in site.get("estimates")}
    if job_type and job_type not in known:
        raise NotFound(f"There is no job type {quote(job_type)}.{nearest(job_type, known)}")
    found = [known[job_type]] if job_type else list(known.values())
    if as_json:
        print_json(found)
        return
    header = ["TYPE", "RUNS", "TIME", "UPPER", "GROWTH", "ERROR", "MEMORY", "CPUS", "NOTE"]
    print_table(header, map(_estimate_row, found))


@click.command()
@json_option
def env(as_json: bool) -> None:
    """Print this installation's settings, secrets included."""
    instance.require("SHUNTER_URL")
    if as_json:
        print_json(instance.settings())
        return
    for name, value in instance.settings().items():
        click.echo(f"{name}={shlex.quote(value)}")


def _ids_of_release(live: list[Record], release: str) -> list[str]:
    if ids := [each["id"] for each in live if each["release"] == release]:
        return ids
    raise NotFound(f"No live worker runs release {quote(release)}. `shunter workers` lists them.")


def _worker_row(worker: Record) -> list[object]:
    return [
        worker["id"],
        worker["name"],
        worker["state"],
        ",".join(worker["groups"]) + (" (paused)" if worker["paused"] else ""),
        f"{worker['slots_used']}/{worker['slots']}",
        f"{worker['cpus_used']:.1f}/{worker['cpus']:g}",
        f"{format_bytes(worker['memory_used'])}/{format_bytes(worker['memory'])}",
        format_bytes(worker["memory_reserved"]),
        " ".join(f"{name}={count}" for name, count in worker["resources"].items()),
        worker["release"],
        local_time(worker["seen_at"]),
    ]


def _estimate_row(summary: Record) -> list[object]:
    if not summary["samples"]:
        return [summary["type"], 0, *[None] * 6, "nothing learned yet"]
    estimate, error = summary["estimate"], summary["median_error"]
    declared, used = summary["memory_declared"], summary["memory_used"]
    notes = []
    if declared and used and declared > 2 * used:
        notes.append(f"declares {format_bytes(declared)}, uses {format_bytes(used)}")
    if summary["warm_memory"]:
        notes.append(f"keeps {format_bytes(summary['warm_memory'])} warm")
    return [
        summary["type"],
        f"{summary['samples']:,}",
        format_duration(estimate["seconds"]),
        format_duration(estimate["seconds_upper"]),
        summary["time_growth"],
        None if error is None else f"{error:.0%}",
        format_bytes(estimate["memory_upper"]),
        f"{estimate['cpus']:.2f}",
        "; ".join(notes) or None,
    ]
