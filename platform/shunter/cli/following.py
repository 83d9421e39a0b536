"""Commands that look at jobs."""

import json
import time
from datetime import datetime
from typing import Any

import click

from shunter.backend import Record, failure, parse_id
from shunter.cli import FAILED
from shunter.cli.site import connect, filter_options, given, job_argument
from shunter.cli.terminal import (
    harmless,
    json_option,
    local_time,
    one_line,
    print_fields,
    print_json,
    print_table,
)
from shunter.errors import InvalidInput
from shunter.states import FINAL, State
from shunter.units import format_bytes, format_duration
from shunter.wording import shorten


@click.command()
@job_argument
@json_option
def show(job_id: int, as_json: bool) -> None:
    """Print all about one job."""
    job = connect().job(job_id)
    if as_json:
        print_json(job)
        return
    print_fields(_fields(job))
    if job["attempts"]:
        click.echo()
        header = ["ATTEMPT", "OUTCOME", "WORKER", "STARTED", "TOOK", "MEMORY", "ERROR"]
        print_table(header, map(_attempt_row, job["attempts"]))
    if job["traceback"]:
        click.echo(f"\n{harmless(job['traceback']).rstrip()}")


@click.command()
@job_argument
@json_option
def why(job_id: int, as_json: bool) -> None:
    """Say why a job waits, and when it should run."""
    answer = connect().get(f"jobs/{job_id}/why")
    if as_json:
        print_json(answer)
        return
    reason = f": {answer['reason']}" if answer["reason"] else "."
    click.echo(one_line(f"Job {job_id} is {answer['state']}{reason}"))
    print_fields(_forecast(answer))
    if answer["weight"]:
        click.echo("\nHow its weight came about:")
        print_fields({one_line(step["name"]): step["value"] for step in answer["weight"]})


@click.command()
@click.argument("job_id", metavar="[ID]", required=False)
@click.option("--batch", metavar="ID", help="Wait for a whole batch.")
@click.option("--timeout", metavar="DURATION", help="Give up after this long, as 10m.")
@json_option
def wait(job_id: str | None, batch: str | None, timeout: str | None, as_json: bool) -> None:
    """Wait until a job ends. The exit status is 0 only if it succeeded."""
    from shunter.values import parse_duration

    if (job_id is None) == (batch is None):
        raise InvalidInput("Name one job, or a batch with --batch.")
    seconds = None if timeout is None else parse_duration(timeout)
    if batch is None:
        record = connect().wait(parse_id("job", job_id), seconds)
        ended, succeeded = record["state"] in FINAL, record["state"] == State.SUCCEEDED
        summary = record["state"]
    else:
        record = connect().wait_batch(parse_id("batch", batch), seconds)
        counts = {state: count for state, count in record["counts"].items() if count}
        ended, succeeded = record["finished"], counts.keys() <= {State.SUCCEEDED}
        summary = ", ".join(f"{count:,} {state}" for state, count in counts.items()) or "no jobs"
    if as_json:
        print_json(record)
    else:
        click.echo(summary)
    if not ended:
        raise TimeoutError(f"Not finished after {timeout}.")
    if not succeeded:
        raise SystemExit(FAILED) if batch else failure(record)


@click.command()
@job_argument
@click.option("-f", "--follow", is_flag=True, help="Go on until the job ends.")
@json_option
def logs(job_id: int, follow: bool, as_json: bool) -> None:
    """Print what a job printed and logged. With --json, one object for each piece and line."""
    site = connect()
    path, cursor, attempt = f"jobs/{job_id}/logs", "", 1
    while True:
        page = site.poll(path, cursor=cursor) if follow else site.get(path, cursor=cursor)
        for piece in page["items"]:
            if as_json:
                click.echo(json.dumps(piece))
                continue
            if piece["attempt"] != attempt:
                attempt = piece["attempt"]
                click.echo(f"--- attempt {attempt} ---", err=True)
            click.echo(harmless(piece["text"]), nl=False)
        if page["finished"] or not (follow or page["items"]):
            return
        cursor = page["next"]


@click.command("list")
@filter_options
@click.option(
    "--limit", type=click.IntRange(0), default=100, show_default=True, help="0 lists them all."
)
@json_option
def list_jobs(limit: int, as_json: bool, **filters: Any) -> None:
    """List jobs, newest first."""
    query = {**given(filters), "ids": ",".join(filters["ids"])}
    site = connect()
    jobs: list[Record] = []
    page: Record = {"next": "", "partial": False}
    while page["next"] is not None and not (limit and (page["partial"] or len(jobs) == limit)):
        wanted = min(limit - len(jobs), 1_000) if limit else 1_000
        page = site.get("jobs", **query, limit=wanted, cursor=page["next"])
        jobs += page["items"]
    if as_json:
        print_json(jobs)
    elif jobs:
        header = ["ID", "STATE", "TYPE", "PRIORITY", "SUBMITTED", "TOOK", "NOTE"]
        print_table(header, map(_job_row, jobs))
    else:
        click.echo("No jobs match.", err=True)
    if page["partial"]:
        click.echo(
            f"Jobs before {page['next']} were not searched. --limit 0 searches them all.", err=True
        )
    elif page["next"]:
        click.echo(f"These are the newest {limit:,}. Raise --limit for more.", err=True)


def _fields(job: Record) -> dict[str, object]:
    running = job["running"] or {}
    fraction = running.get("progress")
    progress = f"{'' if fraction is None else f'{fraction:.0%}'} {running.get('note', '')}"
    return {
        "job": job["id"],
        "type": job["type"],
        "state": job["state"],
        "reason": job["reason"],
        "arguments": _compact(job["args"]),
        "priority": f"{job['priority']}, urgent" if job["urgent"] else job["priority"],
        "group": job["group"],
        "batch": job["batch"],
        "owner": job["owner"],
        "options": _compact(job["options"]) if job["options"] else None,
        "submitted": local_time(job["created_at"]),
        "not before": local_time(job["start_at"]),
        "deadline": local_time(job["deadline"]),
        **_forecast(job),
        "started": local_time(job["started_at"]),
        "worker": running.get("worker"),
        "progress": progress.strip(),
        "finished": local_time(job["finished_at"]),
        "kept until": local_time(job["kept_until"]),
        "result": _compact(job["result"]) if job["state"] == State.SUCCEEDED else None,
        "error": job["error"],
    }


def _forecast(job: Record) -> dict[str, object]:
    return {
        "expected start": local_time(job["expected_start"]),
        "expected finish": local_time(job["expected_finish"]),
        "warning": "likely to miss its deadline" if job["at_risk"] else None,
    }


def _attempt_row(attempt: Record) -> list[object]:
    return [
        attempt["number"],
        attempt["outcome"],
        attempt["worker"],
        local_time(attempt["started_at"]),
        format_duration(attempt["seconds"]),
        format_bytes(attempt["peak_memory"]) if attempt["peak_memory"] else None,
        shorten(attempt["error"] or ""),
    ]


def _job_row(job: Record) -> list[object]:
    took = job["attempts"][-1]["seconds"] if job["attempts"] else None
    if job["running"]:
        began = datetime.fromisoformat(job["running"]["started_at"]).timestamp()
        took = max(time.time() - began, 0)
    return [
        job["id"],
        job["state"],
        job["type"],
        "urgent" if job["urgent"] else job["priority"],
        local_time(job["created_at"]),
        None if took is None else format_duration(took),
        shorten(job["error"] or job["reason"]),
    ]


def _compact(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 2_000 else f"{text[:2_000]}… (--json prints all of it)"
