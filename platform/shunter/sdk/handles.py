"""What a submitter holds: a handle on one job, or on a batch."""

import logging
import threading
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from typing import Any, ClassVar, Literal

from shunter.client import backend
from shunter.client.backend import Backend, Record, failure, parse_id
from shunter.errors import InvalidInput, Unavailable
from shunter.parsing.values import parse_duration
from shunter.protocol.spec import Child, Ref, Submission
from shunter.protocol.states import FINAL, WAITING, State
from shunter.sdk import context
from shunter.sdk.current import current
from shunter.sdk.file import revive

Timeout = float | str | timedelta | None

_SILENT_SECONDS = 10

logger = logging.getLogger(__name__)

_adopting = threading.Lock()  # A job's threads may submit at once.


class _Submitted:
    """Stored by a backend, or else the child of a running job, to be stored with its outcome."""

    _kind: ClassVar[Literal["job", "batch"]]

    def __init__(self, number: int, home: Backend | list[Child]) -> None:
        self._number = number
        self._home = home

    @property
    def id(self) -> int:
        self._backend()
        return self._number

    @property
    def ref(self) -> Ref:
        """What `after=` takes from it."""
        if not isinstance(self._home, list):
            return Ref(self._kind, self._number)
        running = context.running()
        if running is None or running.children is not self._home:
            raise InvalidInput(f"this {self._kind} was submitted by another attempt.")
        return Ref("sibling", self._number)

    def __repr__(self) -> str:
        stored = "not yet stored" if isinstance(self._home, list) else self._number
        return f"<{self._kind} {stored}>"

    def _backend(self) -> Backend:
        if isinstance(self._home, list):
            raise InvalidInput(
                f"A {self._kind} submitted inside a job exists only once that job has succeeded, "
                "so it has no id and cannot be waited for. Submit the next step with after=..."
            )
        return self._home


class Handle(_Submitted):
    """One job. Every question is answered afresh."""

    _kind = "job"

    @property
    def state(self) -> State:
        return State(self.info()["state"])

    def info(self) -> Record:
        """All that is known about the job, as `shunter show --json` prints it."""
        return self._backend().job(self.id)

    def wait(self, timeout: Timeout = None) -> State:
        """The final state. Raises `TimeoutError`, which leaves the job as it is."""
        return State(self._ended(timeout)["state"])

    def result(self, timeout: Timeout = None) -> Any:
        """What the job returned, as JSON values and files. Raises `JobFailed`."""
        record = self._ended(timeout)
        if record["state"] != State.SUCCEEDED:
            raise failure(record)
        return revive(record["result"], self._backend())

    def cancel(self) -> bool:
        """False if the job had already ended."""
        return self._backend().cancel(self.id)

    def _ended(self, timeout: Timeout) -> Record:
        if self.id == current.id:
            raise InvalidInput("A job cannot wait for itself.")
        seconds = _seconds(timeout)
        record = self._sit_out() if seconds is None else self._backend().wait(self.id, seconds)
        if record["state"] not in FINAL:
            raise TimeoutError(f"Job {self.id} is still {record['state']}: {record['reason']}")
        return record

    def _sit_out(self) -> Record:
        """A wait without end must not hide that, say, no worker has the job's type."""
        with suppress(Unavailable):  # The wait below is more patient.
            record = self._backend().wait(self.id, _SILENT_SECONDS)
            if record["state"] in FINAL:
                return record
            if record["state"] in WAITING and not record["expected_start"]:
                logger.warning("Job %s is still %s: %s", self.id, record["state"], record["reason"])
        return self._backend().wait(self.id, None)


class Batch(_Submitted):
    """The jobs of one `submit_many` or one upload."""

    _kind = "batch"

    @property
    def counts(self) -> dict[str, int]:
        """How many of its jobs are in each state."""
        return dict(self._backend().batch(self.id)["counts"])

    def wait(self, timeout: Timeout = None) -> dict[str, int]:
        """The counts, once every job has ended. Raises `TimeoutError`."""
        record = self._backend().wait_batch(self.id, _seconds(timeout))
        if not record["finished"]:
            left = record["total"] - sum(record["counts"][state] for state in FINAL)
            raise TimeoutError(f"Batch {self.id} still has {left:,} unfinished jobs.")
        return dict(record["counts"])

    def results(self, timeout: Timeout = None, *, return_exceptions: bool = False) -> list[Any]:
        """Wait, then give each job's result in the order of submission.

        The first job that did not succeed raises `JobFailed`. With `return_exceptions`, that
        exception takes the job's place in the list instead.
        """
        self.wait(timeout)
        return list(self._results(return_exceptions))

    def cancel(self) -> int:
        """Cancel the unfinished jobs, and say how many there were."""
        return self._backend().cancel_batch(self.id)

    def retry_failed(self) -> int:
        """Queue the failed jobs again, and say how many there were."""
        return self._backend().retry_batch(self.id)

    def _results(self, return_exceptions: bool) -> Iterator[Any]:
        home = self._backend()
        for record in home.results(self.id):
            if record["state"] == State.SUCCEEDED:
                yield revive(record["result"], home)
            elif return_exceptions:
                yield failure(record)
            else:
                raise failure(record)


def get(job_id: int | str) -> Handle:
    """The handle of a stored job. Raises `NotFound`."""
    handle = Handle(parse_id("job", job_id), backend.chosen())
    handle.info()
    return handle


def get_batch(batch_id: int | str) -> Batch:
    number, home = parse_id("batch", batch_id), backend.chosen()
    home.batch(number)
    return Batch(number, home)


def submit(submission: Submission) -> Handle:
    if running := context.running():
        return Handle(_adopt(running.children, Child(submission, False)), running.children)
    home = backend.for_submitting()
    return Handle(home.submit(submission), home)


def submit_batch(submission: Submission) -> Batch:
    if running := context.running():
        return Batch(_adopt(running.children, Child(submission, True)), running.children)
    home = backend.for_submitting()
    return Batch(home.submit_batch(submission), home)


def _adopt(children: list[Child], child: Child) -> int:
    with _adopting:
        children.append(child)
        return len(children) - 1


def _seconds(timeout: Timeout) -> float | None:
    return None if timeout is None else parse_duration(timeout)
