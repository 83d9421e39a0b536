"""The offers and runs that hold room on workers, from offer to end."""

from heapq import heappop, heappush
from math import inf

from shunter_scheduler.estimates.values import KNOWN_AFTER
from shunter_scheduler.fleet.machines import Demand, Machine
from shunter_scheduler.fleet.needs import Need
from shunter_scheduler.model import Job, Run
from shunter_scheduler.placement.allocation import Allocation
from shunter_scheduler.placement.ranking import Ranking
from shunter_scheduler.placement.shared_processes import SharedProcesses
from shunter_scheduler.placement.window import OFFER_SECONDS, Window
from shunter_scheduler.queue.activity import Activity
from shunter_scheduler.queue.lanes import Lane
from shunter_scheduler.queue.limits import Limits

LOOK_AHEAD = 0.08  # a little under the time for which a worker's gate holds an offer


class Allocations:
    def __init__(
        self, limits: Limits, activity: Activity, first_run_id: int, look_ahead: bool
    ) -> None:
        self.all: dict[int, Allocation] = {}
        self.offers: dict[int, Allocation] = {}  # oldest first
        self.ahead: dict[int, Lane] = {}  # offers that count on a run's end, and their lanes
        self.preemptible: dict[int, Allocation] = {}
        self.resumable: dict[int, Allocation] = {}  # those of them that have saved progress
        self.on: dict[Machine, dict[int, Allocation]] = {}
        self.rankings: dict[Machine, Ranking] = {}
        self.touched: dict[Ranking, None] = {}  # since the CPUs were last divided
        self.next_id = first_run_id
        self.processes = SharedProcesses()
        self.window = Window()
        self._limits = limits
        self._activity = activity
        self._look_ahead = look_ahead
        self._endings: list[tuple[float, int]] = []

    def join(self, machine: Machine) -> None:
        self.on[machine], self.rankings[machine] = {}, Ranking(machine)

    def leave(self, machine: Machine, now: float) -> None:
        for allocation in list(self.on[machine].values()):
            self.close(allocation, now)
        del self.on[machine], self.rankings[machine]

    def offers_on(self, machine: Machine) -> list[Allocation]:
        return [allocation for allocation in self.on[machine].values() if not allocation.started]

    def open(
        self,
        run_id: int,
        jobs: list[Job],
        need: Need,
        demand: Demand,
        on: Machine,
        now: float,
        process: int | None = None,
    ) -> Allocation:
        """With `process`, they join the shared process of that id, or begin it."""
        self.next_id = max(self.next_id, run_id + 1)
        if process:
            self.processes.make_room(jobs[0].profile, process)
        needs, slots = on.room.admit(demand)
        on.pool.relist(on)
        run = Run(run_id, jobs, on.worker, needs, need.seconds)
        allocation = Allocation(run, jobs[0].profile, need, on, slots, now)
        sharing = on.worker.sharing.get(allocation.profile.type)
        if process or (sharing and sharing.chunk):
            run.together, allocation.at_once = True, len(jobs)
        if process:
            self.processes.enter(allocation, process)
        self.all[run_id] = self.offers[run_id] = self.on[on][run_id] = allocation
        if allocation.profile.limit:
            self._limits.offer(allocation.profile.limit, allocation.at_once)
        return allocation

    def move(self, allocation: Allocation, to: Machine) -> None:
        self._vacate(allocation)
        allocation.machine, allocation.run.worker = to, to.worker
        allocation.run.needs, allocation.slots = to.room.admit(allocation.need.demand)
        self.on[to][allocation.run.id] = allocation
        to.pool.relist(to)

    def start(self, allocation: Allocation, at: float) -> None:
        run, need = allocation.run, allocation.need
        del self.offers[run.id]
        self.ahead.pop(run.id, None)
        allocation.started, allocation.since = True, at
        speed, allocation.speed = allocation.speed, 1.0
        allocation.expected_end = at + need.seconds * allocation.turns
        allocation.mark = self._activity.start(
            allocation.profile.type, need.seconds, allocation.expected_end
        )
        self.change_speed(allocation, speed, at)
        if allocation.profile.limit:
            self._limits.start(allocation.profile.limit, at, allocation.at_once)
        if allocation.profile.preemptible and not allocation.profile.urgent:
            self.preemptible[run.id] = allocation
        predictable = need.samples >= KNOWN_AFTER and need.upper - need.seconds < 2 * LOOK_AHEAD
        if self._look_ahead and predictable and not allocation.process:
            heappush(self._endings, (allocation.expected_end - LOOK_AHEAD, run.id))

    def change_speed(self, allocation: Allocation, speed: float, now: float) -> None:
        if allocation.started and speed != allocation.speed:
            lost = (1 - allocation.speed) * (now - allocation.speed_since)
            allocation.yielded += lost
            allocation.expected_end += lost
            allocation.speed_since = now
            self._activity.change_speed(allocation.profile.type, speed - allocation.speed, now)
        allocation.speed = speed

    def shrink(self, allocation: Allocation, running: int) -> None:
        """Only so many jobs of a run in a shared process go on."""
        if allocation.process:
            ended, allocation.at_once = allocation.at_once - running, running
            allocation.process.free += ended
            if allocation.profile.limit:
                self._limits.release(allocation.profile.limit, True, ended)

    def close(self, allocation: Allocation, now: float) -> None:
        run_id = allocation.run.id
        self._activity.release(allocation.profile.user)
        if allocation.started:
            self.change_speed(allocation, 1.0, now)
            self._activity.end(
                allocation.profile.type,
                allocation.need.seconds,
                allocation.expected_end,
                allocation.mark,
                allocation.age(now),
            )
        del self.all[run_id]
        self.offers.pop(run_id, None)
        self.ahead.pop(run_id, None)
        self.preemptible.pop(run_id, None)
        self.resumable.pop(run_id, None)
        self._vacate(allocation)
        if allocation.profile.limit:
            self._limits.release(allocation.profile.limit, allocation.started, allocation.at_once)

    def expired(self, now: float) -> Allocation | None:
        oldest = next(iter(self.offers.values()), None)
        return oldest if oldest and oldest.since + OFFER_SECONDS <= now else None

    def wake_at(self, looking_ahead: bool) -> float:
        at = next(iter(self.offers.values())).since + OFFER_SECONDS if self.offers else inf
        return min(at, self._endings[0][0]) if looking_ahead and self._endings else at

    def look_ahead(self, now: float) -> None:
        """Count as free the room of runs that are about to end, until they overrun."""
        while self._endings and self._endings[0][0] <= now:
            run_id = heappop(self._endings)[1]
            if (allocation := self.all.get(run_id)) is None:
                continue
            machine, overdue_at = allocation.machine, allocation.expected_end + LOOK_AHEAD
            if now < overdue_at and not allocation.yielded and allocation.speed == 1:
                machine.ending[run_id] = allocation.run.needs, allocation.slots
                machine.room.give(allocation.run.needs, allocation.slots)
                heappush(self._endings, (overdue_at, run_id))
            elif machine.ending.pop(run_id, None):
                machine.room.take(allocation.run.needs, allocation.slots)
            machine.pool.relist(machine)

    def stop_looking_ahead(self, machine: Machine) -> None:
        machine.room = machine.room_now()
        machine.ending.clear()
        machine.pool.relist(machine)

    def _vacate(self, allocation: Allocation) -> None:
        machine = allocation.machine
        del self.on[machine][allocation.run.id]
        if allocation.rank:
            ranking = self.rankings[machine]
            ranking.remove(allocation)
            self.touched[ranking] = None
        if allocation.process:
            self.processes.leave(allocation)
        if machine.ending.pop(allocation.run.id, None) is None:
            machine.room.give(allocation.run.needs, allocation.slots)
            machine.pool.relist(machine)
