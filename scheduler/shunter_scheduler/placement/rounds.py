"""One round of decisions: down the order of waiting jobs, offering each that can start."""

from bisect import bisect_right
from heapq import heappop, heappush
from math import inf

from shunter_scheduler.fleet.machines import Machine
from shunter_scheduler.model import Action
from shunter_scheduler.placement import chunks
from shunter_scheduler.placement.allocations import Allocations
from shunter_scheduler.placement.giving_way import buried, needier
from shunter_scheduler.placement.offers import Offers
from shunter_scheduler.placement.preemption import Preemption
from shunter_scheduler.placement.reservations import Reservations
from shunter_scheduler.placement.search import Search
from shunter_scheduler.placement.shared_processes import SharedProcess
from shunter_scheduler.placement.warmth import Warmth
from shunter_scheduler.placement.yielding import Yielding
from shunter_scheduler.policies import HEAVY
from shunter_scheduler.queue.backlog import Backlog
from shunter_scheduler.queue.lanes import Entry, Lane, Timing
from shunter_scheduler.queue.lines import Line
from shunter_scheduler.queue.upkeep import Upkeep

UNCLAIMED = 500  # offers, past which those for shared processes could expire in a queue
CLAIM_SECONDS = 0.01
BACKFILL_DEPTH = 200  # lanes of one shelf that are searched for a job short enough to pass
MOST_PASSED = 400  # lanes in one round, after which only the first of each shelf is tried
HURRIED = 8  # lanes of one shelf that may start over the CPU budget, or preempt


class Round:
    def __init__(
        self,
        backlog: Backlog,
        upkeep: Upkeep,
        allocations: Allocations,
        yielding: Yielding,
        warmth: Warmth,
        cpu_cap: float,
        now: float,
    ) -> None:
        self.backlog = backlog
        self.upkeep = upkeep
        self.allocations = allocations
        self.warmth = warmth
        self.now = now
        self.actions: list[Action] = []
        self._queue = backlog.shelves.front[:]  # a heap
        self.reservations = reservations = Reservations(allocations, now)
        self.search = Search(allocations, yielding, warmth, reservations, cpu_cap)
        self.preemption = Preemption(backlog, allocations, yielding, reservations, cpu_cap, now)
        self.offers = Offers(backlog, allocations, yielding, reservations, self._queue, now)
        self._wake_at = inf
        self._stuck: set[Lane] = set()
        self._refiled = 0
        self._overdue: dict[Lane, Entry] = {}

    @property
    def wake_at(self) -> float:
        return min(self._wake_at, self.reservations.wake_at, self.preemption.wake_at)

    def play(self) -> None:
        backlog, queue, pools = self.backlog, self._queue, self.backlog.fleet.pools
        for line in backlog.lines.values():
            self._promote_oldest(line)
        while queue:
            entry = heappop(queue)
            lane = entry[-1]
            if lane.shelf is None or lane in self._stuck:
                continue
            overdue = self._overdue.get(lane) is entry
            if lane.entry is not entry and not overdue:
                continue
            movable = self.allocations.preemptible or self.allocations.processes
            if not movable and not any(pool.free_slots for pool in pools):
                return
            if self.allocations.window.opens_at > self.now and not lane.profile.urgent:
                self._wake_at = min(self._wake_at, self.allocations.window.opens_at)
                return
            self._consider(lane, entry, overdue, excused=overdue or lane.profile.urgent)
        if self.allocations.resumable:
            self.actions += self.preemption.move_slowed()

    def _consider(self, lane: Lane, entry: Entry, overdue: bool, excused: bool) -> None:
        """An `excused` job gives its turn to no other. The turn, `entry`, may be another's."""
        backlog, now, shelf = self.backlog, self.now, lane.shelf
        if shelf is None:
            return
        limit = lane.profile.limit
        if not backlog.is_current(lane) or (limit and backlog.limits.opens_at(limit) > now):
            backlog.refile(lane, now)
            self._refiled += 1
            if self._refiled > self.upkeep.slice and lane.shelf is not shelf:
                self._wake_at = now  # the rest of this shelf waits for the next round
                return
            self._requeue(lane, shelf)
            # It keeps this turn. Otherwise each lane of its type might sink in turn, all at once.
            if (shelf := lane.shelf) is None:
                return
        if not overdue and (
            changed := self.upkeep.check_overrun(lane.profile.type, lane.need.seconds, now)
        ):
            self._requeue_all(changed)
            self._requeue(lane, shelf)
            return
        if lane.need.sharing and self._joins_or_waits(lane, shelf, overdue):
            return
        machine = self.search.with_warm_process(lane) or self.search.with_room(lane)
        over_cpu = False
        weight = lane.weight if entry[-1] is lane and not overdue else -entry[1]
        if machine is None:
            machine = self.search.with_lighter_runs(lane, weight)
            over_cpu = machine is not None
        if machine is None and self.preemption.is_pressed(lane):
            machine = (
                self.search.with_room(lane, over_cpu=True) if self.search.cpu_cap > 1 else None
            )
            over_cpu = machine is not None
            if machine is None and self.allocations.preemptible:
                self.actions += self.preemption.preempt(lane)
        if machine is None:
            if self.allocations.resumable and len(self._stuck) < HURRIED:
                self.actions += self.preemption.make_way(lane)
            self._pass_over(lane, shelf)
            if overdue:
                self._hand_on_turn(lane, entry)
        elif not excused and (other := self._gives_way_to(lane, machine)):
            heappush(self._queue, entry)
            self._consider(other, entry, overdue=False, excused=True)
        else:
            self._offer(lane, machine, over_cpu, overdue, entry)
            self._requeue(lane, shelf)

    def _joins_or_waits(self, lane: Lane, shelf: list[Entry], overdue: bool) -> bool:
        """Whether it needs no slot now: it joins a shared process, or gains by waiting."""
        need, now = lane.need, self.now
        if need.sharing and need.sharing.per_process > 1:
            if len(self.allocations.offers) >= UNCLAIMED:
                self._wake_at = min(self._wake_at, now + CLAIM_SECONDS)
                return True
            if process := self.search.shared_process(lane):
                self._offer(lane, process.machine, False, overdue, lane.entry, process)
                self._requeue(lane, shelf)
            return process is not None
        until = chunks.fills_until(lane, self.backlog)
        if until <= now and not self.search.with_warm_process(lane):
            until = self.warmth.waits_until(lane, now)
        if until > now:
            self._wake_at = min(self._wake_at, until)
            self._stuck.add(lane)
            self._queue_from(shelf, bisect_right(shelf, lane.entry))
        return until > now

    def _requeue(self, lane: Lane, old_shelf: list[Entry]) -> None:
        if old_shelf:
            self._queue_from(old_shelf, 0)
        if lane.shelf and lane.shelf is not old_shelf:
            heappush(self._queue, lane.entry)
        if lane.profile.limit:
            for freed in self.backlog.limits.unpark(self.now):
                self.backlog.refile(freed, self.now)
                heappush(self._queue, freed.entry)

    def _requeue_all(self, reweighed: list[Lane]) -> None:
        for lane in reweighed:
            if lane.shelf:
                self._queue_from(lane.shelf, 0)

    def _queue_from(self, shelf: list[Entry], start: int, longest: float = inf) -> None:
        for place in range(start, min(len(shelf), BACKFILL_DEPTH)):
            lane = shelf[place][-1]
            if lane.need.upper <= longest and lane not in self._stuck:
                heappush(self._queue, shelf[place])
                return

    def _pass_over(self, lane: Lane, shelf: list[Entry]) -> None:
        self._stuck.add(lane)
        self.reservations.blocked.append(lane.need)
        if len(self._stuck) > MOST_PASSED:
            return
        behind = bisect_right(shelf, lane.entry)
        if self.reservations.passing > 0:
            self._queue_from(shelf, behind, self.reservations.passing)
        elif any(pool.has_idle() for pool in lane.need.pools):
            self._queue_from(shelf, behind)  # other programs may leave room for a little less
        if self.preemption.can_hurry(lane) and behind <= HURRIED:
            for entry in shelf[behind:HURRIED]:
                if entry[-1].timing is Timing.DUE:
                    heappush(self._queue, entry)

    def _promote_oldest(self, line: Line) -> None:
        if not line.ages or self.backlog.policy.name != "smart":
            return
        since, job, lane = line.ages[0]
        bearable = self.backlog.weigher.bearable_delay(
            line, yields=lane.need.gittins_seconds is not None
        )
        if line.starvation_guard.is_due(job, since, bearable, self.now):
            weight = inf if line.starvation_guard.full else HEAVY
            entry = self._overdue[lane] = (lane.channel, -weight, -inf, 0, lane)
            heappush(self._queue, entry)

    def _hand_on_turn(self, lane: Lane, entry: Entry) -> None:
        """An overdue job that waits for other workers must not let those behind it starve."""
        if any(pool.free_slots for pool in lane.need.pools) and self.reservations.soonest(
            lane.need
        ):
            return
        oldest = (age[-1] for age in self.backlog.line(lane.profile).ages[:BACKFILL_DEPTH])
        if heir := next((other for other in oldest if other not in self._stuck), None):
            turn = self._overdue[heir] = (*entry[:4], heir)
            heappush(self._queue, turn)

    def _gives_way_to(self, lane: Lane, machine: Machine) -> Lane | None:
        other = needier(self.backlog, lane, machine.pool, self._stuck)
        if other and not self.preemption.is_pressed(lane):
            return other
        return buried(self.backlog, lane, self._stuck, self.now)

    def _offer(
        self,
        lane: Lane,
        machine: Machine,
        over_cpu: bool,
        overdue: bool,
        turn: Entry,
        process: SharedProcess | None = None,
    ) -> None:
        self.search.latest = machine
        self.actions.append(self.offers.make(lane, machine, over_cpu, overdue, turn, process))
        self._requeue_all(self.upkeep.count_offer(lane.profile.user, self.now))
        if line := self.backlog.lines.get((False, lane.profile.group)):
            self._promote_oldest(line)
