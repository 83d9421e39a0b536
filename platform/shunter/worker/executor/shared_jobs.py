"""The jobs that run in a shared process, and what is yet to be said about them."""

import logging
import math
from dataclasses import dataclass, field

from shunter.limits import MIB
from shunter.protocol.states import Outcome
from shunter.protocol.wire import End, Grant, Output, ProcessUsage, Progress, Report, Work
from shunter.worker.executor.output import AttemptLog
from shunter.worker.protocol import ProtocolState

log = logging.getLogger(__name__)

_REPORT_BYTES = 2 * MIB


@dataclass(eq=False, slots=True)
class Joined:
    """A grant in the process."""

    grant: Grant
    granted_at: float
    running: dict[int, Work]
    started_at: float = math.inf
    held_up: float = 0.0  # seconds for which a job blocked the loop
    ends: list[End] = field(default_factory=list)  # not yet reported
    schema_mismatch: list[int] = field(default_factory=list)


class SharedJobs:
    def __init__(self) -> None:
        self.grants: dict[int, Joined] = {}
        self.running: dict[int, Joined] = {}  # by job
        self._changed: dict[Joined, None] = {}
        self._logs: dict[int, AttemptLog] = {}
        self._written: set[int] = set()
        self._output: dict[int, list[Output]] = {}  # by grant
        self._progress: dict[int, Progress] = {}

    @property
    def has_ends(self) -> bool:
        return bool(self._changed)

    @property
    def has_news(self) -> bool:
        return bool(self._changed or self._output or self._progress)

    def grant_of(self, job: int) -> int | None:
        return self.running[job].grant.id if job in self.running else None

    def attempt_of(self, job: int) -> int | None:
        return self.running[job].running[job].attempt if job in self.running else None

    def add(self, joined: Joined) -> None:
        self.grants[joined.grant.id] = joined
        self.running.update(dict.fromkeys(joined.running, joined))

    def write(self, job: int, data: bytes) -> None:
        if joined := self.running.get(job):
            if job not in self._logs:
                self._logs[job] = AttemptLog(joined.running[job])
            self._logs[job].write(data)
            self._written.add(job)

    def note_progress(self, job: int, fraction: float | None, note: str) -> None:
        if grant := self.grant_of(job):
            self._progress[job] = Progress(grant, fraction, note, job)

    def end(self, job: int, end: End | None) -> None:
        """None stands for a schema mismatch."""
        if attempt_log := self._logs.pop(job, None):
            self._output_of(job).extend(attempt_log.close())
        joined = self.running.pop(job)
        del joined.running[job]
        self._progress.pop(job, None)
        self._changed[joined] = None
        if end is None:
            joined.schema_mismatch.append(job)
            return
        joined.ends.append(end)
        if end.outcome not in (Outcome.SUCCEEDED, Outcome.WAITING):
            log.info("It ended as %s after %.3f s.", end.outcome, end.seconds, extra={"job": job})

    def take_output(self) -> None:
        """Have what running jobs have written so far go with the next news."""
        for job in self._written & self._logs.keys():
            self._output_of(job).extend(self._logs[job].take())
        self._written.clear()

    def tell(self, protocol: ProtocolState, usage: ProcessUsage | None) -> list[int]:
        """Returns the grants that have ended."""
        for grant, pieces in self._output.items():
            protocol.output(grant, pieces)
        for progress in self._progress.values():
            protocol.progress(progress)
        for joined in self._changed:
            _report(joined, protocol, usage)
        ended = [joined.grant.id for joined in self._changed if not joined.running]
        for grant in ended:
            del self.grants[grant]
        self._changed, self._output, self._progress = {}, {}, {}
        return ended

    def _output_of(self, job: int) -> list[Output]:
        return self._output.setdefault(self.running[job].grant.id, [])


def _report(joined: Joined, protocol: ProtocolState, usage: ProcessUsage | None) -> None:
    id, size = joined.grant.id, 0
    ends: list[End] = []
    for end in joined.ends:
        if size > _REPORT_BYTES:
            protocol.report(Report(id, ends, partial=True))
            ends, size = [], 0
        ends.append(end)
        size += len(end.result) + len(end.traceback)
        size += len(end.saved.checkpoint or "") if end.saved else 0
    mismatched, partial = joined.schema_mismatch, bool(joined.running)
    protocol.report(Report(id, ends, schema_mismatch=mismatched, partial=partial, usage=usage))
    joined.ends, joined.schema_mismatch = [], []
