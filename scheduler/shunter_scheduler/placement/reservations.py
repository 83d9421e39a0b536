"""Room that is kept for a job that does not fit yet, and which running jobs could make way."""

from collections.abc import Container, Iterable, Iterator
from itertools import chain, islice
from math import inf
from operator import itemgetter

from msgspec import Struct

from shunter_scheduler.fleet.machines import Demand, Machine, Pool, Room
from shunter_scheduler.fleet.needs import Need
from shunter_scheduler.model import Job
from shunter_scheduler.placement.allocations import Allocation

SHORTLIST = 12  # workers of one pool that are compared, so that a large fleet costs no more


class Reservation(Struct):
    machine: Machine
    at: float
    demand: Demand
    room: Room  # what will be free then, before the job takes its part

    def spares(self, demand: Demand) -> bool:
        """Whether the job would still fit on time beside this one."""
        room = self.room.copy()
        room.admit(demand)
        return room.fits(self.demand)


def reserve(need: Need, taken: Container[Machine], now: float) -> Reservation | None:
    """On the worker that can take it soonest, if running jobs use their upper times."""
    best = None
    for pool in need.pools:
        for machine in _shortlist(pool):
            if machine.usable and machine not in taken:
                found = _soonest(machine, need.demand, now)
                if found and (best is None or found.at < best.at):
                    best = found
    return best


def _shortlist(pool: Pool) -> Iterable[Machine]:
    if len(pool.machines) <= SHORTLIST:
        return pool.machines.values()
    emptiest = [entry[-1] for order in (pool.by_memory, pool.by_cpus) for entry in order[-4:]]
    usable = (machine for machine in pool.machines.values() if machine.usable)
    return islice(chain(emptiest, usable), SHORTLIST)


def _soonest(machine: Machine, demand: Demand, now: float) -> Reservation | None:
    room, at = machine.room.copy(), now
    ends = [
        (now if allocation.stopping else allocation.ends_at(now, allocation.need.upper), allocation)
        for run_id, allocation in machine.allocations.items()
        if run_id not in machine.ending
    ]
    ends.sort(key=itemgetter(0))
    for end, allocation in ends:
        if end > at and room.fits(demand):
            break
        at = end
        room.give(allocation.run.needs, allocation.slots)
    return Reservation(machine, at, demand, room) if room.fits(demand) else None


def victims(
    need: Need, stoppable: Iterable[Allocation], taken: Container[Machine], cpu_cap: float
) -> list[Allocation]:
    """Runs on one worker whose stop makes room for the job, losing as little work as may be."""
    by_machine: dict[Machine, list[Allocation]] = {}
    for allocation in stoppable:
        if (
            allocation.machine.pool in need.pools
            and allocation.machine.usable
            and allocation.machine not in taken
        ):
            by_machine.setdefault(allocation.machine, []).append(allocation)
    choices = []
    for machine, allocations in by_machine.items():
        can_yield = bool(machine.ranking.runs)
        extra_cpus = inf if can_yield else (cpu_cap - 1) * machine.worker.capacity.cpus
        allocations.sort(
            key=lambda allocation: (
                allocation.stopping,
                -allocation.profile.priority,
                allocation.since,
            )
        )
        room = machine.room.copy()
        for allocation in allocations:
            room.give(allocation.run.needs, allocation.slots)
        if not room.fits(need.demand, extra_cpus):
            continue
        stopped = []
        for allocation in allocations:  # spare each that can be spared, the most valuable first
            room.take(allocation.run.needs, allocation.slots)
            if not room.fits(need.demand, extra_cpus):
                room.give(allocation.run.needs, allocation.slots)
                stopped.append(allocation)
        if stopped:
            choices.append(stopped)
    return min(choices, key=_loss, default=[])


def outranked(job: Job, allocations: Iterable[Allocation]) -> Iterator[Allocation]:
    for allocation in allocations:
        if allocation.run.id in allocation.machine.ending or not allocation.run.jobs:
            continue
        theirs = allocation.run.jobs[0].deadline
        sooner = theirs is None or (job.deadline is not None and job.deadline < theirs)
        if job.profile.urgent or (sooner and allocation.profile.priority <= job.profile.priority):
            yield allocation


def _loss(allocations: list[Allocation]) -> tuple[int, float]:
    fresh = [allocation for allocation in allocations if not allocation.stopping]
    return len(fresh), -sum(allocation.since for allocation in fresh)
