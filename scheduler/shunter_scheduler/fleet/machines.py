"""The ledger of each live worker, and pools of like workers in which room is found quickly."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from math import ceil, inf, log2

from msgspec import Struct

from shunter.protocol.wire import Resources, Status
from shunter_scheduler.model import Profile, WorkerSpec

CPU_ROUNDING = 1e-6


class Demand(Struct, frozen=True, gc=False):
    cpus: float
    memory: int
    named: tuple[tuple[str, int], ...]
    alone: bool = False  # it takes a whole worker, which must have `memory` at least
    guessed: int = 0  # the part of `memory` that an idle worker need not have free


class Room(Struct):
    """What is free on one worker."""

    worker: WorkerSpec
    slots: int
    cpus: float
    memory: int
    named: dict[str, int]

    def copy(self) -> "Room":
        return Room(self.worker, self.slots, self.cpus, self.memory, dict(self.named))

    def fits(self, demand: Demand, extra_cpus: float = 0.0) -> bool:
        memory = demand.memory - (demand.guessed if self.slots == self.worker.slots else 0)
        if self.slots < 1 or (memory > self.memory and memory):
            return False
        # An idle worker takes one job whatever its CPU load.
        if self.slots < self.worker.slots and (
            demand.alone or demand.cpus > self.cpus + extra_cpus + CPU_ROUNDING
        ):
            return False
        return not demand.named or all(self.named.get(k, 0) >= n for k, n in demand.named)

    def portion(self, demand: Demand) -> Resources:
        """What a job with this demand is given here."""
        capacity = self.worker.capacity
        if demand.alone:
            return Resources(capacity.cpus, max(self.memory, 0), capacity.named)
        memory = max(min(demand.memory, self.memory), demand.memory - demand.guessed)
        return Resources(min(demand.cpus, capacity.cpus), memory, dict(demand.named))

    def take(self, needs: Resources, slots: int = 1) -> None:
        self.slots -= slots
        self.cpus -= needs.cpus
        self.memory -= needs.memory
        for name, amount in needs.named.items():
            self.named[name] = self.named.get(name, 0) - amount

    def give(self, needs: Resources, slots: int = 1) -> None:
        self.slots += slots
        self.cpus += needs.cpus
        self.memory += needs.memory
        for name, amount in needs.named.items():
            self.named[name] += amount

    def admit(self, demand: Demand) -> tuple[Resources, int]:
        """Book a job in, and return the resources and slots that it holds."""
        held = self.portion(demand), self.worker.slots if demand.alone else 1
        self.take(*held)
        return held


def may_run(worker: WorkerSpec, profile: Profile) -> bool:
    if profile.group is not None and profile.group not in worker.groups:
        return False
    if worker.types is None:
        return True
    return (
        profile.type in worker.types
        and worker.types[profile.type] not in profile.mismatched_versions
    )


def has_declared(capacity: Resources, profile: Profile) -> bool:
    """Whether it has the CPUs and named resources that the job declares."""
    if (profile.declared.cpus or 0) > capacity.cpus:
        return False
    return all(capacity.named.get(name, 0) >= amount for name, amount in profile.resources)


class Machine:
    def __init__(self, worker: WorkerSpec, pool: "Pool") -> None:
        self.worker = worker
        self.pool = pool
        has = worker.capacity
        self.room = Room(worker, worker.slots, has.cpus, has.memory, dict(has.named))
        self.status = Status(listening=True)
        # The resources and slots of runs that are about to end, which `room` counts as free.
        self.ending: dict[int, tuple[Resources, int]] = {}
        self.strikes = 0  # offers in a row that it declined or ignored
        self.resting_until = -inf
        self.silent = False  # ignored an offer, and has not been heard since
        self.usable = True
        # Its id in falling order. Like workers tie often, and bytes are quicker than `__lt__`.
        self.order = bytes(255 - byte for byte in worker.id.encode() + b"\0")

    def __lt__(self, other: "Machine") -> bool:
        return self.order < other.order

    @property
    def in_service(self) -> bool:
        """Whether it can be counted on. A single decline says little."""
        return not self.status.draining and not self.silent and self.strikes < 3

    def room_now(self) -> Room:
        """Its room without counting on runs that are about to end."""
        if not self.ending:
            return self.room
        room = self.room.copy()
        for held in self.ending.values():
            room.take(*held)
        return room


def rank(worker: WorkerSpec) -> tuple[float, ...]:
    """How precious a worker is. Machines of one model differ a little in memory, and tie."""
    has = worker.capacity
    return sum(has.named.values()), int(16 * log2(has.memory + 1) + 0.5), has.cpus, worker.slots


class Pool:
    """Live workers with the same group, code and size."""

    def __init__(self, worker: WorkerSpec) -> None:
        self.model = worker
        self.rank = rank(worker)
        self.memory = worker.capacity.memory  # of its largest member
        self.has_spare_slots = worker.slots > ceil(worker.capacity.cpus)
        self.machines: dict[str, Machine] = {}
        # Usable members with a free slot, in rising order of what is free.
        self.by_cpus: list[tuple[float, int, bytes, Machine]] = []
        self.by_memory: list[tuple[int, bytes, Machine]] = []
        self.free_slots = 0
        self.listening_full: set[Machine] = set()
        self._listed: dict[Machine, tuple[float, int, int]] = {}

    def could_hold(self, profile: Profile, memory: int) -> bool:
        return memory <= self.memory and has_declared(self.model.capacity, profile)

    def relist(self, machine: Machine) -> None:
        """Call after any change to a member's room or state."""
        if listed := self._listed.pop(machine, None):
            cpus, slots, memory = listed
            del self.by_cpus[bisect_left(self.by_cpus, (cpus, slots, machine.order))]
            del self.by_memory[bisect_left(self.by_memory, (memory, machine.order))]
            self.free_slots -= slots
        room = machine.room
        if machine.usable and room.slots > 0:
            cpus = inf if room.slots == room.worker.slots else room.cpus
            self._listed[machine] = cpus, room.slots, room.memory
            insort(self.by_cpus, (cpus, room.slots, machine.order, machine))
            insort(self.by_memory, (room.memory, machine.order, machine))
            self.free_slots += room.slots
            self.listening_full.discard(machine)
        elif machine.status.listening and machine.worker.id in self.machines:
            self.listening_full.add(machine)
        else:
            self.listening_full.discard(machine)

    def with_room(self, demand: Demand, extra_cpus: float = 0.0) -> Iterator[Machine]:
        """Members that could start it, the emptiest first."""
        short_of_cpus = bisect_left(self.by_cpus, (demand.cpus - extra_cpus - CPU_ROUNDING,))
        short_of_memory = bisect_left(self.by_memory, (demand.memory - demand.guessed or -inf,))
        tighter = self.by_memory if short_of_memory > short_of_cpus else self.by_cpus
        for place in range(len(tighter) - 1, max(short_of_cpus, short_of_memory) - 1, -1):
            machine = tighter[place][-1]
            if machine.room.fits(demand, extra_cpus):
                yield machine

    def all_listeners_fit(self, demand: Demand, chosen: Machine) -> bool:
        """Whether every other member that listens to the group's queue could start it."""
        if len(self.listening_full) > (chosen in self.listening_full):
            return False
        # The tightest listener in each order speaks for the rest.
        for order in (self.by_cpus, self.by_memory):
            for entry in order:
                machine = entry[-1]
                if machine is not chosen and machine.status.listening:
                    if not machine.room_now().fits(demand):
                        return False
                    if not demand.named:
                        break
        return True

    def has_idle(self) -> bool:
        return bool(self.by_cpus) and self.by_cpus[-1][0] == inf

    def has_listener(self) -> bool:
        return bool(self.listening_full) or any(m.status.listening for *_, m in self.by_memory)
