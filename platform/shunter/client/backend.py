"""Where submissions and questions about jobs go."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path
from typing import IO, Protocol, TypeVar

from shunter import instance
from shunter.client.records import Record
from shunter.errors import NotFound, ShunterError
from shunter.parsing.wording import quote
from shunter.protocol.references import Reference
from shunter.protocol.spec import Submission

T = TypeVar("T")

# A job process puts its pid in this variable, and all that it starts inherits it.
JOB_PROCESS = "SHUNTER_JOB_PROCESS"
SUBMITTED_BY_HELPER = (
    "A process that a job started cannot submit jobs, since they would outlive its failure. "
    "Return the arguments to the job, and submit them there."
)


class FileStore(Protocol):
    def store_file(self, path: Path, name: str) -> Reference: ...

    def fetch_file(self, reference: Reference, sink: IO[bytes]) -> None:
        """Write a stored file's bytes to an empty, seekable file."""


class Backend(FileStore, Protocol):
    """Each method raises `NotFound` for an id that it does not know."""

    async def off_loop(self, function: Callable[[], T], *, ahead: bool = False) -> T:
        """Call a function that uses this backend. With `ahead`, it queues behind no other."""

    def submit(self, submission: Submission) -> int:
        """Store the one job, and return its id."""

    def submit_batch(self, submission: Submission) -> int:
        """Store all the jobs or none, and return the batch's id."""

    def job(self, job_id: int) -> Record: ...

    def wait(self, job_id: int, timeout: float | None) -> Record:
        """The job once it has ended, or as it is after `timeout` seconds."""

    def outcomes(self, job_ids: Sequence[int]) -> dict[int, Record | None]:
        """Those that have ended, the earliest first, as `results` gives them. None if unknown.

        It takes `limits.IDS_AT_ONCE` ids, and may leave large results for the next call.
        """

    def log(self, job_id: int) -> Iterator[Record]:
        """The `attempt` and `text` of each piece so far."""

    def children(self, job_id: int) -> list[int]: ...

    def cancel(self, job_id: int) -> bool:
        """Whether the job was still there to be cancelled."""

    def send_event(self, job_id: int, name: str, value: object) -> None:
        """Store an event for a durable job. `value` is JSON values."""

    def batch(self, batch_id: int) -> Record: ...

    def wait_batch(self, batch_id: int, timeout: float | None) -> Record: ...

    def results(self, batch_id: int) -> Iterator[Record]:
        """Each job's id, state, result, error and traceback, in the order of submission."""

    def stand_ins(self, batch_id: int) -> dict[int, int]:
        """For each row that the batch left out, the job that held its key."""

    def cancel_batch(self, batch_id: int) -> int:
        """How many jobs were cancelled."""

    def retry_batch(self, batch_id: int) -> int:
        """How many failed jobs were queued again."""

    # The same for a job with all its descendants.

    def tree(self, job_id: int) -> Record: ...

    def wait_tree(self, job_id: int, timeout: float | None) -> Record: ...

    def tree_results(self, job_id: int) -> Iterator[Record]: ...

    def cancel_tree(self, job_id: int) -> int: ...

    def retry_tree(self, job_id: int) -> int: ...


_registered: Backend | None = None
_everywhere: list[Backend] = []
_override: ContextVar[Backend | None] = ContextVar("shunter_backend", default=None)


def parse_id(kind: str, value: object) -> int:
    """Ids are whole numbers, so nothing else can be found."""
    text = quote(value) if isinstance(value, int) else value
    if isinstance(text, str) and text.isascii() and text.isdigit() and len(text) < 19:
        return int(text)
    raise NotFound(f"There is no {kind} {quote(value)}. Ids are whole numbers.")


def register(backend: Backend) -> None:
    """Use this backend in place of HTTP, throughout the process."""
    global _registered
    _registered = backend


@contextmanager
def using(backend: Backend) -> Iterator[None]:
    """Use this backend within the block, in this thread or task."""
    token = _override.set(backend)
    try:
        yield
    finally:
        _override.reset(token)


@contextmanager
def using_everywhere(backend: Backend) -> Iterator[None]:
    """Like `using`, and also in each thread that has not chosen a backend of its own."""
    _everywhere.append(backend)
    try:
        with using(backend):
            yield
    finally:
        _everywhere.remove(backend)


def chosen() -> Backend:
    return (
        _overridden()
        or _registered
        or _http(instance.require("SHUNTER_URL"), instance.require("SHUNTER_TOKEN"))
    )


def for_submitting() -> Backend:
    """The backend for a submission that no running job in this process takes as its child."""
    if (job_process := os.environ.get(JOB_PROCESS)) and not _overridden():
        if job_process == str(os.getpid()):
            raise ShunterError(
                "The job that started this thread or task has ended, so it cannot submit jobs. "
                "Have the job wait for it before returning."
            )
        # A Django program such as manage.py has its own database, and is a client of its own.
        multiprocessing = sys.modules.get("multiprocessing")
        if not _registered or (multiprocessing and multiprocessing.parent_process()):
            raise ShunterError(SUBMITTED_BY_HELPER)
    return chosen()


def _overridden() -> Backend | None:
    return _override.get() or next(reversed(_everywhere), None)


@lru_cache(8)
def _http(url: str, token: str) -> Backend:
    from shunter.client.http import HttpBackend

    return HttpBackend(url, token)
