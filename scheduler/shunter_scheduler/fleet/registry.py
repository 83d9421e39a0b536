"""Which workers exist, and which of them may be offered work."""

from collections.abc import Iterable
from heapq import heappop, heappush
from math import ceil, inf

from shunter.protocol.wire import Status
from shunter_scheduler.fleet.machines import Machine, Pool, has_declared, may_run, rank
from shunter_scheduler.model import Profile, WorkerSpec

FIRST_REST = 0.02
LONGEST_REST = 3.0


def _kind(worker: WorkerSpec) -> tuple[object, ...]:
    types = None if worker.types is None else frozenset(worker.types.items())
    return worker.groups, rank(worker), frozenset(worker.capacity.named.items()), types


def _width(worker: WorkerSpec) -> int:
    return min(worker.slots, ceil(worker.capacity.cpus))


class Fleet:
    def __init__(self) -> None:
        self.machines: dict[str, Machine] = {}
        self.pools: list[Pool] = []  # the least precious first
        self.paused: set[str] = set()
        self.dedicated_only: set[str] = set()  # groups that take no general jobs
        self.width = 0  # how many jobs of one CPU run side by side
        self.version = 0  # rises when the kinds of worker change
        self._pools: dict[tuple[object, ...], Pool] = {}
        self._seen: dict[str, WorkerSpec] = {}  # the latest of each name
        self._known: list[WorkerSpec] | None = None
        self._allowed: dict[tuple[object, ...], list[Pool]] = {}
        self._resting: list[tuple[float, Machine]] = []

    def know(self, workers: Iterable[WorkerSpec]) -> None:
        live = [machine.worker for machine in self.machines.values()]
        self._seen = {worker.name: worker for worker in (*workers, *live)}
        self._changed()

    def join(self, worker: WorkerSpec, now: float) -> Machine:
        pool = self._pools.setdefault(_kind(worker), Pool(worker))
        earlier = self._seen.get(worker.name)
        self._seen[worker.name] = worker
        resized = earlier is not None and earlier.capacity != worker.capacity
        if not pool.machines or worker.capacity.memory > pool.memory or resized:
            pool.memory = max(pool.memory, worker.capacity.memory)
            self._changed()
        machine = self.machines[worker.id] = pool.machines[worker.id] = Machine(worker, pool)
        self.width += _width(worker)
        self._review(machine, now)
        return machine

    def leave(self, machine: Machine) -> None:
        worker, pool = machine.worker, machine.pool
        del self.machines[worker.id], pool.machines[worker.id]
        self.width -= _width(worker)
        machine.usable = False
        pool.relist(machine)
        memory = max((m.worker.capacity.memory for m in pool.machines.values()), default=None)
        if memory is None:
            del self._pools[_kind(worker)]
        if memory != pool.memory:
            pool.memory = memory or 0
            self._changed()

    def update(self, machine: Machine, status: Status, now: float) -> bool:
        """Returns whether anything that matters to placement has changed."""
        old, machine.status = machine.status, status
        if (
            old.listening == status.listening
            and old.draining == status.draining
            and old.cpus_taken == status.cpus_taken
            and old.memory_taken == status.memory_taken
            and old.warm == status.warm
            and not machine.silent
        ):
            return False
        machine.silent = False
        machine.room.cpus += old.cpus_taken - status.cpus_taken
        machine.room.memory += old.memory_taken - status.memory_taken
        self._review(machine, now)
        return True

    def pause(self, groups: set[str], now: float) -> None:
        self.paused = set(groups)
        self._changed()
        for machine in self.machines.values():
            self._review(machine, now)

    def keep_dedicated(self, groups: set[str]) -> None:
        self.dedicated_only = set(groups)
        self._changed()

    def serves(self, worker: WorkerSpec, profile: Profile) -> bool:
        return profile.group is not None or self.dedicated_only.isdisjoint(worker.groups)

    def is_paused(self, worker: WorkerSpec, group: str | None = None) -> bool:
        """For jobs of this group. A worker takes none once all of its own groups are paused."""
        return group in self.paused or self.paused.issuperset(worker.groups)

    def strike(self, machine: Machine, now: float, silent: bool) -> None:
        """Leave alone, for longer each time, a worker that declined or ignored an offer."""
        machine.silent |= silent
        if machine.resting_until <= now:
            rest = min(FIRST_REST * 2 ** min(machine.strikes, 16), LONGEST_REST)
            machine.strikes += 1
            machine.resting_until = now + rest
            heappush(self._resting, (machine.resting_until, machine))
        self._review(machine, now)

    @property
    def wake_at(self) -> float:
        return self._resting[0][0] if self._resting else inf

    def wake(self, now: float) -> None:
        while self._resting and self._resting[0][0] <= now:
            machine = heappop(self._resting)[1]
            if self.machines.get(machine.worker.id) is machine:
                self._review(machine, now)

    def pools_for(self, profile: Profile) -> list[Pool]:
        """The live, unpaused workers that have the job's group and code, whatever their size."""
        key = profile.type, profile.group, profile.mismatched_versions
        if (pools := self._allowed.get(key)) is None:
            pools = self._allowed[key] = [
                pool
                for pool in self.pools
                if may_run(pool.model, profile)
                and self.serves(pool.model, profile)
                and not self.is_paused(pool.model, profile.group)
            ]
        return pools

    def known(self, profile: Profile) -> list[WorkerSpec]:
        """The largest worker of each kind that is open to the job's channel, live or not."""
        if self._known is None:
            workers = [*self._seen.values(), *(m.worker for m in self.machines.values())]
            workers.sort(key=lambda worker: worker.capacity.memory)
            self._known = list({_kind(worker): worker for worker in workers}.values())
        return [worker for worker in self._known if self.serves(worker, profile)]

    def most_memory(self, profile: Profile) -> int:
        return max(
            (w.capacity.memory for w in self.known(profile) if could_run(w, profile)), default=0
        )

    def _changed(self) -> None:
        self.version += 1
        self.pools = sorted(self._pools.values(), key=lambda pool: pool.rank)
        self._known = None
        self._allowed.clear()

    def _review(self, machine: Machine, now: float) -> None:
        machine.usable = not (
            machine.status.draining
            or machine.silent
            or machine.resting_until > now
            or self.is_paused(machine.worker)
        )
        machine.pool.relist(machine)


def could_run(worker: WorkerSpec, profile: Profile) -> bool:
    return may_run(worker, profile) and has_declared(worker.capacity, profile)
