"""Events in, actions out. The dispatcher and the simulator both drive this class."""

from collections.abc import Container, Iterable
from math import inf

from shunter.protocol.wire import Resources, Status
from shunter_scheduler.estimates import Sample
from shunter_scheduler.fleet.machines import Demand, Machine
from shunter_scheduler.fleet.needs import Estimates, assess
from shunter_scheduler.fleet.registry import Fleet
from shunter_scheduler.forecast.scaling import TARGET_WAIT, workers_needed
from shunter_scheduler.forecast.snapshot import Forecast
from shunter_scheduler.forecast.survey import survey
from shunter_scheduler.model import Action, Job, Limit, Offer, Profile, Run, WorkerSpec
from shunter_scheduler.placement.allocation import Allocation
from shunter_scheduler.placement.allocations import Allocations
from shunter_scheduler.placement.reservations import Reservation
from shunter_scheduler.placement.rounds import Round
from shunter_scheduler.placement.warmth import Warmth
from shunter_scheduler.placement.yielding import Yielding
from shunter_scheduler.policies import Policy
from shunter_scheduler.queue.backlog import Backlog
from shunter_scheduler.queue.lanes import Lane
from shunter_scheduler.queue.limits import Limits
from shunter_scheduler.queue.upkeep import SLICE, Upkeep

CPU_CAP = 2.0  # times a worker's CPUs, for jobs that cannot wait


class Scheduler:
    """Call `decide` after each batch of events, and at `wake_at` if there are none."""

    def __init__(
        self,
        policy: Policy,
        estimator: Estimates,
        first_run_id: int = 1,
        *,
        look_ahead: bool = True,
        cpu_cap: float = CPU_CAP,
    ) -> None:
        self.target_wait = TARGET_WAIT  # for the forecast of the workers needed
        self._estimates = estimator
        self._cpu_cap = cpu_cap
        self._fleet = Fleet()
        self._limits = Limits()
        self._backlog = Backlog(policy, estimator, self._fleet, self._limits)
        self._upkeep = Upkeep(self._backlog)
        self._allocations = Allocations(
            self._limits, self._backlog.activity, first_run_id, look_ahead
        )
        self._yielding = Yielding(self._backlog, self._allocations)
        self._warmth = Warmth(self._allocations)
        self._rejections = self._backlog.rejections
        self._jobs: dict[int, Job] = {}  # waiting, offered or rejected
        self._declined: set[int] = set()
        self._reservations: dict[Machine, Reservation] = {}
        self._eventful = False
        self._next_round_at = inf
        self._now = 0.0

    def set_policy(self, policy: Policy, now: float) -> None:
        if policy != self._backlog.policy:
            self._recall([self._allocations.all[run_id] for run_id in self._allocations.ahead], now)
            self._upkeep.set_policy(policy, now)
            self._yielding.restart(now)
            self._eventful = True

    def set_paused(self, types: set[str], groups: set[str], now: float) -> None:
        """A paused group's workers are offered nothing, general jobs included."""
        changed, self._backlog.paused = types ^ self._backlog.paused, set(types)
        by_type = self._backlog.by_type
        self._upkeep.renew(
            [lane for type in sorted(changed) for lane in by_type.get(type, ())], now
        )
        if groups != self._fleet.paused:
            self._fleet.pause(groups, now)
        held = [
            offer
            for offer in self._allocations.offers.values()
            if offer.profile.type in types
            or self._fleet.is_paused(offer.run.worker, offer.profile.group)
        ]
        self._recall(held, now)
        self._eventful = True

    def set_dedicated_only(self, groups: set[str], now: float) -> None:
        """These groups' workers are offered no general jobs."""
        if groups != self._fleet.dedicated_only:
            self._fleet.keep_dedicated(groups)
            offers = self._allocations.offers.values()
            self._recall(
                [h for h in offers if not self._fleet.serves(h.run.worker, h.profile)], now
            )
            self._eventful = True

    def submit(self, jobs: Iterable[Job], now: float, rejected: bool = False) -> None:
        """Add waiting jobs, or replace those with the same ids."""
        new = {job.id: job for job in jobs}
        if replaced := new.keys() & self._jobs.keys():
            self._recall(self._remove(replaced, now), now)
        self._jobs.update(new)
        lanes = self._backlog.admit(new.values(), now, rejected)
        if self._allocations.ahead:
            self._recall_outweighed(new, lanes, now)
        self._eventful = True

    def withdraw(self, ids: Iterable[int], now: float) -> None:
        for allocation in self._remove(self._jobs.keys() & ids, now):
            if not allocation.run.jobs:
                self._allocations.close(allocation, now)
        self._eventful = True

    def know(self, workers: Iterable[WorkerSpec]) -> None:
        """All the offline workers to count on. Jobs that only one of them could run wait for it."""
        self._fleet.know(workers)
        self._eventful = True

    def join(self, worker: WorkerSpec, now: float) -> None:
        if machine := self._fleet.machines.get(worker.id):
            if machine.worker == worker:
                return
            self.leave(worker.id, now)
        self._allocations.join(self._fleet.join(worker, now))
        self._eventful = True

    def leave(self, worker_id: str, now: float) -> None:
        """Offered jobs keep their place. The driver resubmits those that were running."""
        if machine := self._fleet.machines.get(worker_id):
            self._recall(self._allocations.offers_on(machine), now)
            self._allocations.leave(machine, now)
            self._fleet.leave(machine)
            self._eventful = True

    def update(self, worker_id: str, status: Status, now: float) -> None:
        machine = self._fleet.machines.get(worker_id)
        if machine and self._fleet.update(machine, status, now):
            if status.draining:
                self._recall(self._allocations.offers_on(machine), now)
            self._eventful = True

    def decide(self, now: float) -> list[Action]:
        self._now = now
        if not self._eventful and self._next_timer() > now:
            return []
        while allocation := self._allocations.expired(now):
            self._turn_down(allocation, allocation.machine, now, silent=True)
        self._fleet.wake(now)
        self._allocations.look_ahead(now)
        self._upkeep.refresh(now)
        self._yielding.refresh(now)
        for lane in self._limits.unpark(now):
            self._backlog.refile(lane, now)
        self._eventful = False

        round = Round(
            self._backlog,
            self._upkeep,
            self._allocations,
            self._yielding,
            self._warmth,
            self._cpu_cap,
            now,
        )
        round.play()
        for action in round.actions:
            if isinstance(action, Offer):
                allocation = self._allocations.all[action.run.id]
                direct = action.over_cpu or action.run.jobs[0].id in self._declined
                allocation.shared = action.shared = (
                    action.shared and not direct and round.offers.can_share(allocation)
                )
        self._reservations = round.reservations.made
        self._next_round_at = round.wake_at
        return [*self._rejections.actions(), *round.actions, *self._yielding.settle(now)]

    @property
    def wake_at(self) -> float | None:
        at = self._now if self._eventful else max(self._next_timer(), self._now)
        return None if at == inf else at

    def claim(self, run_id: int, worker_id: str, now: float) -> Run | None:
        """The run, now granted to this worker, or `None` to refuse the claim."""
        self._note_answer(run_id, now)
        allocation, machine = (
            self._allocations.offers.get(run_id),
            self._fleet.machines.get(worker_id),
        )
        if allocation is None or machine is None or not allocation.is_open_to(machine):
            return None
        if machine is not allocation.machine:
            self._eventful = True
            if not self._can_take_over(machine, allocation, now):
                # The message is used up, so nobody else can claim it.
                self._declined.add(allocation.run.jobs[0].id)
                self._recall([allocation], now)
                return None
            self._allocations.move(allocation, machine)
            self._yielding.enter(allocation, now)
        machine.strikes = 0
        self._allocations.start(allocation, now)
        for job in allocation.run.jobs:
            del self._jobs[job.id]
        if self._declined:
            self._declined.difference_update([job.id for job in allocation.run.jobs])
        return allocation.run

    def decline(self, run_id: int, worker_id: str, now: float) -> None:
        """As with a claim, a worker to which the offer is not open changes nothing."""
        self._note_answer(run_id, now)
        allocation, machine = (
            self._allocations.offers.get(run_id),
            self._fleet.machines.get(worker_id),
        )
        if allocation and machine and allocation.is_open_to(machine):
            self._turn_down(allocation, machine, now, silent=False)

    def restore(
        self,
        run_id: int,
        jobs: list[Job],
        worker_id: str,
        needs: Resources,
        started_at: float,
        now: float,
        process: int | None = None,
    ) -> Run:
        """A grant from before a takeover. Its worker must have joined."""
        self.withdraw([job.id for job in jobs], now)
        need = assess(jobs[0].profile, jobs[0].size, self._estimates, self._fleet)
        demand = Demand(needs.cpus, needs.memory, tuple(needs.named.items()))
        allocation = self._allocations.open(
            run_id, jobs, need, demand, self._fleet.machines[worker_id], now, process
        )
        self._allocations.start(allocation, started_at)
        self._upkeep.count_offer(allocation.profile.user, now)
        self._yielding.enter(allocation, now)
        return allocation.run

    def restore_start(self, limit: Limit, started_at: float) -> None:
        """An attempt that began and ended before a takeover, which still counts for its rate."""
        self._limits.count_start(limit, started_at)

    def observe(self, job: Job, sample: Sample, now: float) -> None:
        self._estimates.observe(job.profile.type, sample, job.profile.user)
        for pool in self._fleet.pools_for(job.profile)[:1] if sample.loaded_memory else ():
            if (sharing := pool.model.sharing.get(job.profile.type)) and sharing.pool:
                self._warmth.observe(sharing.pool, sample)
        self._eventful |= self._upkeep.check_estimate(job.profile.type, now)

    def note_saved(self, run_id: int, now: float) -> None:
        """The run has stored its progress, so a stop loses only the work that it does from now."""
        if allocation := self._allocations.preemptible.get(run_id):
            allocation.saved_age = allocation.age(now)
            self._allocations.resumable[run_id] = allocation
            self._eventful = True

    def shrink(self, run_id: int, running: int) -> None:
        """Of a run in a shared process, all but so many jobs have ended."""
        if allocation := self._allocations.all.get(run_id):
            self._allocations.shrink(allocation, running)
            self._eventful = True

    def finish(self, run_id: int, now: float) -> None:
        allocation = self._allocations.all.get(run_id)
        if allocation and not allocation.started:
            self._recall([allocation], now)
        elif allocation:
            self._allocations.close(allocation, now)
            self._backlog.charge(
                allocation.profile,
                allocation.need,
                now - allocation.expected_end,
                allocation.overdue,
            )
            self._upkeep.check_overrun(allocation.profile.type, allocation.need.seconds, now)
            self._upkeep.check_estimate(allocation.profile.type, now)
            self._eventful = True

    def yielding(self, worker_id: str) -> list[int]:
        """The runs that the latest `Yield` for this worker named."""
        machine = self._fleet.machines.get(worker_id)
        return [a.run.id for a in self._allocations.rankings[machine].yielding] if machine else []

    def is_largest(self, worker_id: str, profile: Profile) -> bool:
        machine = self._fleet.machines.get(worker_id)
        return machine is not None and machine.pool.memory >= self._fleet.most_memory(profile)

    def forecast(self, now: float) -> Forecast:
        for type in self._backlog.types():  # an operator may have reset one
            self._eventful |= self._upkeep.check_estimate(type, now)
        forecast = survey(self._backlog, self._allocations, now)
        forecast.workers_needed = workers_needed(
            self._backlog, self._allocations, self.target_wait, now
        )
        return forecast

    def _next_timer(self) -> float:
        backlog = self._backlog
        # A new weight changes nothing while no job could start or be stopped.
        movable = self._allocations.preemptible or (
            self._cpu_cap > 1 and any(pool.free_slots for pool in self._fleet.pools)
        )
        piling_up = self._upkeep.behind or len(backlog.lanes) > SLICE
        return min(
            self._allocations.wake_at(looking_ahead=bool(backlog.shelves.front)),
            self._fleet.wake_at,
            self._limits.wake_at,
            self._yielding.wake_at,
            self._next_round_at,
            self._upkeep.reweigh_at if piling_up or movable else inf,
        )

    def _remove(self, ids: set[int], now: float) -> list[Allocation]:
        """Forget these jobs, and return the offers that held any."""
        self._declined -= ids
        jobs = [self._jobs.pop(id) for id in sorted(ids)]
        if not self._backlog.remove([j for j in jobs if not self._rejections.remove(j)], now):
            return []
        touched = []
        for allocation in self._allocations.offers.values():
            kept = [job for job in allocation.run.jobs if job.id not in ids]
            if len(kept) < len(allocation.run.jobs):
                allocation.run.jobs = kept
                touched.append(allocation)
        return touched

    def _recall(self, offers: list[Allocation], now: float) -> None:
        for allocation in offers:
            self._allocations.close(allocation, now)
            self._backlog.admit(allocation.run.jobs, now)
            self._eventful = True

    def _recall_outweighed(self, new: Container[int], arrivals: list[Lane], now: float) -> None:
        """Take back look-ahead offers, the lightest first, that a new job should go before."""
        ahead, allocations = self._allocations.ahead, self._allocations.all
        # A job that joined a lane behind its head outweighs nothing new.
        entries = sorted(lane.entry for lane in arrivals if lane.shelf and lane.at(0).id in new)
        if not entries:
            return
        ranked = [
            (self._backlog.weigher.rank(ahead[id], allocations[id].run.jobs[0], now)[0], id)
            for id in ahead
        ]
        ranked.sort(reverse=True)
        for entry in entries[: len(ranked)]:
            lane = entry[-1]
            lighter = [
                allocations[id]
                for rank, id in ranked
                if entry < rank and id in ahead and allocations[id].machine.pool in lane.need.pools
            ]
            # An urgent job is not offered ahead, so it must get whichever slot ends first.
            self._recall(lighter if lane.profile.urgent else lighter[: lane.count], now)

    def _note_answer(self, run_id: int, now: float) -> None:
        self._eventful |= self._allocations.window.is_full
        self._allocations.window.answer(run_id, now)

    def _turn_down(self, allocation: Allocation, by: Machine, now: float, silent: bool) -> None:
        ahead = allocation.run.id in self._allocations.ahead
        self._declined.update([job.id for job in allocation.run.jobs])
        self._recall([allocation], now)
        if ahead and not silent:
            self._allocations.stop_looking_ahead(by)  # A run overran, which is not its fault.
        else:
            self._fleet.strike(by, now, silent)

    def _can_take_over(self, machine: Machine, allocation: Allocation, now: float) -> bool:
        kept = self._reservations.get(machine)
        return (
            not machine.status.draining
            and machine.pool in allocation.need.pools
            and machine.room.fits(allocation.need.demand)
            and (kept is None or kept.allows(allocation.need, now))
        )
