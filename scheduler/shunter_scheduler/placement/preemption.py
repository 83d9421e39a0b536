"""Which runs are stopped: for jobs that cannot wait, and where a stop loses little."""

from collections.abc import Container, Iterable, Iterator
from functools import partial
from math import inf

from shunter_scheduler.fleet.machines import Machine
from shunter_scheduler.fleet.needs import Need
from shunter_scheduler.model import Job, Preempt
from shunter_scheduler.placement.allocation import Allocation
from shunter_scheduler.placement.allocations import Allocations
from shunter_scheduler.placement.reservations import RESERVATIONS, Reservations
from shunter_scheduler.placement.yielding import OUTWEIGH, Yielding
from shunter_scheduler.queue.backlog import Backlog
from shunter_scheduler.queue.lanes import Entry, Lane, Timing

RESTART_SECONDS = 1.0  # what it is taken to cost to stop a run and resume it


class Preemption:
    def __init__(
        self,
        backlog: Backlog,
        allocations: Allocations,
        yielding: Yielding,
        reservations: Reservations,
        cpu_cap: float,
        now: float,
    ) -> None:
        self.backlog = backlog
        self.allocations = allocations
        self.yielding = yielding
        self.reservations = reservations
        self.cpu_cap = cpu_cap
        self.now = now
        self.wake_at = inf
        self._returns: dict[Allocation, Entry] = {}  # where preemptible runs would stand if stopped

    def can_hurry(self, lane: Lane) -> bool:
        """Whether a near deadline could get it room that its weight does not."""
        crowds = self.cpu_cap > 1 and not all(map(self.yielding.applies_to, lane.need.pools))
        return crowds or bool(self.allocations.preemptible)

    def is_pressed(self, lane: Lane) -> bool:
        """Whether it is urgent, or could miss its deadline by waiting for room."""
        if lane.profile.urgent:
            return True
        if lane.timing is not Timing.DUE or not self.can_hurry(lane):
            return False
        job = lane.at(0)
        assert job.deadline is not None
        # Half its time is the margin for estimates that rest on little.
        at = job.deadline - max(2 * lane.need.upper, (job.deadline - job.ready_at) / 2)
        if at > self.now:
            self.wake_at = min(self.wake_at, at)
        return at <= self.now or self._room_comes_too_late(lane)

    def _room_comes_too_late(self, lane: Lane) -> bool:
        deadline = lane.at(0).deadline
        assert deadline is not None
        soonest = self.reservations.soonest(lane.need)
        return soonest is not None and soonest.at + 2 * lane.need.upper > deadline

    def preempt(self, lane: Lane) -> Iterator[Preempt]:
        taken: set[Machine] = set(self.reservations.made)
        for place in range(min(lane.count, RESERVATIONS)):
            job = lane.at(place)
            if not lane.profile.urgent:
                assert job.deadline is not None
                if job.deadline <= self.now:
                    return
                if not self._room_comes_too_late(lane):
                    wait = max(job.deadline - self.now, lane.need.upper) / 8
                    self.wake_at = min(self.wake_at, self.now + wait)
                    return
            stopped = self._victims(lane.need, self._stoppable(lane, place), taken)
            if not stopped:
                return
            taken.add(stopped[0].machine)
            yield from _stop(stopped)
            if lane.profile.limit:
                return

    def make_way(self, lane: Lane) -> Iterator[Preempt]:
        """Stop far lighter runs that have saved their progress, for a job that finds no room."""
        waited, outweighed = self.now - lane.at(0).ready_at, (lane.channel, -lane.weight / OUTWEIGH)
        lighter = [
            each
            for each in self._resumable()
            if each.stopping
            or (self._is_cheap_to_stop(each, waited) and self._if_back(each)[:2] > outweighed)
        ]
        soonest = self.reservations.soonest(lane.need) if lighter else None
        if soonest and soonest.at > self.now + RESTART_SECONDS:
            yield from _stop(self._victims(lane.need, lighter, self.reservations.made))

    def move_slowed(self) -> Iterator[Preempt]:
        """Stop a slowed run that has saved its progress, if another worker has a CPU for it."""
        if any(allocation.stopping for allocation in self._resumable()):
            return  # one at a time, or several would count on the same room
        for each in self._resumable():
            slowed_for = self.now - each.speed_since - RESTART_SECONDS
            if each.speed >= 0.5 or not self._is_cheap_to_stop(each, slowed_for):
                continue
            free = (m for pool in each.need.pools for m in pool.with_room(each.need.demand))
            if any(m is not each.machine and not self.reservations.on(m) for m in free):
                yield from _stop([each])
                return

    def _stoppable(self, lane: Lane, place: int) -> Iterator[Allocation]:
        """Preemptible runs, less those that would go first again and take their room back."""
        entry = (
            self.backlog.weigher.rank(lane, lane.at(place), self.now)[0] if place else lane.entry
        )
        for allocation in _outranked(lane.at(place), self.allocations.preemptible.values()):
            if lane.profile.urgent or allocation.stopping or entry < self._if_back(allocation):
                yield allocation

    def _if_back(self, allocation: Allocation) -> Entry:
        if allocation not in self._returns:
            self._returns[allocation] = self.backlog.rank_if_back(allocation.run.jobs[0], self.now)
        return self._returns[allocation]

    def _is_cheap_to_stop(self, allocation: Allocation, wait: float) -> bool:
        """Once a wait has cost as much as the stop would. At full speed, that is after a save."""
        short = allocation.unsaved(self.now) - wait
        if short > 0 and allocation.speed < 0.5:
            self.wake_at = min(self.wake_at, self.now + 2 * short + RESTART_SECONDS)
        return short <= 0

    def _resumable(self) -> Iterator[Allocation]:
        runs = self.allocations.resumable.values() if self.backlog.policy.name == "smart" else ()
        return (allocation for allocation in runs if allocation.run.jobs)

    def _victims(
        self, need: Need, stoppable: Iterable[Allocation], taken: Container[Machine]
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
            can_yield = bool(self.allocations.rankings[machine].runs)
            extra_cpus = inf if can_yield else (self.cpu_cap - 1) * machine.worker.capacity.cpus
            allocations.sort(
                key=lambda allocation: (
                    allocation.stopping,
                    -allocation.profile.priority,
                    -allocation.unsaved(self.now),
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
        return min(choices, key=partial(_loss, now=self.now), default=[])


def _outranked(job: Job, allocations: Iterable[Allocation]) -> Iterator[Allocation]:
    for allocation in allocations:
        if allocation.run.id in allocation.machine.ending or not allocation.run.jobs:
            continue
        theirs = allocation.run.jobs[0].deadline
        sooner = theirs is None or (job.deadline is not None and job.deadline < theirs)
        if job.profile.urgent or (sooner and allocation.profile.priority <= job.profile.priority):
            yield allocation


def _stop(allocations: list[Allocation]) -> Iterator[Preempt]:
    for allocation in allocations:
        if not allocation.stopping:
            allocation.stopping = True
            yield Preempt(allocation.run.id)


def _loss(allocations: list[Allocation], now: float) -> tuple[int, float]:
    fresh = [allocation for allocation in allocations if not allocation.stopping]
    return len(fresh), sum(allocation.unsaved(now) for allocation in fresh)
