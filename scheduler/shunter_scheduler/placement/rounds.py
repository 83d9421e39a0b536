"""One round of decisions: down the order of waiting jobs, offering each that can start."""

from bisect import bisect_right
from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import islice
from math import inf

from shunter.protocol.spec import DEFAULT_PRIORITY, Sharing
from shunter_scheduler.fleet.machines import Machine, Pool
from shunter_scheduler.fleet.needs import Need, assess, sharing_on
from shunter_scheduler.model import Action, Level, Offer, Preempt
from shunter_scheduler.placement import chunks
from shunter_scheduler.placement.allocations import OFFER_SECONDS, Allocation, Allocations
from shunter_scheduler.placement.giving_way import buried, needier
from shunter_scheduler.placement.packing import in_turn, most_at_once, pack_size
from shunter_scheduler.placement.reservations import Reservation, outranked, reserve, victims
from shunter_scheduler.placement.shared_processes import SharedProcess
from shunter_scheduler.placement.warmth import Warmth
from shunter_scheduler.placement.yielding import Yielding
from shunter_scheduler.policies import HEAVY
from shunter_scheduler.queue.backlog import Backlog
from shunter_scheduler.queue.lanes import Entry, Lane, Timing
from shunter_scheduler.queue.lines import DEDICATED, URGENT, Line

UNSHARED = Sharing()
UNCLAIMED = 500  # offers, past which those for shared processes could expire in a queue
CLAIM_SECONDS = 0.01
BACKFILL_DEPTH = 200  # lanes of one shelf that are searched for a job short enough to pass
MOST_PASSED = 400  # lanes in one round, after which only the first of each shelf is tried
HURRIED = 8  # lanes of one shelf that may start over the CPU budget, or preempt
COMPARED = 16  # workers of one pool
RESERVATIONS = 4  # in one pool
OVERRUN_SECONDS = 0.05  # past a reservation's time, when it is made anew


class Round:
    def __init__(
        self,
        backlog: Backlog,
        allocations: Allocations,
        yielding: Yielding,
        warmth: Warmth,
        cpu_cap: float,
        now: float,
    ) -> None:
        self.backlog = backlog
        self.allocations = allocations
        self.yielding = yielding
        self.warmth = warmth
        self.cpu_cap = cpu_cap
        self.now = now
        self.actions: list[Action] = []
        self.reservations: dict[Machine, Reservation] = {}
        self.wake_at = inf
        self._queue = backlog.front[:]  # a heap
        self._blocked: list[Lane] = []  # reserving is put off until a job could pass them
        self._stuck: set[Lane] = set()
        self._refiled = 0
        self._reserved: dict[Pool, int] = {}
        self._overdue: dict[Lane, Entry] = {}
        self._returns: dict[Allocation, Entry] = {}  # where preemptible runs would stand if stopped
        self._passing = 0.0  # the longest job that the last search would have let pass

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
            self._consider(lane, entry, overdue, excused=overdue or lane.profile.urgent)

    def _consider(self, lane: Lane, entry: Entry, overdue: bool, excused: bool) -> None:
        """An `excused` job gives its turn to no other. The turn, `entry`, may be another's."""
        backlog, now, shelf = self.backlog, self.now, lane.shelf
        if shelf is None:
            return
        limit = lane.profile.limit
        if not backlog.is_current(lane) or (limit and backlog.limits.opens_at(limit) > now):
            backlog.refile(lane, now)
            self._refiled += 1
            if self._refiled > backlog.slice and lane.shelf is not shelf:
                self.wake_at = now  # the rest of this shelf waits for the next round
                return
            self._requeue(lane, shelf)
            # It keeps this turn. Otherwise each lane of its type might sink in turn, all at once.
            if (shelf := lane.shelf) is None:
                return
        if not overdue and (
            changed := backlog.check_overrun(lane.profile.type, lane.need.seconds, now)
        ):
            self._requeue_all(changed)
            self._requeue(lane, shelf)
            return
        if lane.need.sharing and self._joins_or_waits(lane, shelf, overdue):
            return
        machine = self._find_warm(lane) or self._find(lane)
        over_cpu = False
        weight = lane.weight if entry[-1] is lane and not overdue else -entry[1]
        if machine is None:
            machine = self._find_yielding(lane, weight)
            over_cpu = machine is not None
        if machine is None and self._is_pressed(lane):
            machine = self._find(lane, over_cpu=True) if self.cpu_cap > 1 else None
            over_cpu = machine is not None
            if machine is None and self.allocations.preemptible:
                self._preempt(lane)
        if machine is None:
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
                self.wake_at = min(self.wake_at, now + CLAIM_SECONDS)
                return True
            for process in self.allocations.processes.with_room(lane.profile, need):
                # Or a process that is always refilled would keep a weightier job out for ever.
                if not self._delays_reservation(process.machine, need, ahead=False, over_cpu=False):
                    self._offer(lane, process.machine, False, overdue, lane.entry, process)
                    self._requeue(lane, shelf)
                    return True
            return False
        until = chunks.fills_until(lane, self.backlog)
        if until <= now and not self._find_warm(lane):
            until = self.warmth.waits_until(lane, now)
        if until > now:
            self.wake_at = min(self.wake_at, until)
            self._stuck.add(lane)
            self._queue_from(shelf, bisect_right(shelf, lane.entry))
        return until > now

    def _find_warm(self, lane: Lane) -> Machine | None:
        for machine in self.warmth.with_idle(lane) if lane.need.sharing else ():
            if not self._delays_reservation(machine, lane.need, ahead=False, over_cpu=False):
                return machine
        return None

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
        self._blocked.append(lane)
        if len(self._stuck) > MOST_PASSED:
            return
        behind = bisect_right(shelf, lane.entry)
        if self._passing > 0:
            self._queue_from(shelf, behind, self._passing)
        elif any(pool.has_idle() for pool in lane.need.pools):
            self._queue_from(shelf, behind)  # other programs may leave room for a little less
        if self._can_hurry(lane) and behind <= HURRIED:
            for entry in shelf[behind:HURRIED]:
                if entry[-1].timing is Timing.DUE:
                    heappush(self._queue, entry)

    def _can_hurry(self, lane: Lane) -> bool:
        """Whether a near deadline could get it room that its weight does not."""
        crowds = self.cpu_cap > 1 and not all(map(self.yielding.applies_to, lane.need.pools))
        return crowds or bool(self.allocations.preemptible)

    def _promote_oldest(self, line: Line) -> None:
        if not line.ages or self.backlog.policy.name != "smart":
            return
        since, job, lane = line.ages[0]
        bearable = self.backlog.bearable_delay(line, yields=lane.need.gittins_seconds is not None)
        if line.starvation_guard.is_due(job, since, bearable, self.now):
            weight = inf if line.starvation_guard.full else HEAVY
            entry = self._overdue[lane] = (lane.channel, -weight, -inf, 0, lane)
            heappush(self._queue, entry)

    def _hand_on_turn(self, lane: Lane, entry: Entry) -> None:
        """An overdue job that waits for other workers must not let those behind it starve."""
        if any(pool.free_slots for pool in lane.need.pools) and reserve(lane.need, (), self.now):
            return
        oldest = (age[-1] for age in self.backlog.line(lane.profile).ages[:BACKFILL_DEPTH])
        if heir := next((other for other in oldest if other not in self._stuck), None):
            turn = self._overdue[heir] = (*entry[:4], heir)
            heappush(self._queue, turn)

    def _find(self, lane: Lane, over_cpu: bool = False) -> Machine | None:
        """The best worker with room. One that has been declining, or is not free yet, is last."""
        need, demand = lane.need, lane.need.demand
        self._passing = 0.0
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
                if self._delays_reservation(machine, need, ahead, over_cpu):
                    continue
                found = (machine.strikes, ahead, pool.rank, -machine.room.cpus), machine
                best = found if best is None or found[0] < best[0] else best
                if not machine.strikes and not ahead:
                    break
        return best and best[1]

    def _find_yielding(self, lane: Lane, weight: float) -> Machine | None:
        """A worker whose lighter runs can yield to it."""
        if self.allocations.processes.of(lane.profile):
            return None  # They are not ranked, so their CPUs would seem free for ever more.
        for machine in self.yielding.machines_for(lane, weight):
            if not self._lacks_more_than_cpus(machine):
                return machine
        return None

    def _lacks_more_than_cpus(self, machine: Machine) -> bool:
        """Whether a weightier job waits for runs to end there, which slowing them would put off."""
        if self._blocked:
            self._reserve_in(machine.pool)
        kept = self.reservations.get(machine)
        return kept is not None and not machine.room.fits(kept.demand, inf)

    def _delays_reservation(
        self, machine: Machine, need: Need, ahead: bool, over_cpu: bool
    ) -> bool:
        if self._blocked:
            self._reserve_in(machine.pool)
        kept = self.reservations.get(machine)
        if kept is None:
            return False
        if over_cpu:  # it may crowd the reserved job's CPUs, but take nothing else from it
            room = kept.room.copy()
            room.admit(need.demand)
            return self.now + need.upper > kept.at and not room.fits(kept.demand, inf)
        if ahead:  # the worker would give it the first room that comes free, again and again
            return True
        if allows(kept, need, self.now):
            return False
        if kept.at > self.now:  # An overrun is no event, yet it may put the reservation off.
            self.wake_at = min(self.wake_at, kept.at + OVERRUN_SECONDS)
        self._passing = max(self._passing, kept.at - self.now)
        return True

    def _reserve_in(self, pool: Pool) -> None:
        """Make the reservations that a start in this pool must respect."""
        most = min(RESERVATIONS, len(pool.machines))
        if self._reserved.get(pool, 0) >= most:
            return
        for lane in [lane for lane in self._blocked if pool in lane.need.pools]:
            self._blocked.remove(lane)
            if found := reserve(lane.need, self.reservations, self.now):
                self._keep(found)
                if self._reserved.get(pool, 0) >= most:
                    return

    def _keep(self, reservation: Reservation) -> None:
        machine = reservation.machine
        self.reservations[machine] = reservation
        self._reserved[machine.pool] = self._reserved.get(machine.pool, 0) + 1

    def _gives_way_to(self, lane: Lane, machine: Machine) -> Lane | None:
        other = needier(self.backlog, lane, machine.pool, self._stuck)
        if other and not self._is_pressed(lane):
            return other
        return buried(self.backlog, lane, self._stuck, self.now)

    def _is_pressed(self, lane: Lane) -> bool:
        """Whether it is urgent, or could miss its deadline by waiting for room."""
        if lane.profile.urgent:
            return True
        if lane.timing is not Timing.DUE or not self._can_hurry(lane):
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
        soonest = reserve(lane.need, (), self.now)
        return soonest is not None and soonest.at + 2 * lane.need.upper > deadline

    def _preempt(self, lane: Lane) -> None:
        taken: set[Machine] = set(self.reservations)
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
            stopped = victims(lane.need, self._stoppable(lane, place), taken, self.cpu_cap)
            if not stopped:
                return
            taken.add(stopped[0].machine)
            for allocation in stopped:
                if not allocation.stopping:
                    allocation.stopping = True
                    self.actions.append(Preempt(allocation.run.id))
            if lane.profile.limit:
                return

    def _stoppable(self, lane: Lane, place: int) -> Iterator[Allocation]:
        """Preemptible runs, less those that would go first again and take their room back."""
        backlog, returns = self.backlog, self._returns
        entry = backlog.rank(lane, lane.at(place), self.now)[0] if place else lane.entry
        for allocation in outranked(lane.at(place), self.allocations.preemptible.values()):
            if not lane.profile.urgent and not allocation.stopping:
                if allocation not in returns:
                    returns[allocation] = backlog.rank_if_back(allocation.run.jobs[0], self.now)
                if returns[allocation] < entry:
                    continue
            yield allocation

    def _choose(
        self, lane: Lane, machine: Machine, over_cpu: bool, process: SharedProcess | None
    ) -> tuple[Need, int]:
        """What an offer to this worker needs, and how many of the lane's jobs it takes."""
        backlog, profile, need = self.backlog, lane.profile, lane.need
        sharing = sharing_on(machine.worker, profile) or UNSHARED
        if sharing.at_once > 1:
            places = process.free if process else sharing.at_once
            count = most_at_once(lane, places, backlog.limits, self.now)
        else:  # A worker would make a chunk of a pack.
            count = (
                1 if machine.worker.sharing.get(profile.type, UNSHARED).chunk else pack_size(lane)
            )
        if count > 1 and (profile.urgent or backlog.policy.name == "fifo"):
            count = min(count, in_turn(lane, [*(lane.shelf or [])[:2], *self._queue[:3]]))
        if sharing.chunk:
            return chunks.largest_fitting(lane, count, machine, backlog, inf if over_cpu else 0.0)
        if count > 1 and sharing.at_once == 1 and lane.largest > need.size:
            largest = assess(profile, lane.largest, backlog.estimates, backlog.fleet)
            if largest.demand != need.demand:
                kept = machine in self.reservations
                fits = largest.pools == need.pools and machine.room.fits(largest.demand)
                return (largest, count) if fits and not kept else (need, 1)
        return need, count

    def _offer(
        self,
        lane: Lane,
        machine: Machine,
        over_cpu: bool,
        overdue: bool,
        turn: Entry,
        process: SharedProcess | None = None,
    ) -> None:
        backlog, now, profile, run_id = (
            self.backlog,
            self.now,
            lane.profile,
            self.allocations.next_id,
        )
        need, count = self._choose(lane, machine, over_cpu, process)
        sharing = sharing_on(machine.worker, profile) or UNSHARED
        has_room = over_cpu or process or not machine.ending or machine.room_now().fits(need.demand)
        ahead = not has_room
        turns = 1 if sharing.chunk else count / sharing.per_process
        self._account(lane, need.seconds * turns, overdue)
        process_id = process.id if process else run_id if sharing.per_process > 1 else None
        jobs = [lane.at(place) for place in range(count if sharing.at_once > 1 else 1)]
        weight = self.yielding.weight_on(machine, lane, lane.weight)
        allocation = self.allocations.open(
            run_id, jobs, need, need.demand, machine, now, process_id
        )
        allocation.run.jobs = backlog.take(lane, count, now)
        allocation.overdue = overdue
        if turn[-1] is not lane and -turn[1] < HEAVY:  # or the job that gave way would slow it
            allocation.least_weight = -turn[1]
        self.yielding.enter(allocation, now, weight)
        if ahead:
            self.allocations.ahead[allocation.run.id] = lane
        kept_for = None if process else self.reservations.get(machine)
        if kept_for and now + need.upper > kept_for.at:
            kept_for.room.take(allocation.run.needs, allocation.slots)
        level = _level(lane)
        self.actions.append(Offer(allocation.run, level, not ahead, over_cpu, OFFER_SECONDS))
        self._requeue_all(backlog.count_offer(profile.user, now))
        if line := backlog.lines.get((False, profile.group)):
            self._promote_oldest(line)

    def _account(self, lane: Lane, seconds: float, overdue: bool) -> None:
        backlog, profile = self.backlog, lane.profile
        if backlog.policy.name == "smart" and not profile.urgent:
            line = backlog.line(profile)
            if line.ages[0][-1] is not lane:
                line.starvation_guard.count_pass(backlog.activity.side_by_side, self.now)
            backlog.charge(profile, lane.need, max(seconds, 1e-6), overdue)

    def can_share(self, allocation: Allocation) -> bool:
        """Whether any worker that listens to the group's queue could take this offer."""
        chosen, need = allocation.machine, allocation.need
        if allocation.profile.type in chosen.worker.sharing:
            return False  # It is for this worker's processes, as its code shapes them.
        if not chosen.status.listening or need.demand.alone:
            return False
        for pool in self.backlog.fleet.pools:
            if pool.model.group != chosen.worker.group:
                continue
            if pool not in need.pools or pool.rank > chosen.pool.rank:
                if pool.has_listener():
                    return False
                continue
            if len(pool.machines) > 1 or pool is not chosen.pool:
                self._reserve_in(pool)
                if not pool.all_listeners_fit(need.demand, chosen):
                    return False
        return all(
            allows(kept, need, self.now)
            for machine, kept in self.reservations.items()
            if machine is not chosen
            and machine.status.listening
            and machine.worker.group == chosen.worker.group
        )


def allows(reservation: Reservation, need: Need, now: float) -> bool:
    return now + need.upper <= reservation.at or reservation.spares(need.demand)


def _level(lane: Lane) -> Level:
    if lane.channel == URGENT:
        return Level.URGENT
    if lane.channel == DEDICATED:
        return Level.DEDICATED
    weighty = lane.profile.priority > DEFAULT_PRIORITY or lane.timing is not Timing.PLAIN
    return Level.WEIGHTY if weighty else Level.GENERAL
