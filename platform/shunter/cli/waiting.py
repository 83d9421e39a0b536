"""Waiting for a job, a tree or a batch."""

import math
import time

import click

from shunter.cli import FAILED
from shunter.cli.progress import wait_with_progress
from shunter.cli.site import connect
from shunter.cli.terminal import json_option, one_line, print_json
from shunter.client.api import LONGEST_POLL
from shunter.client.backend import parse_id
from shunter.client.http import HttpBackend
from shunter.client.records import Record, failure
from shunter.errors import InvalidInput
from shunter.parsing.wording import counts_in_words
from shunter.protocol.states import FINAL, State


@click.command()
@click.argument("job_id", metavar="[ID]", required=False)
@click.option("--batch", metavar="ID", help="Wait for a whole batch.")
@click.option("--tree", is_flag=True, help="Wait for the job's descendants too.")
@click.option("--timeout", metavar="DURATION", help="Give up after this long, as 10m.")
@json_option
def wait(
    job_id: str | None, batch: str | None, tree: bool, timeout: str | None, as_json: bool
) -> None:
    """Wait until a job ends. The exit status is 0 only if it succeeded."""
    from shunter.parsing.values import parse_duration

    if (job_id is None) == (batch is None) or (tree and batch):
        raise InvalidInput("Name one job, or a batch with --batch.")
    seconds = math.inf if timeout is None else parse_duration(timeout)
    if batch is None and not tree:
        record = wait_aloud(connect(), parse_id("job", job_id), seconds)
        ended, succeeded = record["state"] in FINAL, record["state"] == State.SUCCEEDED
        summary = record["state"]
    else:
        if tree:
            path = f"jobs/{parse_id('job', job_id)}/tree"
        else:
            path = f"batches/{parse_id('batch', batch)}"
        record = wait_with_progress(connect(), path, seconds)
        counts = {state: count for state, count in record["counts"].items() if count}
        ended, succeeded = record["finished"], counts.keys() <= {State.SUCCEEDED}
        summary = counts_in_words(counts | {"skipped": record.get("skipped", 0)})
    if as_json:
        print_json(record)
    else:
        click.echo(summary)
    if not ended:
        raise TimeoutError(f"Not finished after {timeout}.")
    if not succeeded:
        raise SystemExit(FAILED) if batch or tree else failure(record)


def wait_aloud(site: HttpBackend, job_id: int, seconds: float = math.inf) -> Record:
    """The job once it has ended or the time is up. Meanwhile, say what holds it up."""
    deadline, pause, told = time.monotonic() + seconds, 2, ""
    while True:
        job: Record = site.poll(f"jobs/{job_id}/wait", deadline - time.monotonic(), hold=pause)
        if job["state"] in FINAL or time.monotonic() >= deadline:
            return job
        if job["reason"] != told:
            told = job["reason"]
            click.echo(one_line(f"Job {job_id} is {job['state']}: {told}"), err=True)
        pause = min(2 * pause, LONGEST_POLL)
