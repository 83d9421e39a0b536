"""Slows the jobs that the scheduler tells to yield, by suspending them in short cycles.

That needs no privilege, can be undone, and works under a container's CPU quota. A job is slowed
only for as long as others really want the CPUs, so it speeds up even if the dispatcher is away.
"""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, repeat

from shunter.protocol.yielding import LEAST_SPEED, speeds
from shunter.worker.executor import footprint
from shunter.worker.executor.slot import Slot

LONGEST_SUSPENSION = 0.5  # far below any network timeout
_SHORTEST_CYCLE = 0.1  # that of a CPU quota
_SHORTEST_RUN = LEAST_SPEED * LONGEST_SUSPENSION
_SURVEY_SECONDS = 0.05
_SURVEY_SHARE = 0.05  # of a CPU, however many threads the jobs have
_FULL_SPEED = 0.95  # from which a job is left alone


@dataclass
class _Cycle:
    wanted: float = 0.0  # CPUs, when it last ran
    was_waiting: bool = True  # at the survey before that
    speed: float = 1.0
    since: float = 0.0  # its latest suspension or resumption

    def switch_at(self, suspended: bool) -> float:
        seconds = max(_SHORTEST_CYCLE, _SHORTEST_RUN / self.speed)
        if self.speed >= _FULL_SPEED:
            return 0.0 if suspended else float("inf")
        return self.since + seconds * (1 - self.speed if suspended else self.speed)


class Throttle:
    def __init__(self, cpus: float) -> None:
        self._cpus = cpus
        self._order: Sequence[int] = ()
        self._told = threading.Event()
        self._cycles: dict[Slot, _Cycle] = {}
        self._taken = 0.0  # CPUs that the other jobs want
        self._survey_at = 0.0

    def tell(self, grants: Sequence[int]) -> None:
        """These yield from now on, the weightiest first. From any thread."""
        if grants != self._order:
            self._order = grants
            if not self._cycles:
                self._told.set()

    def run(self, slots: Callable[[], list[Slot]]) -> None:
        """Runs for ever, on a thread of its own."""
        try:
            while True:
                self._told.clear()
                self._told.wait(self.step(slots(), time.monotonic()))
        finally:
            for slot in self._cycles:
                slot.suspender.close()

    def step(self, slots: list[Slot], now: float) -> float | None:
        """Returns the seconds until the next step, or None if no job is to yield."""
        if now >= self._survey_at:
            began = time.thread_time()
            self._survey(slots)
            cost = time.thread_time() - began
            self._survey_at = now + max(_SURVEY_SECONDS, cost / _SURVEY_SHARE)
        wake_at = self._survey_at
        for slot, cycle in self._cycles.items():
            if now >= cycle.switch_at(slot.suspender.suspended):
                self._switch(slot, cycle)
            wake_at = min(wake_at, cycle.switch_at(slot.suspender.suspended))
        return max(wake_at - time.monotonic(), 0.0) if self._order or self._cycles else None

    def _survey(self, slots: list[Slot]) -> None:
        by_grant = {slot.grant.id: slot for slot in slots}
        yielding = [by_grant[grant] for grant in self._order if grant in by_grant]
        before = self._cycles
        self._cycles = {slot: before.pop(slot, _Cycle()) for slot in yielding}
        for slot in before:
            slot.suspender.resume()
        if not yielding:
            self._taken = 0.0
            return
        taken = sum(_wanted(slot) for slot in slots if slot not in self._cycles)
        # It falls slowly, or every short wait of a weightier job would cost that job its CPU.
        self._taken = max(taken, (self._taken + taken) / 2)
        for slot, cycle in self._cycles.items():
            if not slot.suspender.suspended:
                cycle.was_waiting, cycle.wanted = not cycle.wanted, _wanted(slot)
        wanted = [cycle.wanted for cycle in self._cycles.values()]
        handed_out = chain(speeds(self._cpus - self._taken, wanted), repeat(LEAST_SPEED))
        for cycle, speed in zip(self._cycles.values(), handed_out, strict=False):
            # One that has only just woken may be about to wait again, or to end.
            cycle.speed = speed if cycle.wanted and not cycle.was_waiting else 1.0

    def _switch(self, slot: Slot, cycle: _Cycle) -> None:
        cycle.since = time.monotonic()
        if slot.suspender.suspended:
            slot.suspender.resume()
        elif _wanted(slot):  # A job that waits has nothing to yield.
            slot.suspend()


def _wanted(slot: Slot) -> float:
    """Threads that are ready to run. Unlike CPU time, crowding and quotas do not lower that."""
    process = slot.process
    if not process or not process.header.pid:
        return 1.0  # it is about to start
    return sum(map(footprint.ready_threads, (process.header.pid, *slot.descendants)))
