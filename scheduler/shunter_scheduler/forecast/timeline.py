"""Plays the front of the queue forward on the workers, with typical times."""

from heapq import heapify, heappop, heappush

from shunter.protocol.wire import Resources
from shunter_scheduler.fleet.machines import Demand, Machine, Pool, Room
from shunter_scheduler.fleet.needs import Need

COMPARED = 3  # workers of one pool, from those that are free first


class Future:
    """One worker from now on."""

    def __init__(self, machine: Machine, now: float) -> None:
        self.machine = machine
        self.at = now  # of its latest start
        self.room = machine.room_now().copy()
        self.ends: list[tuple[float, Resources, int]] = [
            (
                allocation.ends_at(now, allocation.need.seconds),
                allocation.run.needs,
                allocation.slots,
            )
            for allocation in machine.allocations.values()
        ]
        self.ends.sort(key=lambda end: end[0])

    def __lt__(self, other: "Future") -> bool:
        return self.machine < other.machine

    def free_at(self) -> float:
        has_room = self.room.slots > 0 and self.room.cpus > 0
        return self.at if has_room or not self.ends else self.ends[0][0]

    def soonest(self, demand: Demand) -> tuple[float, int, Room] | None:
        """When it has room, how many runs must end first, and its room then."""
        room, at, ended = self.room.copy(), self.at, 0
        while not room.fits(demand):
            if ended == len(self.ends):
                return None
            at, needs, slots = self.ends[ended]
            room.give(needs, slots)
            ended += 1
        return at, ended, room


class Timeline:
    def __init__(self, now: float) -> None:
        self._now = now
        self._pools: dict[Pool, list[tuple[float, Future]]] = {}

    def start(self, need: Need, book: bool) -> tuple[float, Machine] | None:
        """When and where such a job starts next. With `book`, later jobs come after it."""
        best = None
        taken = []
        for pool in need.pools:
            heap = self._futures(pool)
            for _ in range(min(COMPARED, len(heap))):
                future = heappop(heap)[1]
                taken.append((heap, future))
                found = future.soonest(need.demand)
                if found and (best is None or found[0] < best[0]):
                    best = *found, future
        if best and book:
            at, ended, room, future = best
            future.ends = [*future.ends[ended:], (at + need.seconds, *room.admit(need.demand))]
            future.ends.sort(key=lambda end: end[0])
            future.at, future.room = at, room
        for heap, future in taken:
            heappush(heap, (future.free_at(), future))
        return (best[0], best[3].machine) if best else None

    def _futures(self, pool: Pool) -> list[tuple[float, Future]]:
        if pool not in self._pools:
            futures = [Future(m, self._now) for m in pool.machines.values() if m.in_service]
            self._pools[pool] = [(future.free_at(), future) for future in futures]
            heapify(self._pools[pool])
        return self._pools[pool]
