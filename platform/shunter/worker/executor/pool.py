"""Lends job processes to slots, and keeps them warm in between."""

import logging
import math
import threading
from collections import Counter
from typing import NamedTuple

from shunter.protocol.spec import Sharing
from shunter.protocol.wire import Grant, Offer
from shunter.sdk.context import Gpu
from shunter.worker.executor.leaks import LeakDetector
from shunter.worker.executor.processes import ForkServerHandle, JobProcess

log = logging.getLogger(__name__)

_EXTRA_PROCESSES = 32  # beyond one a slot, so that many types can each stay warm
_LEFT_PARKED = 4
_UNSHARED = Sharing()


class _Purpose(NamedTuple):
    """What a process is set up for with its first job, and can never change."""

    type: str | None  # None if it serves a pool
    pool: str | None
    shared: bool
    gpus: int
    threads: int | None


class _Use(NamedTuple):
    purpose: _Purpose
    leaks: LeakDetector


class Pool:
    def __init__(
        self, fork_server: ForkServerHandle, slots: int, memory: int, gpus: list[Gpu]
    ) -> None:
        self.has_gpus = bool(gpus)
        self._fork_server = fork_server
        self._specs = {n: spec for spec in fork_server.types for n in (spec.name, *spec.aliases)}
        self._limit = slots + _EXTRA_PROCESSES
        self._memory = memory
        self._free_gpus = list(gpus)
        self._lock = threading.Lock()
        self._lent: dict[JobProcess, _Use] = {}
        self._idle: dict[JobProcess, _Use] = {}  # the longest idle first
        self._ending: dict[JobProcess, threading.Thread] = {}
        self._spare = JobProcess(fork_server)

    def processes(self) -> list[JobProcess]:
        with self._lock:
            processes = (*self._lent, *self._idle, *self._ending, self._spare)
            return [process for process in processes if process.header.pid]

    def sharing(self, type: str) -> Sharing:
        return self._specs[type].sharing or _UNSHARED

    def warm_pools(self) -> dict[str, int]:
        with self._lock:
            uses = (*self._lent.values(), *self._idle.values())
            return dict(Counter(use.purpose.pool for use in uses if use.purpose.pool))

    def idle_memory(self) -> int:
        with self._lock:
            return sum(process.idle_memory for process in self._idle)

    def take(self, offer: Offer, grant: Grant) -> JobProcess:
        """The warmest process for the grant, with its GPUs assigned."""
        threads = math.ceil(grant.declared_cpus) if grant.declared_cpus else None
        pool, gpus = self.sharing(offer.type).pool, offer.needs.named.get("gpu", 0)
        shared = bool(offer.process) and not pool
        purpose = _Purpose(None if pool else offer.type, pool, shared, gpus, threads)
        # A repeat must not run short because of what other jobs left in a warm process.
        room = self._memory - offer.needs.memory if grant.work[0].attempt > 1 else self._memory
        with self._lock:
            if process := self._warm(purpose, grant, room):
                self._lent[process] = self._idle.pop(process)
            else:
                process = self._fresh(purpose)
                self._lent[process] = _Use(purpose, LeakDetector(self._memory))
            process.owner = grant.owner
            self._free_gpus = [gpu for gpu in self._free_gpus if gpu not in process.gpus]
            if self._idle and len(self._idle) + len(self._lent) > self._limit:
                self._end(next(iter(self._idle)))
            # An idle process would go on holding memory on the devices that it used.
            devices = set(process.gpus)
            for other in [other for other in self._idle if devices.intersection(other.gpus)]:
                self._end(other)
            awaited = [end for other, end in self._ending.items() if devices & set(other.gpus)]
        for end in awaited:
            end.join()
        return process

    def give_back(self, process: JobProcess, grant: Grant) -> None:
        arguments = bytes(grant.work[0].arguments)
        header = process.header
        leaks = self._lent[process].leaks.is_leaking(header.retained, arguments, header.rises)
        process.buffer.release_pages()
        with self._lock:
            self._idle[process] = self._lent.pop(process)
            self._free_gpus += process.gpus
            if process.dead or process.busy or leaks:
                self._end(process)

    def shed(self, wanted: int) -> int:
        """End idle processes, the largest first, to free this many bytes. Returns what it frees."""
        freed = 0
        with self._lock:
            while freed < wanted and self._idle:
                largest = max(self._idle, key=lambda process: process.idle_memory)
                freed += largest.idle_memory
                self._end(largest)
        return freed

    def hurry(self) -> None:
        """Kill the processes that are ending, without waiting for them to clean up."""
        with self._lock:
            for process in self._ending:
                process.signal_kill()

    def close(self) -> None:
        """Returns when the idle processes have ended. The fork server kills any others."""
        with self._lock:
            for process in list(self._idle):
                self._end(process)
            awaited = list(self._ending.values())
        for end in awaited:
            end.join()

    def _warm(self, purpose: _Purpose, grant: Grant, room: int) -> JobProcess | None:
        """One in which the job is parked comes first. A few others' are left to them."""
        job, idle = grant.work[0].job, list(reversed(self._idle.items()))
        if parked := [each for each in idle if each[0].header.parked]:
            own = [each for each in parked if each[0].header.parked == job]
            idle = own + [each for each in idle if each not in parked] + parked[_LEFT_PARKED:]
        for process, use in idle:
            # What one user's job left at work must not print or submit in another's.
            closed = process.header.private and process.owner != grant.owner
            fits = process.header.retained <= room or process.header.parked
            if use.purpose == purpose and fits and not closed:
                if process.is_alive():
                    return process
                self._end(process)
        return None

    def _fresh(self, purpose: _Purpose) -> JobProcess:
        process, self._spare = self._spare, JobProcess(self._fork_server)
        if not process.is_alive():
            process.close()
            process = JobProcess(self._fork_server)
        warm = {gpu for other in self._idle for gpu in other.gpus}
        process.gpus = sorted(self._free_gpus, key=warm.__contains__)[: purpose.gpus]
        process.threads = purpose.threads
        return process

    def _end(self, process: JobProcess) -> None:
        """Start to end an idle process. The caller holds the lock."""
        del self._idle[process]
        thread = threading.Thread(target=self._see_out, args=[process], name="ending", daemon=True)
        self._ending[process] = thread
        thread.start()

    def _see_out(self, process: JobProcess) -> None:
        try:
            process.read_output()  # of threads between jobs, so it belongs nowhere
            if said := process.end():
                log.info("As it ended, a job process wrote: %r", said.decode(errors="replace"))
        finally:
            with self._lock:
                del self._ending[process]
            process.close()
