"""Makes the forecast from a bounded part of the backlog.

The first jobs are played forward one by one. Behind them each lane is cut into a few stretches,
which drain at the pace of the workers that can run them.
"""

from collections import Counter
from heapq import heapify, heappop, heappush, nsmallest
from itertools import chain, islice
from math import inf, isfinite
from operator import attrgetter, itemgetter

from msgspec import Struct

from shunter.protocol.wire import Resources
from shunter_scheduler import words
from shunter_scheduler.estimates.values import KNOWN_AFTER
from shunter_scheduler.fleet.machines import Machine, Pool
from shunter_scheduler.fleet.needs import Need, width
from shunter_scheduler.forecast.snapshot import Alike, Forecast, Mark, Queue, Turn, kind, start_of
from shunter_scheduler.forecast.timeline import Timeline, expected_ends
from shunter_scheduler.model import Job
from shunter_scheduler.placement.allocations import Allocations
from shunter_scheduler.placement.giving_way import buried
from shunter_scheduler.placement.packing import PACK_SECONDS
from shunter_scheduler.queue.backlog import Backlog
from shunter_scheduler.queue.lanes import Lane, Timing
from shunter_scheduler.queue.lines import Line

TURNS = 100
WAITING_CPUS = 0.2  # A type that uses no more mostly waits.
CROWD = 20  # waiting jobs of such a type, for which a shared process is suggested
LANES = 100  # of those that compete, and again of those set aside
STRETCHES = 4
RUNS = 2000
RISKS = 1000  # waiting jobs whose deadlines are looked at
TYPE_NAMES = 10_000


class _Sight(Struct):
    """A lane, and what has been worked out about it."""

    lane: Lane
    place: int  # in the forecast
    alike: Alike
    first_room: float | None = None  # none if it cannot start as things stand
    paused: bool = False


def survey(backlog: Backlog, allocations: Allocations, now: float) -> Forecast:
    return _Survey(backlog, allocations, now).make()


class _Survey:
    def __init__(self, backlog: Backlog, allocations: Allocations, now: float) -> None:
        self.backlog = backlog
        self.allocations = allocations
        self.now = now
        self.timeline = Timeline(allocations, now)
        self.forecast = Forecast(
            at=now,
            queues=[_queue(*key, line) for key, line in backlog.lines.items() if line.depth],
            policy=None if backlog.policy.function else backlog.policy,
            paused_types=sorted(backlog.paused),
            paused_groups=sorted(backlog.fleet.paused),
            dedicated_only=sorted(backlog.fleet.dedicated_only),
            online=_online(backlog.fleet.pools),
        )
        self._first_rooms: dict[object, tuple[float, Machine] | None] = {}

    def make(self) -> Forecast:
        backlog, forecast = self.backlog, self.forecast
        shelves = [entry[-1].shelf or [] for entry in backlog.shelves.front[:LANES]]
        competing = nsmallest(LANES, chain.from_iterable(shelf[:LANES] for shelf in shelves))
        aside = nsmallest(LANES, (a for n in backlog.lines.values() for a in n.ages_aside[:LANES]))
        lanes = [entry[-1] for entry in competing] + [age[-1] for age in aside]
        sights = [self._look_at(lane) for lane in lanes]
        moving = [sight for sight in sights if sight.first_room is not None]
        self._mark(moving)
        self._play_front([sight for sight in moving if not sight.alike.obstacle])
        self._note_runs()
        self._find_risks(sights)
        stuck = [sight.alike.obstacle for sight in sights if not sight.paused]
        active = any(
            allocation.started or allocation.machine.in_service
            for allocation in self.allocations.all.values()
        )
        if stuck and not moving and not active:
            forecast.stalled = f"Jobs are waiting, none is running, and none can start: {stuck[0]}."
        return forecast

    def _look_at(self, lane: Lane) -> _Sight:
        forecast, profile, need, head = self.forecast, lane.profile, lane.need, lane.at(0)
        alike = Alike(
            self.backlog.weigher.candidate(lane, head, self.now),
            lane.weight if isfinite(lane.weight) else None,
            by_deadline=lane.timing is Timing.DUE,
        )
        sight = _Sight(lane, len(forecast.alikes), alike)
        forecast.alikes.append(alike)
        forecast.seconds.setdefault(profile.type, need.seconds)
        timed = self.backlog.policy.heeds_deadlines and not profile.urgent
        for has_deadline in (head.deadline is not None,) if timed else (False, True):
            forecast.kinds.setdefault(kind(profile, has_deadline), sight.place)

        if not need.pools or profile.type in self.backlog.paused:
            alike.obstacle = self._unserved(lane)
            sight.paused = alike.obstacle.endswith(" paused")
            return sight
        key = need.shape, any(pool.has_spare_slots for pool in need.pools) and lane.weight
        if key not in self._first_rooms:
            self._first_rooms[key] = self.timeline.start(lane, book=False)
        if (found := self._first_rooms[key]) is None:
            alike.obstacle = _out_of_service(need)
            return sight
        sight.first_room = found[0]
        if profile.type not in forecast.mostly_waiting and self._would_gain_by_sharing(lane):
            forecast.mostly_waiting.append(profile.type)
        alike.pace = need.seconds / width(need)
        if limit := profile.limit:
            opens_at = self.backlog.limits.opens_at(limit)
            if opens_at > self.now:
                alike.obstacle = f"held back by {words.limit(limit)}"
                sight.first_room = max(found[0], opens_at if opens_at < inf else self.now)
            if limit.concurrency:
                alike.pace = max(alike.pace, need.seconds / limit.concurrency)
            if limit.rate:
                alike.pace = max(alike.pace, limit.rate.seconds / limit.rate.starts)
        return sight

    def _would_gain_by_sharing(self, lane: Lane) -> bool:
        need, profile = lane.need, lane.profile
        return (
            not (need.sharing or profile.resources or profile.declared.cpus or profile.solo)
            and need.samples >= KNOWN_AFTER
            and need.demand.cpus <= WAITING_CPUS
            and need.seconds > PACK_SECONDS
            and max(lane.count, len(self.backlog.by_type[profile.type])) >= CROWD
            and not any(pool.free_slots for pool in need.pools)
        )

    def _unserved(self, lane: Lane) -> str:
        forecast, profile = self.forecast, lane.profile
        if reason := words.unserved(
            profile,
            self.backlog.paused,
            self.backlog.fleet.paused,
            forecast.dedicated_only,
            forecast.online,
        ):
            return reason
        if not self.backlog.fleet.pools_for(profile):
            if profile.mismatched_versions:
                return f"no online worker has a version of {profile.type} that takes its arguments"
            return f"no online worker has the job type {profile.type}"
        memory = max(profile.declared.memory or 0, profile.least_memory)
        needs = Resources(profile.declared.cpus or 0, memory, dict(profile.resources))
        largest = self.backlog.fleet.pools_for(profile)[-1].model.capacity
        short = " and ".join(needed for needed, _ in words.shortfall(needs, largest))
        return f"needs {short or 'a larger worker'}, and no worker with that much is available"

    def _mark(self, sights: list[_Sight]) -> None:
        """Forecast the start of a few jobs in each lane."""
        by_weight, by_deadline = [], []
        for sight in sights:
            lane = sight.lane
            places = sorted({(lane.count - 1) * n // STRETCHES for n in range(STRETCHES + 1)})
            for before, place in zip([-1, *places], places, strict=False):
                job = lane.at(place)
                due = job.deadline if sight.alike.by_deadline else None
                mark = Mark(job.ready_at if due is None else due, job.id, inf)
                sight.alike.marks.insert(0 if lane.profile.urgent else STRETCHES, mark)
                stretch = sight, mark, place, place - before
                by_weight.append((_rank(lane, job), *stretch))
                if due is not None or lane.profile.urgent:
                    by_deadline.append(((lane.channel, due or 0.0), *stretch))
        edf = self.backlog.policy.name == "edf"
        for stretches in (by_weight, by_deadline):
            drained: dict[Pool, float] = {}
            for _, sight, mark, place, jobs in sorted(stretches, key=itemgetter(0)):
                need, head = sight.lane.need, sight.alike.head
                assert sight.first_room is not None
                each = need.seconds / width(need)
                ahead = min(drained.get(pool, 0.0) for pool in need.pools) + (jobs - 1) * each
                start = sight.first_room + max(ahead, place * sight.alike.pace)
                if not sight.lane.profile.limit:
                    drained.update({p: max(drained.get(p, 0.0), ahead + each) for p in need.pools})
                if stretches is by_weight or edf:
                    mark.start = start
                elif sight.alike.by_deadline:  # it comes to the front once it is pressed for time
                    pressed_at = mark.time - head.seconds_upper - head.lead
                    mark.start = min(mark.start, max(start, pressed_at))

    def _play_front(self, sights: list[_Sight]) -> None:
        heap = [(_rank(sight.lane, sight.lane.at(0)), 0, sight) for sight in sights]
        if heap and (first := buried(self.backlog, min(heap)[2].lane, (), self.now)):
            heap = [((rank[0], -inf) if s.lane is first else rank, 0, s) for rank, _, s in heap]
        heapify(heap)
        ahead: Counter[Pool] = Counter()
        while heap and len(self.forecast.turns) < TURNS:
            _, place, sight = heappop(heap)
            lane, job = sight.lane, sight.lane.at(place)
            # Of jobs that share a slot, the last takes it.
            fills_slot = (place + 1) % round(lane.need.jobs_at_once) == 0
            if (found := self.timeline.start(lane, book=fills_slot)) is None:
                continue
            start, machine = found
            if sight.alike.by_deadline:
                start = max(min(start, start_of(sight.alike, job) or start), sight.first_room or 0)
            reason = self._reason(lane.need, machine, ahead[machine.pool], start)
            self.forecast.turns[job.id] = Turn(sight.place, start, reason, start > self.now)
            ahead.update(lane.need.pools)
            if place + 1 < lane.count and not lane.profile.limit:
                heappush(heap, (_rank(lane, lane.at(place + 1)), place + 1, sight))

    def _reason(self, need: Need, machine: Machine, ahead: int, start: float) -> str:
        if start <= self.now:
            return "about to start"
        room, name = machine.room_now(), machine.worker.name
        demand = need.demand
        needs = Resources(demand.cpus, demand.memory, dict(demand.named))
        short = words.shortfall(needs, Resources(room.cpus, room.memory, room.named))
        parts = []
        if demand.alone:
            parts.append("needs a worker to itself")
        elif room.slots > 0 and short:
            parts.append(f"needs {' and '.join(needed for needed, _ in short)}")
        elif not any(pool.free_slots for pool in need.pools):
            parts.append("all slots that can run it are busy")
        if ahead:
            parts.append(f"{words.count(ahead, 'job')} {'is' if ahead == 1 else 'are'} ahead of it")
        return "; ".join([*parts, f"worker {name} should have room"])

    def _note_runs(self) -> None:
        forecast = self.forecast
        machines = {each.machine: None for each in islice(self.allocations.all.values(), RUNS)}
        for machine in machines:
            ranking = self.allocations.rankings[machine]
            yielding = set(ranking.yielding)
            ahead = [a for a in ranking.runs if a.started and a not in yielding]
            latest = max(ahead, key=attrgetter("since"), default=None)
            for allocation, finish in expected_ends(machine, self.allocations, self.now).items():
                if not (allocation.started and allocation.run.jobs):
                    continue
                job = allocation.run.jobs[0]
                forecast.running[job.id] = allocation.since, finish
                forecast.seconds.setdefault(allocation.profile.type, allocation.need.seconds)
                if allocation in yielding and latest and latest.run.jobs:
                    ids = (each.id for each in allocation.run.jobs)  # A chunk has many.
                    forecast.yielding.update(dict.fromkeys(ids, latest.run.jobs[0].id))
                if job.deadline is not None and self.now < job.deadline < finish:
                    forecast.at_risk.append(job.id)

    def _find_risks(self, sights: list[_Sight]) -> None:
        """Deadlines that are still ahead, but that the forecast misses."""
        suspects = [s for s in sights if s.alike.by_deadline or not self._has_no_deadlines(s.lane)]
        for sight in suspects:
            lane, most = sight.lane, max(RISKS // len(suspects), 2)
            # The head has the nearest deadline, and the tail the longest wait.
            places = chain(
                range(most // 2), range(max(lane.count - most // 2, most // 2), lane.count)
            )
            for job in map(lane.at, islice(places, lane.count)):
                if job.deadline is not None and job.deadline > self.now:
                    turn = self.forecast.turns.get(job.id)
                    start = turn.start if turn else start_of(sight.alike, job)
                    if start is None or start + lane.need.seconds > job.deadline:
                        self.forecast.at_risk.append(job.id)

    def _has_no_deadlines(self, lane: Lane) -> bool:
        return self.backlog.policy.heeds_deadlines and not lane.profile.urgent


def _rank(lane: Lane, job: Job) -> tuple[float, ...]:
    """Where a job behind the head would stand, if the lane's weight held."""
    sign = -1 if lane.profile.urgent else 1
    time = job.deadline if lane.timing is Timing.DUE else job.ready_at
    return *lane.entry[:2], sign * (time or 0.0), sign * job.id


def _out_of_service(need: Need) -> str:
    machines = [machine for pool in need.pools for machine in islice(pool.machines.values(), 20)]
    if any(machine.in_service for machine in machines):
        return "other programs have taken the memory that it needs on its workers"
    if all(machine.status.draining for machine in machines):
        return "the workers that can run it are shutting down"
    return "the workers that can run it are not taking offers"


def _queue(urgent: bool, group: str | None, line: Line) -> Queue:
    channel = "urgent" if urgent else "general" if group is None else "dedicated"
    oldest = min(line.ages[:1] + line.ages_aside[:1])[0]
    return Queue(channel, group, line.depth, oldest, max(line.work, 0.0))


def _online(pools: list[Pool]) -> dict[str, list[str] | None]:
    types: dict[str, dict[str, str] | None] = {}
    budget = TYPE_NAMES
    for pool in pools:
        has = pool.model.types
        for group in pool.model.groups:
            so_far = types.get(group, {})
            budget -= len(has or ())
            types[group] = None if has is None or so_far is None or budget < 0 else so_far | has
    return {group: None if names is None else list(names) for group, names in types.items()}
