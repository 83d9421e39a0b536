"""Makes the offer for a job that has found room: how many go with it, and who may claim it."""

from math import inf

from shunter.protocol.spec import DEFAULT_PRIORITY, Sharing
from shunter_scheduler.fleet.machines import Machine
from shunter_scheduler.fleet.needs import Need, assess, sharing_on
from shunter_scheduler.model import Level, Offer
from shunter_scheduler.placement import chunks
from shunter_scheduler.placement.allocation import Allocation
from shunter_scheduler.placement.allocations import Allocations
from shunter_scheduler.placement.packing import in_turn, most_at_once, pack_size
from shunter_scheduler.placement.reservations import Reservations
from shunter_scheduler.placement.shared_processes import SharedProcess
from shunter_scheduler.placement.window import OFFER_SECONDS
from shunter_scheduler.placement.yielding import Yielding
from shunter_scheduler.policies import HEAVY
from shunter_scheduler.queue.backlog import Backlog
from shunter_scheduler.queue.lanes import Entry, Lane, Timing
from shunter_scheduler.queue.lines import DEDICATED, URGENT

UNSHARED = Sharing()


class Offers:
    def __init__(
        self,
        backlog: Backlog,
        allocations: Allocations,
        yielding: Yielding,
        reservations: Reservations,
        rivals: list[Entry],
        now: float,
    ) -> None:
        self.backlog = backlog
        self.allocations = allocations
        self.yielding = yielding
        self.reservations = reservations
        self._rivals = rivals  # the heap of those whose turns come next
        self.now = now

    def make(
        self,
        lane: Lane,
        machine: Machine,
        over_cpu: bool,
        overdue: bool,
        turn: Entry,
        process: SharedProcess | None,
    ) -> Offer:
        backlog, now, run_id = self.backlog, self.now, self.allocations.next_id
        need, count = self._choose(lane, machine, over_cpu, process)
        sharing = sharing_on(machine.worker, lane.profile) or UNSHARED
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
        if not process_id:  # Those are all for a few workers, which must not hold up the rest.
            self.allocations.window.offer(run_id, now)
        if turn[-1] is not lane and -turn[1] < HEAVY:  # or the job that gave way would slow it
            allocation.least_weight = -turn[1]
        self.yielding.enter(allocation, now, weight)
        if ahead:
            self.allocations.ahead[allocation.run.id] = lane
        kept_for = None if process else self.reservations.made.get(machine)
        if kept_for and now + need.upper > kept_for.at:
            kept_for.room.take(allocation.run.needs, allocation.slots)
        return Offer(allocation.run, _level(lane), not ahead, over_cpu, OFFER_SECONDS)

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
                self.reservations.make_in(pool)
                if not pool.all_listeners_fit(need.demand, chosen):
                    return False
        return all(
            kept.allows(need, self.now)
            for machine, kept in self.reservations.made.items()
            if machine is not chosen
            and machine.status.listening
            and machine.worker.group == chosen.worker.group
        )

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
            count = min(count, in_turn(lane, [*(lane.shelf or [])[:2], *self._rivals[:3]]))
        if sharing.chunk:
            return chunks.largest_fitting(lane, count, machine, backlog, inf if over_cpu else 0.0)
        if count > 1 and sharing.at_once == 1 and lane.largest > need.size:
            largest = assess(profile, lane.largest, backlog.estimates, backlog.fleet)
            if largest.demand != need.demand:
                kept = machine in self.reservations.made
                fits = largest.pools == need.pools and machine.room.fits(largest.demand)
                return (largest, count) if fits and not kept else (need, 1)
        return need, count

    def _account(self, lane: Lane, seconds: float, overdue: bool) -> None:
        backlog, profile = self.backlog, lane.profile
        if backlog.policy.name == "smart" and not profile.urgent:
            line = backlog.line(profile)
            if line.ages[0][-1] is not lane:
                line.starvation_guard.count_pass(backlog.activity.side_by_side, self.now)
            backlog.charge(profile, lane.need, max(seconds, 1e-6), overdue)


def _level(lane: Lane) -> Level:
    if lane.channel == URGENT:
        return Level.URGENT
    if lane.channel == DEDICATED:
        return Level.DEDICATED
    weighty = lane.profile.priority > DEFAULT_PRIORITY or lane.timing is not Timing.PLAIN
    return Level.WEIGHTY if weighty else Level.GENERAL
