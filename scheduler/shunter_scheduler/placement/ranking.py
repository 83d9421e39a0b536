"""The runs of one worker, in the order in which they get its CPUs."""

from bisect import bisect_left, bisect_right
from itertools import accumulate, compress
from math import inf

from shunter_scheduler.fleet.machines import Machine
from shunter_scheduler.placement.allocation import Allocation, Rank

MOSTLY_WAITS = 0.25  # of a CPU: a job that uses no more has nothing to yield
CROWDING = 0.1  # of a CPU: an excess that is not worth slowing a job for


class Ranking:
    """Parallel lists, so that sums over hundreds of runs are quick."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.yielding: list[Allocation] = []  # the weightiest first
        self.slowed_work = 0.0  # what remains of those
        self.ranks: list[Rank] = []
        self.runs: list[Allocation] = []
        self._cpus: list[float] = []
        self._can_yield: list[bool] = []
        self._capacity = machine.worker.capacity.cpus
        self._one = min(self._capacity, 1.0)

    def add(self, allocation: Allocation, rank: Rank) -> None:
        place, cpus = bisect_left(self.ranks, rank), allocation.run.needs.cpus
        allocation.rank = rank
        self.ranks.insert(place, rank)
        self.runs.insert(place, allocation)
        self._cpus.insert(place, cpus)
        self._can_yield.insert(place, cpus > MOSTLY_WAITS * self._one)

    def remove(self, allocation: Allocation) -> None:
        if allocation.rank:
            place = bisect_left(self.ranks, allocation.rank)
            del self.ranks[place], self.runs[place], self._cpus[place], self._can_yield[place]
            allocation.rank = None

    def count_from(self, channel: int, weight: float) -> int:
        """How many runs weigh this much or more."""
        return bisect_right(self.ranks, (channel, -weight, inf))

    def cpus_of_first(self, count: int) -> float:
        return sum(self._cpus[:count])

    def divide(self) -> tuple[int, float]:
        """How many runs get all the CPU that they need, and what that leaves for the next."""
        totals = list(accumulate(self._cpus))
        served = bisect_right(totals, self._capacity + CROWDING * self._one)
        return served, max(self._capacity - totals[served - 1], 0.0) if served else 0.0

    def yielding_after(self, served: int) -> list[Allocation]:
        return list(compress(self.runs[served:], self._can_yield[served:]))
