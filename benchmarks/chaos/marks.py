"""What jobs say of themselves, one line at a time, in one file for the whole run."""

import os
import time
from pathlib import Path

import msgspec

from shunter import current
from shunter.protocol.wire import Work

FILE_VARIABLE = "CHAOS_MARKS"
WORKER_VARIABLE = "CHAOS_WORKER"


class Mark(msgspec.Struct, array_like=True, frozen=True):
    word: str  # start, end, daemon, or one of those in `saving`
    name: str
    job: int
    attempt: int
    worker: str
    pid: int
    at: float
    note: str = ""


def write(word: str, name: str, note: str = "", work: Work | None = None) -> None:
    """`work` names one job of a chunk."""
    job, attempt = (work.job, work.attempt) if work else (current.id or 0, current.attempt)
    worker, pid = os.environ[WORKER_VARIABLE], os.getpid()
    mark = Mark(word, name, job, attempt, worker, pid, time.time(), note)
    # A kill can cut a write at a page's edge, so each mark begins a line as well as ending one.
    with Path(os.environ[FILE_VARIABLE]).open("ab", buffering=0) as file:
        file.write(b"\n%b\n" % msgspec.json.encode(mark))


def read(file: Path, start: int = 0) -> list[Mark]:
    """The whole marks from byte `start` on."""
    with file.open("rb") as lines:
        lines.seek(start)
        whole = (line for line in lines if line.startswith(b"[") and line.endswith(b"]\n"))
        return [msgspec.json.decode(line, type=Mark) for line in whole]
