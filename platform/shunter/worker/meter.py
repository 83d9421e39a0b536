"""Measures attempts from inside their job process."""

import gc
import os
import resource
import time

from shunter.limits import MIB
from shunter.wire import End
from shunter.worker import footprint
from shunter.worker.trees import libc

_TIDY_BYTES = 4 * MIB


def _reaped_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


class Meter:
    """Memory counts from where an attempt began, so what earlier ones left is not laid on it."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        self.inherited = self._tidy_at = footprint.resident(self._pid).now
        self.start()

    def start(self) -> None:
        self._knows_peak = footprint.reset_peak()
        self._memory = footprint.resident(self._pid).now
        self._reaped = _reaped_cpu_seconds()
        self._wait = footprint.cpu_wait(self._pid)

    def read(self, end: End) -> None:
        """Add to `end` what was used since `start`."""
        memory = footprint.resident(self._pid)
        peak = memory.peak if self._knows_peak else memory.now
        end.peak_memory = footprint.PROCESS_BYTES + max(0, peak - self._memory)
        end.cpu_seconds = (end.cpu_seconds or 0.0) + _reaped_cpu_seconds() - self._reaped
        end.cpu_wait = min(footprint.cpu_wait(self._pid) - self._wait, end.seconds)

    def retained(self) -> int:
        """What jobs have left in this process, once all that can be freed has been."""
        memory = footprint.resident(self._pid).now
        # Freed memory that the allocator keeps would hide the next job's need.
        if memory > self._tidy_at + _TIDY_BYTES:
            gc.collect()
            if hasattr(libc, "malloc_trim"):
                libc.malloc_trim(0)
            memory = self._tidy_at = footprint.resident(self._pid).now
        self._tidy_at = min(self._tidy_at, memory)
        return max(0, memory - self.inherited)

    def lifetime_cpu_seconds(self) -> float:
        return time.process_time() + _reaped_cpu_seconds()
