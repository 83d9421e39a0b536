"""Passes a process's calls and checkpoints on to the dispatcher."""

from dataclasses import dataclass

import msgspec

from shunter.protocol.saving import SaveCheckpoint
from shunter.protocol.states import Outcome
from shunter.protocol.wire import Answer, Call, End, Saved, Work
from shunter.worker.executor.processes import JobProcess
from shunter.worker.uplink import Uplink


@dataclass
class _Checkpoint:
    attempt: int
    serial: int = 0
    data: bytes = b""
    sent: int = 0  # a serial
    unanswered: bool = False

    def answered(self, _: list[Answer]) -> None:
        self.unanswered = False


class CallRelay:
    def __init__(self, uplink: Uplink) -> None:
        self._uplink = uplink
        self._checkpoints: dict[int, _Checkpoint] = {}  # by running job

    def forward(self, process: JobProcess) -> None:
        if process.calls:
            calls, process.calls = process.calls, []
            with self._uplink.talking() as protocol:
                for call in calls:
                    protocol.call(call, process.answer)

    def look_for_checkpoint(self, process: JobProcess, work: Work) -> None:
        known = self._checkpoints.get(work.job)
        if found := process.buffer.checkpoints.read(work, known.serial if known else 0):
            self.note_checkpoint(work.job, work.attempt, *found)

    def note_checkpoint(self, job: int, attempt: int, serial: int, data: bytes) -> None:
        if job not in self._checkpoints:
            self._checkpoints[job] = _Checkpoint(attempt)
        self._checkpoints[job].serial, self._checkpoints[job].data = serial, data

    def send_checkpoints(self) -> None:
        """One at a time for each job, so that none pile up while the dispatcher is away."""
        due = {
            job: each
            for job, each in self._checkpoints.items()
            if each.sent < each.serial and not each.unanswered
        }
        if not due:
            return
        with self._uplink.talking() as protocol:
            for job, each in due.items():
                each.sent, each.unanswered = each.serial, True
                body = msgspec.json.encode(SaveCheckpoint(each.serial, msgspec.Raw(each.data)))
                # The process numbers its own calls upwards.
                call = Call(job, each.attempt, -each.serial, msgspec.Raw(body))
                protocol.call(call, each.answered)

    def complete(self, end: End) -> End:
        """Give an attempt that was stopped or killed its last checkpoint."""
        last = self._checkpoints.pop(end.job, None)
        if last and not end.saved and end.outcome is not Outcome.SUCCEEDED:
            end.saved = Saved(last.data.decode(), serial=last.serial)
        return end
