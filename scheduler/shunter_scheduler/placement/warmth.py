"""Where the processes of named pools are warm, and whether to wait for a busy one."""

from math import inf

from shunter.limits import MIB
from shunter_scheduler.estimates import Sample
from shunter_scheduler.fleet.machines import Machine
from shunter_scheduler.placement.allocation import Allocation
from shunter_scheduler.placement.allocations import Allocations
from shunter_scheduler.queue.lanes import Lane

LEAST_MODEL = 16 * MIB  # A run that leaves less in its process has loaded nothing.


class Warmth:
    def __init__(self, allocations: Allocations) -> None:
        self._allocations = allocations
        self._load_seconds: dict[str, float] = {}  # of the latest run that loaded, by pool

    def observe(self, pool: str, sample: Sample) -> None:
        if sample.loaded_memory > max(LEAST_MODEL, sample.warm_memory / 2):
            self._load_seconds[pool] = sample.seconds

    def with_idle(self, lane: Lane) -> list[Machine]:
        """The workers that have both an idle warm process for it, and room."""
        pool = lane.need.sharing and lane.need.sharing.pool
        return [
            machine
            for machine in (self._machines(lane) if pool else ())
            if pool and self._has_idle(machine, pool) and machine.room_now().fits(lane.need.demand)
        ]

    def waits_until(self, lane: Lane, now: float) -> float:
        """Before this time, waiting for a busy process is quicker than loading another."""
        pool = lane.need.sharing and lane.need.sharing.pool
        if not pool or pool not in self._load_seconds or lane.profile.urgent:
            return -inf
        # Behind a backlog, a job has soon waited this long, and then more processes are loaded.
        until = lane.at(0).ready_at + self._load_seconds[pool] - lane.need.seconds
        if until <= now:
            return -inf
        busy = (each for machine in self._machines(lane) for each in self._busy(machine, pool))
        soonest = min((each.ends_at(now, each.need.seconds) for each in busy), default=inf)
        return until if soonest < until else -inf

    def _machines(self, lane: Lane) -> list[Machine]:
        return [m for pool in lane.need.pools for m in pool.machines.values() if m.usable]

    def _busy(self, machine: Machine, pool: str) -> list[Allocation]:
        return [
            allocation
            for allocation in self._allocations.on[machine].values()
            if allocation.slots
            and (sharing := machine.worker.sharing.get(allocation.profile.type))
            and sharing.pool == pool
        ]

    def _has_idle(self, machine: Machine, pool: str) -> bool:
        warm = machine.status.warm.get(pool, 0)
        return warm > 0 and warm > len(self._busy(machine, pool))
