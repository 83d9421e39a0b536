"""Measures attempts from inside their job process."""

import gc
import os
import resource
import time

from shunter.limits import MIB
from shunter.protocol.wire import End
from shunter.worker.executor import footprint
from shunter.worker.executor.result_buffer import Header
from shunter.worker.executor.trees import libc

_TIDY_BYTES = 4 * MIB


class Meter:
    """Memory counts from where an attempt began, so what earlier ones left is not laid on it."""

    def __init__(self, header: Header) -> None:
        self._header = header
        self._pid = os.getpid()
        self._knows_peak = footprint.reset_peak()
        self.inherited = self._tidy_at = self._memory = footprint.resident(self._pid).now
        self._reaped = self._reaped_cpu_seconds()
        self._wait = 0.0

    def start(self) -> None:
        """The wait for a CPU on waking is no part of the job."""
        self._wait = footprint.cpu_wait(self._pid)

    def read(self, end: End) -> None:
        """Add to `end` what was used since the last reading."""
        memory, reaped = footprint.resident(self._pid), self._reaped_cpu_seconds()
        # The system's peak counts files that were mapped then. The monitor's samples do not.
        knows_peak = self._knows_peak and self._header.most_mapped < memory.mapped + _TIDY_BYTES
        peak = memory.peak if knows_peak else memory.now
        end.peak_memory = footprint.PROCESS_BYTES + max(0, peak - self._memory)
        end.cpu_seconds = (end.cpu_seconds or 0.0) + reaped - self._reaped
        waited, self._wait = self._wait, footprint.cpu_wait(self._pid)
        end.cpu_wait = max(0.0, min(self._wait - waited, end.seconds))
        self._header.rises += memory.now > self._memory + MIB // 2
        self._memory, self._reaped = memory.now, reaped
        if memory.peak > memory.now:
            footprint.reset_peak()

    def retained(self) -> int:
        """What jobs have left in this process, once all that can be freed has been."""
        # Freed memory that the allocator keeps would hide the next job's need.
        if self._memory > self._tidy_at + _TIDY_BYTES:
            self._trim()
        if self._memory > self._tidy_at + _TIDY_BYTES:
            gc.collect()  # It takes far longer, so it comes second.
            self._trim()
            self._tidy_at = self._memory
        self._tidy_at = min(self._tidy_at, self._memory)
        return max(0, self._memory - self.inherited)

    def lifetime_cpu_seconds(self) -> float:
        return time.process_time() + self._reaped_cpu_seconds()

    def _trim(self) -> None:
        if hasattr(libc, "malloc_trim"):
            libc.malloc_trim(0)
        footprint.reset_peak()
        self._memory = footprint.resident(self._pid).now

    def _reaped_cpu_seconds(self) -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime + float(self._header.orphans_cpu_seconds)
