"""Supervises one grant in one job process, from the order to the report."""

import logging
import math
import time
from contextlib import closing
from dataclasses import dataclass

from shunter.limits import MIB
from shunter.protocol.states import Outcome
from shunter.protocol.wire import End, Grant, Output, Progress, Report
from shunter.worker.executor import footprint
from shunter.worker.executor.output import AttemptLog
from shunter.worker.executor.processes import PIPE_BYTES, JobProcess, describe_exit
from shunter.worker.executor.result_buffer import Order
from shunter.worker.executor.slot import (
    IMPORT_SECONDS,
    LOST_TRACK,
    STOP_GRACE_SECONDS,
    TELL_SECONDS,
    Reason,
    Slot,
)
from shunter.worker.uplink import Uplink

log = logging.getLogger(__name__)

PACK_SECONDS = 0.25
PACK_OUTPUT_BYTES = 4 * MIB
_REST_IS_IN = b"\n[The rest of this call's output is in the log of job %d.]\n"
_GLANCE_SECONDS = 0.01
_STALL_SECONDS = 15.0  # for which a process may be in no job, and not done either


@dataclass
class Sampled:
    """What the monitor saw of a job, which is all there is for one that was killed."""

    peak_memory: int = 0
    cpu_seconds: float = 0.0  # of the whole order so far
    cpu_wait: float = 0.0


class PackSlot(Slot):
    def __init__(self, grant: Grant, granted_at: float, reserved: int, uplink: Uplink) -> None:
        super().__init__(grant, granted_at, reserved, uplink)
        self._asked: tuple[int, Reason] | None = None
        self._sampled: dict[int, Sampled] = {}
        self._logs: dict[int, AttemptLog] = {}
        self._output_bytes = self._warm_before = 0
        self._referred = range(0)  # the last call whose output was too long to copy
        self._progress: tuple[float | None, str] | None = None
        self._narrowed = len(grant.work) == 1
        self._pages.expect(grant, granted_at)

    def suspend(self) -> None:
        """A pack is soon over, so only a job that has the grant to itself is suspended."""
        if (process := self.process) and self._narrowed and process.buffer.running() is not None:
            self.suspender.suspend(process.header, self.descendants)

    def observe(
        self, index: int, *, memory: int = 0, cpu_seconds: float = 0.0, cpu_wait: float = 0.0
    ) -> None:
        """If that job has ended, they are too late."""
        if not (process := self.process) or process.buffer.running() != index:
            return
        sampled = self._sampled.setdefault(index, Sampled())
        sampled.peak_memory = max(sampled.peak_memory, memory)
        sampled.cpu_seconds = max(sampled.cpu_seconds, cpu_seconds)
        sampled.cpu_wait = max(sampled.cpu_wait, cpu_wait)

    def supervise(self, process: JobProcess, order: Order) -> tuple[Report, list[Output]]:
        """Raises `ChildProcessError` if the process never came to life."""
        if self._stops:
            return self._report(process=None), []
        self._warm_before = process.header.retained
        process.give(order)
        self.memory, self.process = process.idle_memory, process
        with closing(self.suspender):
            self._watch(process, order.deadline)
        ended_at = time.monotonic()
        if process.busy:
            process.kill()
        elif process.header.spent or self._kill_at < math.inf:
            process.end(self._kill_at, lambda: self._read_output(process))
        self.process = None
        self._read_output(process)
        if not process.header.pid:
            raise ChildProcessError(f"it {describe_exit(process.exit_code)}")
        logs = self._logs.values() if process.header.started else ()
        output = [piece for attempt in logs for piece in attempt.close()]
        return self._report(process, ended_at), output

    def write_off(self) -> Report:
        """The report for when it is not known which of the jobs ran."""
        ends = [End(work.job, Outcome.LOST, 0.0, 0.0, error=LOST_TRACK) for work in self.grant.work]
        return Report(self.grant.id, ends)

    def _watch(self, process: JobProcess, pack_deadline: float) -> None:
        """Returns when the process is done or dead, or has to be killed."""
        now = in_job_at = time.monotonic()
        tell_at, rest_until = now + TELL_SECONDS, now
        while process.busy and now < self._kill_at:
            look_at = tell_at
            if self._stops:
                process.header.cut = True
            index = process.buffer.running()
            if index is None:
                if now - in_job_at > _STALL_SECONDS:
                    log.warning("A job process stalled between jobs, and is replaced.")
                    return
                if self._stops:
                    look_at = now + _GLANCE_SECONDS
                elif self.grant.timeout:
                    look_at = now + max(self.grant.timeout, _GLANCE_SECONDS)
            else:
                in_job_at = now
                look_at = self._enforce(process, index, now)
                if not self._narrowed and now > pack_deadline:
                    self._narrow(process, index)
            look_at = min(look_at, self._pages.relay(process.buffer, lambda _: self.grant.id, now))
            if now >= tell_at:
                self._tell(process)
                tell_at = now + TELL_SECONDS
            resting = now < rest_until
            look_at = min(look_at, tell_at, self._kill_at, rest_until if resting else tell_at)
            if process.wait(look_at - now, for_output=not resting):
                trickle = self._read_output(process) < PIPE_BYTES // 2
                # Waking for every line would starve the worker's other threads. A pack cannot
                # rest, because its next job waits until the last one's output has been read.
                if trickle and self._narrowed:
                    rest_until = now + _GLANCE_SECONDS
            self._calls.forward(process)
            now = time.monotonic()

    def _enforce(self, process: JobProcess, index: int, now: float) -> float:
        """Ask the running job to stop if it has to. Returns when its time will be up."""
        if self._asked:
            return math.inf
        timeout = self.grant.timeout
        allowance = IMPORT_SECONDS if process.header.preparing else 0
        started_at: float = process.header.started_at + self.suspender.seconds
        time_up = started_at + timeout + allowance if timeout else math.inf
        reason = self._reason_to_stop(process, index)
        if not reason and timeout and now >= time_up:
            reason = Reason.timeout(timeout)
        if not reason:
            time_up = max(time_up, now + _GLANCE_SECONDS) if self.suspender.suspended else time_up
            return min(time_up, now + _GLANCE_SECONDS) if allowance and timeout else time_up
        process.header.cut = True
        if process.buffer.running() == index:  # else it has just ended, and another may have begun
            self._asked = index, reason
            self._kill_at = min(self._kill_at, now + STOP_GRACE_SECONDS)
            self.suspender.close()
            process.ask_to_stop(index)
        return now

    def _reason_to_stop(self, process: JobProcess, index: int) -> Reason | None:
        return self._stops.get(self.grant.work[index].job) or self._stops.get(None)

    def _narrow(self, process: JobProcess, index: int) -> None:
        """Report a pack's finished jobs and return its unstarted ones, while one runs on."""
        self._narrowed = True
        report = self._summarise(process.buffer.entries()[:index])
        report.running = self.grant.work[index].job
        finished = [self._logs.pop(earlier) for earlier in list(self._logs) if earlier < index]
        with self._uplink.talking() as protocol:
            protocol.output(self.grant.id, [p for each in finished for p in each.close()])
            protocol.report(report)

    def _read_output(self, process: JobProcess) -> int:
        # The index is read first: the process cannot move on until the pipe is empty.
        first = max(0, process.header.started - 1)
        indexes = range(first, min(first + process.header.call_size, len(self.grant.work)))
        if data := process.read_output():
            self._write(indexes[:1], data)
            self._output_bytes += len(data) * len(indexes)
            if self._output_bytes <= PACK_OUTPUT_BYTES:
                self._write(indexes[1:], data)
            else:
                process.header.cut = True
                if indexes != self._referred and len(indexes) > 1:
                    self._referred = indexes
                    self._write(indexes[1:], _REST_IS_IN % self.grant.work[first].job)
        return len(data)

    def _write(self, indexes: range, data: bytes) -> None:
        for index in indexes:
            if index not in self._logs:
                self._logs[index] = AttemptLog(self.grant.work[index])
            self._logs[index].write(data)

    def _tell(self, process: JobProcess) -> None:
        if not self._narrowed:
            return
        if (index := process.buffer.running()) is not None:
            self._calls.look_for_checkpoint(process, self.grant.work[index])
            self._calls.send_checkpoints()
        output = [piece for attempt in self._logs.values() for piece in attempt.take()]
        progress = process.buffer.progress()
        if output or progress != self._progress:
            with self._uplink.talking() as protocol:
                protocol.output(self.grant.id, output)
                if progress and progress != self._progress:
                    protocol.progress(Progress(self.grant.id, *progress))
            self._progress = progress

    def _report(self, process: JobProcess | None, ended_at: float = 0.0) -> Report:
        entries = process.buffer.entries() if process else []
        if process and process.header.started > len(entries):
            entries += self._cut_short(process, len(entries), ended_at)
        report = self._summarise(entries)
        if process and report.ends:
            last = report.ends[-1]
            for end in report.ends if self.suspender.seconds else ():
                if end.offset == last.offset:  # The jobs of a chunk's call start together.
                    end.yielded = min(self.suspender.seconds, end.seconds)
                    end.seconds -= end.yielded
            last.warm_memory = process.header.retained
            last.loaded_memory = max(0, last.warm_memory - self._warm_before)
        # A job that was stopped by name must not go back to the queue, though it never began.
        for work in self.grant.work[len(entries) :] if self._stops else ():
            alone = self._stops.get(None) if len(self.grant.work) == 1 else None
            reason = self._stops.get(work.job, alone)
            if reason and reason.outcome is Outcome.CANCELLED:
                report.ends.append(End(work.job, reason.outcome, 0.0, 0.0, error=reason.error))
        return report

    def _cut_short(self, process: JobProcess, index: int, ended_at: float) -> list[End]:
        """The ends of the jobs that were running."""
        if self._asked and self._asked[0] == index:
            reason = self._asked[1]
        else:
            why = f"The job's process {describe_exit(process.exit_code)}."
            reason = self._stops.get(None) or Reason(Outcome.CRASHED, why)
        started_at = process.header.started_at
        end = End(
            self.grant.work[index].job,
            reason.outcome,
            offset=started_at - self.granted_at,
            seconds=max(0.0, ended_at - started_at),
            error=reason.error,
            traceback=process.header.stack.decode(errors="ignore"),
        )
        self._calls.look_for_checkpoint(process, self.grant.work[index])
        return [self._calls.complete(end)]

    def _summarise(self, entries: list[End | None]) -> Report:
        for index, sampled in list(self._sampled.items()):
            if index < len(entries) and (end := entries[index]):
                # Of those before it, and of the rest of a chunk's call, which starts with it.
                begun = (each for each in entries if each and each.offset <= end.offset)
                others = sum(each.cpu_seconds or 0.0 for each in begun if each is not end)
                peak = footprint.PROCESS_BYTES + sampled.peak_memory
                end.peak_memory = max(end.peak_memory or 0, peak)
                end.cpu_seconds = max(end.cpu_seconds or 0.0, sampled.cpu_seconds - others)
                end.cpu_wait = min(max(end.cpu_wait, sampled.cpu_wait), end.seconds)
        schema_mismatch = [
            work.job for work, end in zip(self.grant.work, entries, strict=False) if not end
        ]
        return Report(
            self.grant.id, [end for end in entries if end], schema_mismatch=schema_mismatch
        )
