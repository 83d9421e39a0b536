"""Room that is kept for jobs that do not fit yet, so that lighter ones do not put them off."""

from collections.abc import Container, Iterable
from itertools import chain, islice
from math import inf
from operator import itemgetter

from msgspec import Struct

from shunter_scheduler.fleet.machines import Demand, Machine, Pool, Room
from shunter_scheduler.fleet.needs import Need
from shunter_scheduler.placement.allocations import Allocations

SHORTLIST = 12  # workers of one pool that are compared, so that a large fleet costs no more
RESERVATIONS = 4  # in one pool
OVERRUN_SECONDS = 0.05  # past a reservation's time, when it is made anew


class Reservation(Struct):
    machine: Machine
    at: float
    demand: Demand
    room: Room  # what will be free then, before the job takes its part

    def allows(self, need: Need, now: float, extra_cpus: float = 0.0) -> bool:
        """Whether the reserved job would still start on time if this one started now."""
        if now + need.upper <= self.at:
            return True
        room = self.room.copy()
        room.admit(need.demand)
        return room.fits(self.demand, extra_cpus)


class Reservations:
    """Those of one round. Each is made only once another job could pass the one that waits."""

    def __init__(self, allocations: Allocations, now: float) -> None:
        self.made: dict[Machine, Reservation] = {}
        self.blocked: list[Need] = []  # of the jobs that have none yet, the weightiest first
        self.passing = 0.0  # the longest job that the latest search would have let pass
        self.wake_at = inf
        self._allocations = allocations
        self._now = now
        self._counts: dict[Pool, int] = {}

    def on(self, machine: Machine) -> Reservation | None:
        if self.blocked:
            self.make_in(machine.pool)
        return self.made.get(machine)

    def make_in(self, pool: Pool) -> None:
        """Make the reservations that a start in this pool must respect."""
        most, counts = min(RESERVATIONS, len(pool.machines)), self._counts
        place = 0
        while place < len(self.blocked) and counts.get(pool, 0) < most:
            if pool not in self.blocked[place].pools:
                place += 1
            elif found := self.soonest(self.blocked.pop(place), self.made):
                self.made[found.machine] = found
                counts[found.machine.pool] = counts.get(found.machine.pool, 0) + 1

    def forbid(
        self, machine: Machine, need: Need, ahead: bool = False, over_cpu: bool = False
    ) -> bool:
        """Whether a start on this worker would put off a weightier job."""
        kept, now = self.on(machine), self._now
        if kept is None:
            return False
        if over_cpu:  # it may crowd the reserved job's CPUs, but take nothing else from it
            return not kept.allows(need, now, inf)
        if ahead:  # the worker would give it the first room that comes free, again and again
            return True
        if kept.allows(need, now):
            return False
        if kept.at > now:  # An overrun is no event, yet it may put the reservation off.
            self.wake_at = min(self.wake_at, kept.at + OVERRUN_SECONDS)
        self.passing = max(self.passing, kept.at - now)
        return True

    def soonest(self, need: Need, taken: Container[Machine] = ()) -> Reservation | None:
        """On the worker that can take it first, if running jobs use their upper times."""
        best = None
        for pool in need.pools:
            for machine in _shortlist(pool):
                if machine.usable and machine not in taken:
                    found = self._soonest_on(machine, need.demand)
                    if found and (best is None or found.at < best.at):
                        best = found
        return best

    def _soonest_on(self, machine: Machine, demand: Demand) -> Reservation | None:
        room, at, now = machine.room.copy(), self._now, self._now
        ends = [
            (now if each.stopping else each.ends_at(now, each.need.upper), each)
            for run_id, each in self._allocations.on[machine].items()
            if run_id not in machine.ending
        ]
        ends.sort(key=itemgetter(0))
        for end, allocation in ends:
            if end > at and room.fits(demand):
                break
            at = end
            room.give(allocation.run.needs, allocation.slots)
        return Reservation(machine, at, demand, room) if room.fits(demand) else None


def _shortlist(pool: Pool) -> Iterable[Machine]:
    if len(pool.machines) <= SHORTLIST:
        return pool.machines.values()
    emptiest = [entry[-1] for order in (pool.by_memory, pool.by_cpus) for entry in order[-4:]]
    usable = (machine for machine in pool.machines.values() if machine.usable)
    return islice(chain(emptiest, usable), SHORTLIST)
