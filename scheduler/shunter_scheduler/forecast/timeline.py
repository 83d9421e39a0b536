"""Plays the front of the queue forward on the workers, with typical times."""

from heapq import heapify, heappop, heappush, heapreplace
from math import inf
from operator import attrgetter
from typing import NamedTuple

from shunter.protocol.wire import Resources
from shunter_scheduler.fleet.machines import Demand, Machine, Pool, Room
from shunter_scheduler.placement.allocation import Allocation, Rank
from shunter_scheduler.placement.allocations import Allocations
from shunter_scheduler.placement.yielding import OUTWEIGH
from shunter_scheduler.queue.lanes import Lane

COMPARED = 3  # workers of one pool, from those that are free first
_AT = attrgetter("at")


class Ending(NamedTuple):
    at: float
    needs: Resources
    slots: int
    rank: Rank | None  # if it can yield


def expected_ends(
    machine: Machine, allocations: Allocations, now: float
) -> dict[Allocation, float]:
    """Runs that yield take turns on the CPUs as those come free."""
    ends = {each: each.ends_at(now, each.need.seconds) for each in allocations.on[machine].values()}
    if slowed := allocations.rankings[machine].yielding:
        yielding = set(slowed)
        frees = sorted(end for each, end in ends.items() if each not in yielding) or [now]
        for each in filter(ends.__contains__, slowed):
            ends[each] += (frees[0] - now) * (1 - each.speed)
            heapreplace(frees, ends[each])
    return ends


class Future:
    """One worker from now on."""

    def __init__(self, machine: Machine, allocations: Allocations, now: float) -> None:
        self.machine = machine
        self.at = now  # of its latest start
        self.room = machine.room_now().copy()
        self.ends = [
            Ending(end, allocation.run.needs, allocation.slots, allocation.rank)
            for allocation, end in expected_ends(machine, allocations, now).items()
        ]
        self.ends.sort(key=_AT)

    def __lt__(self, other: "Future") -> bool:
        return self.machine < other.machine

    def free_at(self) -> float:
        has_room = self.room.slots > 0 and self.room.cpus > 0
        return self.at if has_room or not self.ends else self.ends[0].at

    def soonest(self, demand: Demand, outranks: Rank) -> tuple[float, int, Room] | None:
        """When it has room, how many runs must end first, and its room then."""
        room, at, ended = self.room.copy(), self.at, 0
        yielded = [end.needs.cpus if end.rank and end.rank > outranks else 0 for end in self.ends]
        extra_cpus = sum(yielded)
        while not room.fits(demand, extra_cpus):
            if ended == len(self.ends):
                return None
            at, needs, slots, _ = self.ends[ended]
            room.give(needs, slots)
            extra_cpus -= yielded[ended]
            ended += 1
        return at, ended, room


class Timeline:
    def __init__(self, allocations: Allocations, now: float) -> None:
        self._allocations = allocations
        self._now = now
        self._pools: dict[Pool, list[tuple[float, Future]]] = {}

    def start(self, lane: Lane, book: bool) -> tuple[float, Machine] | None:
        """When and where such a job starts next. With `book`, later jobs come after it."""
        need, outranks = lane.need, (lane.channel, -lane.weight / OUTWEIGH, inf)
        best = None
        taken = []
        for pool in need.pools:
            heap = self._futures(pool)
            for _ in range(min(COMPARED, len(heap))):
                future = heappop(heap)[1]
                taken.append((heap, future))
                found = future.soonest(need.demand, outranks)
                if found and (best is None or found[0] < best[0]):
                    best = *found, future
        if best and book:
            at, ended, room, future = best
            booked = Ending(at + need.seconds, *room.admit(need.demand), None)
            future.ends = sorted([*future.ends[ended:], booked], key=_AT)
            future.at, future.room = at, room
        for heap, future in taken:
            heappush(heap, (future.free_at(), future))
        return (best[0], best[3].machine) if best else None

    def _futures(self, pool: Pool) -> list[tuple[float, Future]]:
        if pool not in self._pools:
            serving = (machine for machine in pool.machines.values() if machine.in_service)
            futures = [Future(machine, self._allocations, self._now) for machine in serving]
            self._pools[pool] = [(future.free_at(), future) for future in futures]
            heapify(self._pools[pool])
        return self._pools[pool]
