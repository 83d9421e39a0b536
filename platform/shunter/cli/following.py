"""Commands that look at jobs."""

import json
from datetime import UTC, datetime
from typing import Any

import click

from shunter.cli.site import as_filter, connect, filter_options, job_argument
from shunter.cli.terminal import (
    json_option,
    local_time,
    one_line,
    print_fields,
    print_json,
    print_table,
)
from shunter.client.records import Record
from shunter.parsing.units import format_bytes, format_duration
from shunter.parsing.wording import counts_in_words, harmless, shorten
from shunter.protocol.states import State


@click.command()
@job_argument
@click.option("--tree", is_flag=True, help="Count it and its descendants by state instead.")
@json_option
def show(job_id: int, tree: bool, as_json: bool) -> None:
    """Print all about one job."""
    if tree:
        record = connect().tree(job_id)
        print_json(record) if as_json else click.echo(counts_in_words(record["counts"]))
        return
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
    """Say why a job waits and when it should run, or where its time went."""
    site = connect()
    if as_json:
        print_json(site.get(f"jobs/{job_id}/why"))
        return
    job = site.job(job_id)
    reason = job["reason"] or job["error"]
    click.echo(one_line(f"Job {job_id} is {job['state']}{f': {reason}' if reason else '.'}"))
    print_fields(_time_spent(job) | _forecast(job))
    if job["weight"]:
        click.echo("\nHow its weight came about:")
        print_fields({one_line(step["name"]): step["value"] for step in job["weight"]})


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
    query = as_filter(filters)
    query["ids"] = ",".join(query.get("ids", ()))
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
        "deadline": local_time(job["deadline"]),
        "expected start": local_time(job["expected_start"]),
        "expected finish": local_time(job["expected_finish"]),
        "warning": _lateness(job),
    }


def _time_spent(job: Record) -> dict[str, object]:
    """From its submission to its end, or to now."""
    attempts, running = job["attempts"], job["running"]
    ran = sum(attempt["seconds"] for attempt in attempts)
    if attempts and attempts[0]["number"] > 1:
        return {"ran": f"{format_duration(ran)} in the {len(attempts)} attempts below"}
    ran += _seconds(running["started_at"], None) if running else 0
    waited = max(_seconds(job["created_at"], job["finished_at"]) - ran, 0)
    outcomes = f" ({', '.join(each['outcome'] for each in attempts)})" if attempts else ""
    return {
        "waited": format_duration(waited),
        "ran": format_duration(ran) + outcomes if attempts or running else None,
    }


def _lateness(job: Record) -> str | None:
    late = job["deadline"] and _seconds(job["deadline"], job["finished_at"])
    if late and job["state"] != State.CANCELLED:
        return f"{format_duration(late)} past its deadline"
    return "likely to miss its deadline" if job["at_risk"] else None


def _seconds(start: str, end: str | None) -> float:
    until = datetime.fromisoformat(end) if end else datetime.now(UTC)
    return max((until - datetime.fromisoformat(start)).total_seconds(), 0)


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
        took = _seconds(job["running"]["started_at"], None)
    return [
        job["id"],
        job["state"],
        job["type"],
        "urgent" if job["urgent"] else job["priority"],
        local_time(job["created_at"]),
        None if took is None else format_duration(took),
        "; ".join(filter(None, [shorten(job["error"] or job["reason"], 80), _lateness(job)])),
    ]


def _compact(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 2_000 else f"{text[:2_000]}… (--json prints all of it)"
