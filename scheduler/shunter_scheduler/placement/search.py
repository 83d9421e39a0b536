"""Finds the worker on which a job can start now, without putting off a weightier one."""

from itertools import islice
from math import inf

from shunter_scheduler.fleet.machines import Machine
from shunter_scheduler.placement.allocations import Allocations
from shunter_scheduler.placement.reservations import Reservations
from shunter_scheduler.placement.shared_processes import SharedProcess
from shunter_scheduler.placement.warmth import Warmth
from shunter_scheduler.placement.yielding import Yielding
from shunter_scheduler.queue.lanes import Lane

COMPARED = 16  # workers of one pool


class Search:
    def __init__(
        self,
        allocations: Allocations,
        yielding: Yielding,
        warmth: Warmth,
        reservations: Reservations,
        cpu_cap: float,
    ) -> None:
        self.allocations = allocations
        self.yielding = yielding
        self.warmth = warmth
        self.reservations = reservations
        self.cpu_cap = cpu_cap
        self.latest: Machine | None = None  # to be offered a job

    def with_room(self, lane: Lane, over_cpu: bool = False) -> Machine | None:
        """The best worker with room. One that has been declining, or is not free yet, is last."""
        need, demand = lane.need, lane.need.demand
        self.reservations.passing = 0.0
        if self.latest and not over_cpu and self._may_fill(self.latest, lane):
            return self.latest
        best: tuple[tuple[int, bool, tuple[float, ...], float], Machine] | None = None
        for pool in need.pools:
            if not pool.free_slots or (best and best[0] < (0, False, pool.rank)):
                continue
            if over_cpu and self.yielding.applies_to(pool) and not lane.profile.urgent:
                continue  # it would only be told to yield
            extra = (self.cpu_cap - 1) * pool.model.capacity.cpus if over_cpu else 0.0
            for machine in islice(pool.with_room(demand, extra), COMPARED):
                ahead = bool(machine.ending) and not machine.room_now().fits(demand, extra)
                if ahead and (over_cpu or lane.profile.urgent or demand.alone):
                    continue
                if self.reservations.forbid(machine, need, ahead, over_cpu):
                    continue
                found = (machine.strikes, ahead, pool.rank, -machine.room.cpus), machine
                best = found if best is None or found[0] < best[0] else best
                if not machine.strikes and not ahead:
                    break
        return best and best[1]

    def _may_fill(self, machine: Machine, lane: Lane) -> bool:
        """If the lane could take every slot anyway, one worker's offers may as well go together."""
        need = lane.need
        return (
            need.pools == (machine.pool,)
            and lane.count >= machine.pool.free_slots
            and machine.usable
            and not machine.strikes
            and machine.room_now().fits(need.demand)
            and not self.reservations.forbid(machine, need)
        )

    def with_warm_process(self, lane: Lane) -> Machine | None:
        for machine in self.warmth.with_idle(lane) if lane.need.sharing else ():
            if not self.reservations.forbid(machine, lane.need):
                return machine
        return None

    def shared_process(self, lane: Lane) -> SharedProcess | None:
        for process in self.allocations.processes.with_room(lane.profile, lane.need):
            # Or a process that is always refilled would keep a weightier job out for ever.
            if not self.reservations.forbid(process.machine, lane.need):
                return process
        return None

    def with_lighter_runs(self, lane: Lane, weight: float) -> Machine | None:
        """A worker whose runs can yield to it."""
        if self.allocations.processes.of(lane.profile):
            return None  # They are not ranked, so their CPUs would seem free for ever more.
        for machine in self.yielding.machines_for(lane, weight):
            kept = self.reservations.on(machine)
            # A job that lacks more than CPUs waits for runs to end, and slowing them puts that off.
            if kept is None or machine.room.fits(kept.demand, inf):
                return machine
        return None
