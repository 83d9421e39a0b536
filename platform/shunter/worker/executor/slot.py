"""What the worker's other threads see of a slot, whatever its process runs."""

import math
from dataclasses import dataclass
from typing import Self

from msgspec.structs import replace

from shunter.protocol.states import Outcome
from shunter.protocol.wire import End, Grant, PageRequest, ParentPage
from shunter.worker.executor.call_relay import CallRelay
from shunter.worker.executor.page_relay import PageRelay
from shunter.worker.executor.processes import JobProcess
from shunter.worker.executor.suspender import Suspender
from shunter.worker.uplink import Uplink

STOP_GRACE_SECONDS = 5.0
IMPORT_SECONDS = 300.0  # on top of the timeout, for a process that makes the imports itself
TELL_SECONDS = 0.25  # between two sendings of output and progress
LOST_TRACK = "The worker lost track of the job's process. Its log says why."

_WHY = {
    Outcome.CANCELLED: "The job was cancelled.",
    Outcome.PREEMPTED: "The job was stopped to make room for a more urgent one.",
    Outcome.HANDED_BACK: "The job was stopped because its worker shut down.",
    Outcome.LOST: "The job was stopped because its worker had been given up for lost.",
}


@dataclass(frozen=True)
class Reason:
    """Why a job is stopped."""

    outcome: Outcome
    error: str

    @classmethod
    def of(cls, outcome: Outcome, error: str = "") -> Self:
        return cls(outcome, error or _WHY.get(outcome, ""))

    @classmethod
    def timeout(cls, seconds: float) -> Self:
        return cls(Outcome.TIMED_OUT, f"The job ran past its timeout of {seconds:g} s.")

    def given_to(self, end: End) -> End:
        return replace(end, outcome=self.outcome, error=self.error)


def displaced(end: End, why: str, *, suspect: bool) -> End:
    """The end of a job that goes back at no cost, as others shared what was stopped."""
    error = f"{why} This job runs again{' alone' if suspect else ''}, and loses no retry."
    return replace(end, outcome=Outcome.HANDED_BACK, error=error, suspect=suspect, displaced=True)


class Slot:
    """Any thread may call these methods. A subclass supervises the process, on one thread."""

    def __init__(self, grant: Grant, granted_at: float, reserved: int, uplink: Uplink) -> None:
        self.grant = grant
        self.granted_at = granted_at
        self.reserved = reserved
        self.process: JobProcess | None = None
        self.memory = 0  # of its process tree, at the last reading
        self.descendants: list[int] = []  # of its process, likewise
        self.suspender = Suspender()
        self._uplink = uplink
        self._stops: dict[int | None, Reason] = {}  # by job; None for whichever is running
        self._kill_at = math.inf
        self._pages = PageRelay(uplink)
        self._calls = CallRelay(uplink)

    def stop(self, outcome: Outcome, job: int | None = None, error: str = "") -> None:
        self._stops.setdefault(job, Reason.of(outcome, error))
        self._wake()

    def hurry(self) -> None:
        """Kill a job that is being stopped, without waiting for its grace or for this thread."""
        self._kill_at = 0.0
        if process := self.process:
            process.signal_kill()

    def deliver(self, request: PageRequest, page: ParentPage) -> None:
        self._pages.delivered = request, page
        self._wake()

    def suspend(self) -> None:
        """Stop the process for a moment, if it runs a single job."""

    def observe(
        self, index: int, *, memory: int = 0, cpu_seconds: float = 0.0, cpu_wait: float = 0.0
    ) -> None:
        """Take readings that were begun while the job with this index had the process."""

    def _wake(self) -> None:
        if process := self.process:
            process.wake()
