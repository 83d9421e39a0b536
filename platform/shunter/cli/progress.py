"""Waiting for many jobs, and saying on standard error how far they are."""

import shutil
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime

import click

from shunter.cli.terminal import local_time
from shunter.client.api import LONGEST_POLL
from shunter.client.http import HttpBackend
from shunter.client.records import Record
from shunter.errors import Unavailable
from shunter.parsing.units import format_duration
from shunter.parsing.wording import counts_in_words
from shunter.protocol.states import FINAL

_ERASE = "\r\x1b[K"


def wait_with_progress(site: HttpBackend, path: str, seconds: float) -> Record:
    """`path` is a batch's or a tree's. A terminal gets one line, and a log ever fewer new ones."""
    deadline, pause, told = time.monotonic() + seconds, 1.0, ""
    in_place = sys.stderr.isatty()
    try:
        while True:
            record: Record = site.poll(f"{path}/wait", deadline - time.monotonic(), hold=pause)
            if record["finished"] or time.monotonic() >= deadline:
                return record
            line = _line(record, _expected_finish(site, path))
            if in_place:
                width = shutil.get_terminal_size().columns - 1
                click.echo(_ERASE + line[:width], err=True, nl=False)
            elif line != told:
                click.echo(line, err=True)
            told, pause = line, min(1.5 * pause, 3 if in_place else LONGEST_POLL)
    finally:
        if in_place and told:
            click.echo(_ERASE, err=True, nl=False)


def _expected_finish(site: HttpBackend, path: str) -> str | None:
    with suppress(Unavailable):  # The wait sits that out.
        if path.startswith("batches/"):  # A tree may yet grow.
            return site.get(f"{path}/forecast")["expected_finish"]  # type: ignore[no-any-return]
    return None


def _line(record: Record, finish: str | None) -> str:
    ended = sum(record["counts"][state] for state in FINAL)
    line = f"{ended:,} of {record['total']:,} ended"
    if finish:
        left = (datetime.fromisoformat(finish) - datetime.now(UTC)).total_seconds()
        line += f", expected to finish in {format_duration(max(left, 1))} at {local_time(finish)}"
    return f"{line}: {counts_in_words(record['counts'])}"
