"""Takes the readings that the gate goes by, and stops a job when memory runs short."""

import math
import os
import time
from collections.abc import Callable
from dataclasses import replace

from shunter.limits import MIB
from shunter.protocol.states import Outcome
from shunter.sdk.context import Gpu
from shunter.worker import gpus, machine
from shunter.worker.executor import footprint
from shunter.worker.executor.pool import Pool
from shunter.worker.executor.processes import ForkServerHandle
from shunter.worker.executor.slot import Slot
from shunter.worker.ledger import ResourceLedger

_LOAD_SECONDS = 1.0
_CPU_FOR_WAITING = 0.5
_SMOOTHING_SECONDS = 3.0
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.005, 0.05
_FASTEST_GROWTH = 4096 * MIB  # in a second
_GROWTH_WHILE_STOPPING = 8 * MIB
_SHORT_FROM = 0.75  # of what jobs can have; early, so that word of it leaves before a kill


def cpus_taken(outside: float, cores: int, capacity: float) -> float:
    """Outside load first uses the cores that the worker was not given.

    The rest counts in whole CPUs, or a trace of load would cost a worker a whole job. Part
    of one always stays, for jobs that mostly wait.
    """
    excess = outside - max(0.0, cores - capacity)
    return min(
        float(max(0, math.floor(excess + 0.25))), max(capacity - _CPU_FOR_WAITING, capacity / 2)
    )


def memory_taken(outside: int, usable: int, capacity: int) -> int:
    return min(max(0, outside - max(0, usable - capacity)), capacity)


class ResourceMonitor:
    def __init__(
        self,
        ledger: ResourceLedger,
        fork_server: ForkServerHandle,
        pool: Pool,
        devices: list[Gpu],
        slots: Callable[[], list[Slot]],
    ) -> None:
        self._ledger = ledger
        self._fork_server = fork_server
        self._pool = pool
        self._devices = devices
        self._slots = slots
        self._memory = machine.Memory()
        self._census = footprint.Census()
        self._trees: dict[int, list[int]] = {}
        self._counted_at = 0.0
        self._due: dict[Slot, float] = {}
        self._victims: dict[Slot, int] = {}  # with what all jobs used when each was chosen
        self._outside_cpus = 0.0
        self._last_load = (time.monotonic(), *self._cpu_seconds())

    def watch(self) -> None:
        """Runs for ever, on a thread of its own: reading a large process can be slow."""
        while True:
            time.sleep(self._look())

    def _look(self) -> float:
        now, slots = time.monotonic(), self._slots()
        load_is_due = now - self._last_load[0] >= _LOAD_SECONDS
        if not (slots or load_is_due):
            return _LONGEST_PAUSE
        lasting = [slot for slot in slots if now - slot.granted_at > _SHORTEST_PAUSE]
        # Near the limit it looks often, and then only at memory: a busy machine would make a
        # thread that does more wait for its turn.
        if now - self._counted_at >= _LONGEST_PAUSE:
            self._counted_at = now
            self._trees = self._find_trees() if lasting else {}
            for slot in lasting:
                self._read_cpu(slot)
        self._due = {slot: self._read_memory(slot, now) for slot in lasting}
        if load_is_due:
            self._read_load(now)
        headroom = self._guard_memory(slots)
        return min(max(headroom / _FASTEST_GROWTH, _SHORTEST_PAUSE), _LONGEST_PAUSE)

    def _find_trees(self) -> dict[int, list[int]]:
        """For each job process, the others that its jobs started."""
        reapers = {each.header.pid: each.header.reaper for each in self._pool.processes()}
        # Both are roots: the census may have met a job process before it knew of its reaper.
        found = self._census.take({*reapers, *reapers.values()})
        return {pid: found[pid] + found[reaper] for pid, reaper in reapers.items()}

    def _read_cpu(self, slot: Slot) -> None:
        if not (process := slot.process) or process.header.preparing:
            return
        if (index := process.buffer.running()) is not None:
            header = process.header
            slot.descendants = others = self._trees.get(header.pid, [])
            seconds = footprint.cpu_seconds([header.pid, *others]) + header.orphans_cpu_seconds
            seconds -= header.cpu_seconds
            wait = max(map(footprint.cpu_wait, others), default=0.0)
            slot.observe(index, cpu_seconds=seconds, cpu_wait=wait)

    def _read_memory(self, slot: Slot, now: float) -> float:
        """Returns when to read it next, so that a large tree takes a tenth of the time."""
        process, due = slot.process, self._due.get(slot, now)
        if not process or now < due:
            return due
        header, index, began = process.header, process.buffer.running(), time.thread_time()
        retained, others = header.retained, self._trees.get(header.pid, [])
        resident = footprint.resident(header.pid)
        header.most_mapped = max(header.most_mapped, resident.mapped)
        memory = footprint.tree_memory(header.pid, resident.now, header.inherited, others)
        slot.memory = footprint.PROCESS_BYTES + memory
        # In a pack, this would lay on a short job what those before it left.
        if index is not None and (index == 0 or now - header.started_at > _LONGEST_PAUSE):
            slot.observe(index, memory=memory - retained)
        return now + 10 * (time.thread_time() - began)

    def _guard_memory(self, slots: list[Slot]) -> int:
        """Returns how many more bytes jobs may take."""
        capacity, memory = self._ledger.capacity.memory, self._memory
        memory_of = {slot.grant.id: slot.memory for slot in slots if slot.process}
        running = sum(memory_of.values())
        used, available = running + self._pool.idle_memory(), memory.available()
        outside = memory.total - available - used
        headroom = min(capacity - used, available - memory.floor)
        self._ledger.readings = replace(
            self._ledger.readings,
            memory_used=used,
            memory_of=memory_of,
            memory_taken=memory_taken(outside, memory.total - memory.floor, capacity),
            short_of_memory=running > _SHORT_FROM * (used + headroom),
        )
        self._victims = {slot: then for slot, then in self._victims.items() if slot.process}
        if available < memory.floor / 2:
            self._pool.hurry()
        if headroom < 0:
            self._relieve(-headroom - self._pool.shed(-headroom), slots, running)
        return headroom

    def _relieve(self, shortfall: int, slots: list[Slot], running: int) -> None:
        if shortfall <= 0:
            return
        for victim, running_then in self._victims.items():
            shortfall -= victim.memory
            if running > running_then + _GROWTH_WHILE_STOPPING:
                victim.hurry()
        others = [slot for slot in slots if slot.process and slot not in self._victims]
        for slot in sorted(others, key=lambda slot: slot.reserved - slot.memory):
            if shortfall <= 0 or slot.memory <= slot.reserved:
                return
            shortfall -= slot.memory
            self._victims[slot] = running
            error = (
                f"The worker ran short of memory, and stopped this job at {slot.memory // MIB:,} "
                f"MiB. {slot.reserved // MIB:,} MiB were reserved for it, of the worker's "
                f"{self._ledger.capacity.memory // MIB:,} MiB."
            )
            slot.stop(Outcome.OUT_OF_MEMORY, error=error)

    def _cpu_seconds(self) -> tuple[float, float, float]:
        """Used so far by the jobs, by the worker itself and by the whole machine."""
        started = (pid for others in self._trees.values() for pid in others)
        headers = [process.header for process in self._pool.processes()]
        pids = (pid for header in headers for pid in (header.reaper, header.pid))
        jobs = footprint.cpu_seconds([self._fork_server.pid, *pids, *started])
        return jobs, footprint.cpu_seconds([os.getpid()]), machine.busy_seconds()

    def _read_load(self, now: float) -> None:
        (then, *before), after = self._last_load, self._cpu_seconds()
        self._last_load = (now, *after)
        seconds = now - then
        jobs, worker, everyone = (
            max(0.0, new - old) / seconds for old, new in zip(before, after, strict=True)
        )
        weight = 1 - math.exp(-seconds / _SMOOTHING_SECONDS)
        self._outside_cpus += weight * (max(0.0, everyone - jobs - worker) - self._outside_cpus)
        cores, capacity = len(machine.cores()), self._ledger.capacity.cpus
        self._ledger.readings = replace(
            self._ledger.readings,
            cpus_used=round(jobs, 2),
            cpus_taken=cpus_taken(self._outside_cpus, cores, capacity),
            gpu_load=gpus.load(self._devices),
        )
