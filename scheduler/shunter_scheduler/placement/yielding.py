"""Under `smart`, lighter runs yield their CPUs to weightier jobs, and compete for them again."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from heapq import heapify, heappop, heappush
from math import inf, sqrt
from operator import attrgetter

from shunter.protocol.yielding import LEAST_SPEED
from shunter_scheduler.estimates.values import KNOWN_AFTER
from shunter_scheduler.fleet.machines import CPU_ROUNDING, Machine, Pool
from shunter_scheduler.fleet.needs import width
from shunter_scheduler.model import Yield
from shunter_scheduler.placement.allocation import Allocation, Rank
from shunter_scheduler.placement.allocations import Allocations
from shunter_scheduler.placement.giving_way import FLOOD
from shunter_scheduler.placement.ranking import Ranking
from shunter_scheduler.policies import HEAVY, weigh
from shunter_scheduler.queue.backlog import Backlog
from shunter_scheduler.queue.lanes import Lane
from shunter_scheduler.queue.lines import URGENT, channel_of
from shunter_scheduler.queue.upkeep import SLICE

OUTWEIGH = 1.5  # times a run's weight, for a waiting job to take its CPU
AGE_STEP = 0.3  # a run is weighed again when its age has grown by this part
SOONEST = 0.05  # seconds between two weighings of a run
COMPARED = 16  # workers of one pool
_WORK_LEFT = attrgetter("work_left")


class Yielding:
    def __init__(self, backlog: Backlog, allocations: Allocations) -> None:
        self._backlog = backlog
        self._allocations = allocations
        self._timers: list[tuple[float, int]] = []
        self._crowded: set[Machine] = set()  # where some run yields
        # Workers with a free slot, by the lightest run that has a CPU there.
        self._by_lightest: dict[Pool, list[tuple[Rank, Machine]]] = {}
        self._listed: dict[Machine, tuple[Rank, Machine]] = {}

    def applies_to(self, pool: Pool) -> bool:
        return pool.has_spare_slots and self._backlog.policy.name == "smart"

    def enter(self, allocation: Allocation, now: float, weight: float | None = None) -> None:
        """Rank a new offer or run, by the weight that it had while it waited if that is known."""
        # A shared process mostly waits, and slowing it would slow all its jobs for one run's sake.
        if allocation.process or not self.applies_to(allocation.machine.pool):
            return
        if weight is None:
            self._reweigh(allocation, now)
        else:
            allocation.work_left = allocation.need.seconds * allocation.turns
            self._rank(allocation, weight)
            self._look_again(allocation, now + max(AGE_STEP * allocation.need.seconds, SOONEST))

    def restart(self, now: float) -> None:
        """Call when the policy has changed."""
        for allocation in self._allocations.all.values():
            ranking = self._allocations.rankings[allocation.machine]
            ranking.remove(allocation)
            self._allocations.touched[ranking] = None
            self.enter(allocation, now)

    def refresh(self, now: float) -> None:
        """Weigh again a slice of the runs that have grown older."""
        timers, runs = self._timers, self._allocations.all
        for _ in range(SLICE):
            if not timers or timers[0][0] > now:
                break
            at, run_id = heappop(timers)
            if self._is_set(at, run_id):
                self._reweigh(runs[run_id], now)
        if len(timers) > 2 * len(runs) + SLICE:
            timers[:] = [timer for timer in timers if self._is_set(*timer)]
            heapify(timers)

    @property
    def wake_at(self) -> float:
        """A run's weight matters only while another job wants its CPU."""
        timers = self._timers
        while timers and not self._is_set(*timers[0]):
            heappop(timers)
        return timers[0][0] if timers and (self._crowded or self._backlog.shelves.front) else inf

    def weight_on(self, machine: Machine, lane: Lane, weight: float) -> float:
        """Runs that overrun do not count against a job of their type that is far more important."""
        profile, seconds = lane.profile, lane.need.gittins_seconds
        if not seconds or not (overrun := self._backlog.activity.overruns.get(profile.type)):
            return weight
        runs = self._allocations.rankings[machine].runs
        alike = [a.profile.priority for a in runs if a.profile.type == profile.type]
        if weight < HEAVY and alike and profile.priority > OUTWEIGH * min(alike):
            return weight * (seconds + overrun) / seconds
        return weight

    def machines_for(self, lane: Lane, weight: float) -> Iterator[Machine]:
        """Workers where the job has a slot and memory, and the CPUs once lighter runs yield."""
        demand = lane.need.demand
        for pool in filter(self.applies_to, lane.need.pools):
            members = list(pool.machines.values()) if len(pool.machines) == 1 else self._best(pool)
            for machine in members:
                if (
                    machine.usable
                    and machine.room_now().fits(demand, inf)
                    and self._outweighs(lane, self.weight_on(machine, lane, weight), machine)
                ):
                    yield machine

    def settle(self, now: float) -> list[Yield]:
        """Divide the CPUs of each worker whose runs have changed."""
        actions = []
        for ranking in self._allocations.touched:
            machine = ranking.machine
            if ranking.yielding or machine.room.cpus < -CPU_ROUNDING or machine.ending:
                before = ranking.yielding
                self._divide(ranking, now)
                if ranking.yielding != before and machine.worker.id in machine.pool.machines:
                    actions.append(Yield(machine.worker, [a.run.id for a in ranking.yielding]))
        if self._allocations.touched:
            self._relist()
            self._allocations.touched.clear()
        return actions

    def _best(self, pool: Pool) -> list[Machine]:
        self._relist()
        return [machine for _, machine in self._by_lightest.get(pool, [])[: -COMPARED - 1 : -1]]

    def _relist(self) -> None:
        for ranking in self._allocations.touched:
            machine, pool = ranking.machine, ranking.machine.pool
            if listed := self._listed.pop(machine, None):
                order = self._by_lightest[pool]
                del order[bisect_left(order, listed)]
                if not order:
                    del self._by_lightest[pool]
            if ranking.runs and machine.room.slots > 0:
                served = len(ranking.runs) - len(ranking.yielding)
                listed = self._listed[machine] = ranking.ranks[max(served - 1, 0)], machine
                insort(self._by_lightest.setdefault(pool, []), listed)

    def _outweighs(self, lane: Lane, weight: float, machine: Machine) -> bool:
        worker, ranking = machine.worker, self._allocations.rankings[machine]
        # A run that yields keeps its slot, so the last slots are kept for ever weightier jobs.
        scarcity = max((worker.slots - worker.capacity.cpus) / machine.room.slots, 1.0)
        factor = OUTWEIGH * sqrt(scarcity)
        keeping = ranking.count_from(lane.channel, weight / factor)
        cpus = worker.capacity.cpus - machine.status.cpus_taken + CPU_ROUNDING
        left = cpus - min(lane.need.demand.cpus, worker.capacity.cpus)
        kept = ranking.cpus_of_first(keeping)
        if (not kept or kept <= left) and lane.channel != URGENT:
            kept += sum(each.run.needs.cpus for each in _spared(lane, weight, ranking, keeping))
        return not kept or kept <= left

    def _divide(self, ranking: Ranking, now: float) -> None:
        machine, change_speed = ranking.machine, self._allocations.change_speed
        served, left = ranking.divide()
        before, ranking.yielding = ranking.yielding, ranking.yielding_after(served)
        (self._crowded.add if ranking.yielding else self._crowded.discard)(machine)
        slowed_work = sum(map(_WORK_LEFT, ranking.yielding))
        self._backlog.activity.slowed_work += slowed_work - ranking.slowed_work
        ranking.slowed_work = slowed_work
        first = ranking.yielding[:1]
        for allocation in set(before).symmetric_difference(ranking.yielding) | {
            *before[:1],
            *first,
        }:
            if allocation.run.id not in self._allocations.on.get(machine, ()):
                continue
            speed = 1.0
            if allocation in first:
                speed = min(max(left / allocation.run.needs.cpus, LEAST_SPEED), 1.0)
            elif first and allocation.rank and allocation.rank > ranking.ranks[served]:
                speed = LEAST_SPEED
            resumed = speed > 2 * allocation.speed
            change_speed(allocation, speed, now)
            if resumed:
                step = max(AGE_STEP * allocation.age(now), SOONEST)
                self._look_again(allocation, min(now + step, allocation.reweigh_at))

    def _reweigh(self, allocation: Allocation, now: float) -> None:
        backlog, jobs, profile = self._backlog, allocation.run.jobs, allocation.profile
        if profile.urgent or not jobs:
            self._rank(allocation, 0.0)
            return
        age = allocation.age(now) / allocation.turns
        machine = allocation.machine
        slowed = self._allocations.rankings[machine].slowed_work / machine.worker.capacity.cpus
        candidate = backlog.weigher.running_candidate(jobs[0], allocation.need, age, slowed, now)
        allocation.work_left = candidate.seconds * allocation.turns
        weight, lasts = weigh(backlog.policy, candidate, now)
        self._rank(allocation, weight)
        step = (
            AGE_STEP * max(age, min(candidate.seconds, allocation.need.seconds)) * allocation.turns
        )
        self._look_again(allocation, now + max(min(lasts, step / allocation.speed), SOONEST))

    def _rank(self, allocation: Allocation, weight: float) -> None:
        channel, run_id = channel_of(allocation.profile), allocation.run.id
        weight = max(weight, allocation.least_weight)
        ranking = self._allocations.rankings[allocation.machine]
        ranking.remove(allocation)
        ranking.add(allocation, (channel, -weight, -run_id if channel == URGENT else run_id))
        self._allocations.touched[ranking] = None

    def _look_again(self, allocation: Allocation, at: float) -> None:
        if at != allocation.reweigh_at:
            allocation.reweigh_at = at
            heappush(self._timers, (at, allocation.run.id))

    def _is_set(self, at: float, run_id: int) -> bool:
        allocation = self._allocations.all.get(run_id)
        return bool(allocation and allocation.rank and allocation.reweigh_at == at)


def _spared(lane: Lane, weight: float, ranking: Ranking, keeping: int) -> set[Allocation]:
    """Lighter runs that do not yield to this lane's jobs all the same."""
    profile, spared = lane.profile, set()
    # Against a run of higher priority, a flood weighs as one long job.
    if lane.count >= FLOOD and weight < HEAVY:
        turns = max(lane.count / width(lane.need), 1.0)
        lighter = ranking.runs[keeping : ranking.count_from(lane.channel, weight / turns)]
        spared = {each for each in lighter if each.profile.priority > profile.priority}
    if lane.need.samples < KNOWN_AFTER:  # It only seems shorter than its like for being untried.
        due = lane.at(0).deadline or -inf
        spared.update(
            each
            for each in ranking.runs[keeping:]
            if each.profile.type == profile.type
            and each.profile.declared == profile.declared
            and each.profile.priority >= profile.priority
            and channel_of(each.profile) == lane.channel
            and (weight < HEAVY or any((job.deadline or inf) <= due for job in each.run.jobs))
        )
    return spared
