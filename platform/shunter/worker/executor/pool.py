"""Lends job processes to slots, and keeps them warm in between."""

import threading

from shunter.limits import MIB
from shunter.protocol.wire import Offer
from shunter.sdk.context import Gpu
from shunter.worker.executor.processes import JobProcess, Spawner

LEAK_BYTES = 64 * MIB
_EXTRA_PROCESSES = 4  # beyond one a slot, so that a few types can each stay warm


class Pool:
    def __init__(self, spawner: Spawner, slots: int, gpus: list[Gpu]) -> None:
        self.has_gpus = bool(gpus)
        self._spawner = spawner
        self._limit = slots + _EXTRA_PROCESSES
        self._free_gpus = list(gpus)
        self._lock = threading.Lock()
        self._lent: list[JobProcess] = []
        self._idle: list[JobProcess] = []  # the longest idle first
        self._spare = JobProcess(spawner)

    def pids(self) -> list[int]:
        with self._lock:
            processes = (*self._lent, *self._idle, self._spare)
            return [process.header.pid for process in processes if process.header.pid]

    def idle_memory(self) -> int:
        with self._lock:
            return sum(process.idle_memory for process in self._idle)

    def take(self, offer: Offer, most_retained: int | None = None) -> JobProcess:
        """The warmest process for the offer, with its GPUs assigned."""
        with self._lock:
            process = self._warm(offer, most_retained) or self._fresh(offer)
            process.type = offer.type
            self._free_gpus = [gpu for gpu in self._free_gpus if gpu not in process.gpus]
            self._lent.append(process)
            # An idle process would go on holding memory on the devices that it used.
            unwanted = [other for other in self._idle if set(other.gpus) & set(process.gpus)]
            self._idle = [other for other in self._idle if other not in unwanted]
            if len(self._idle) + len(self._lent) > self._limit:
                unwanted.append(self._idle.pop(0))
        for other in unwanted:
            other.close()
        return process

    def give_back(self, process: JobProcess) -> None:
        keep = not (process.dead or process.busy or _is_bloated(process))
        if keep:
            process.buffer.release_pages()
        else:
            process.close()
        with self._lock:
            self._lent.remove(process)
            self._free_gpus += process.gpus
            if keep:
                self._idle.append(process)

    def shed(self, wanted: int) -> int:
        """End idle processes, the largest first, to free this many bytes. Returns what it freed."""
        freed = 0
        while freed < wanted:
            with self._lock:
                if not self._idle:
                    break
                largest = max(self._idle, key=lambda process: process.idle_memory)
                self._idle.remove(largest)
            freed += largest.idle_memory
            largest.close()
        return freed

    def _warm(self, offer: Offer, most_retained: int | None) -> JobProcess | None:
        gpus = offer.needs.named.get("gpu", 0)
        # CUDA reads its devices once, so a process keeps those that it began with.
        able = [
            process
            for process in self._idle
            if len(process.gpus) == gpus
            and (most_retained is None or process.header.retained <= most_retained)
        ]
        choices = [process for process in reversed(able) if process.type == offer.type]
        if not gpus and len(self._idle) + len(self._lent) >= self._limit:
            choices += able
        for process in choices:
            self._idle.remove(process)
            if _is_alive(process):
                return process
            process.close()
            return self._warm(offer, most_retained)
        return None

    def _fresh(self, offer: Offer) -> JobProcess:
        process, self._spare = self._spare, JobProcess(self._spawner)
        if not _is_alive(process):
            process.close()
            process = JobProcess(self._spawner)
        warm = {gpu for other in self._idle for gpu in other.gpus}
        process.gpus = sorted(self._free_gpus, key=warm.__contains__)
        del process.gpus[offer.needs.named.get("gpu", 0) :]
        return process


def _is_alive(process: JobProcess) -> bool:
    process.wait(0)
    return not process.dead


def _is_bloated(process: JobProcess) -> bool:
    """What the first job of a type leaves behind is taken for a cache, and more for a leak."""
    retained, settled = process.header.retained, process.settled
    settled.setdefault(process.type or "", retained)
    return bool(retained > 1.5 * max(settled.values()) + LEAK_BYTES)
