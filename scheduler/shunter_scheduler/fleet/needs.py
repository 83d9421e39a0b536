"""Turns an estimate into what a job must be given, and where it can get that."""

from collections.abc import Iterable
from math import ceil, log2, sqrt
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from shunter.protocol.spec import Sharing
from shunter_scheduler.estimates import Declared, Estimate, Sample
from shunter_scheduler.estimates.spread import Spread
from shunter_scheduler.fleet.machines import Demand, Pool
from shunter_scheduler.fleet.registry import Fleet
from shunter_scheduler.model import Profile, WorkerSpec

# Seconds that a slot waits for messages at each start. A shorter job mostly leaves its CPU idle.
HANDOVER = 0.002
PACKED_HANDOVER = 0.000_03  # for each member of a pack


class Estimates(Protocol):
    """The part of the estimator that scheduling uses."""

    def estimate(
        self, type: str, size: float, declared: Declared, user: str | int | None = None
    ) -> Estimate: ...
    def recent_seconds(
        self, type: str, size: float, declared: Declared, user: str | int | None = None
    ) -> list[float]: ...
    def observe(self, type: str, sample: Sample, user: str | int | None = None) -> None: ...
    def version(self, type: str) -> int: ...
    def too_large(self, type: str, size: float, user: str | int | None = None) -> int | None: ...


class Need(Struct):
    seconds: float
    upper: float
    load: float  # its time as `smart` counts it: with a margin, and more for several CPUs
    samples: int
    demand: Demand
    pools: tuple[Pool, ...]  # that could take it when idle, the least precious first
    scarce: bool  # some workers that have its type are too small for it
    shape: tuple[object, ...]  # equal for jobs that fit in nearly the same gaps
    sharing: Sharing | None
    jobs_at_once: float  # in a slot; for chunks, what comes to the same
    size: float
    version: tuple[int, int]  # of the estimate and the fleet
    gittins_seconds: float | None  # if such jobs can yield to each other


def assess(profile: Profile, size: float, estimates: Estimates, fleet: Fleet) -> Need:
    estimate = whole = estimates.estimate(profile.type, size, profile.declared, profile.user)
    if profile.done:
        estimate = _what_remains(whole, profile.done)
    floor = profile.declared.memory or 0
    if profile.least_memory > floor:
        floor = max(floor, min(profile.least_memory, fleet.most_memory(profile)))
    memory = max(estimate.memory_upper, floor)
    allowed = fleet.pools_for(profile)
    able = allowed if profile.forced else [p for p in allowed if p.could_hold(profile, floor)]
    # A learned need that fills a worker would wait for ever for the little that others take.
    usable = 1.0 if memory == floor else 0.9
    pools = tuple([pool for pool in able if pool.memory * usable > memory])
    # What is only learned never keeps a job out: it gets the largest worker to itself.
    alone = bool(able) and (profile.forced or not pools)
    if alone:
        largest = max(able, key=lambda pool: (pool.could_hold(profile, 0), pool.memory))
        pools = tuple([p for p in able if p is largest or p.rank == largest.rank])
        memory = 0 if profile.forced else max(floor, largest.memory // 2)
    cpus = estimate.cpus
    if profile.declared.cpus is None:
        cpus *= min(1.0, estimate.seconds / (PACKED_HANDOVER if profile.packable else HANDOVER))
    # Or other programs' memory would keep it out for good, and the guess would never be corrected.
    guessed = max(0, min(memory // 2, memory - (profile.declared.memory or 0)))
    demand = Demand(cpus, memory, () if profile.forced else profile.resources, alone, guessed)
    channel = (profile.urgent, profile.group)
    room = ceil(4 * cpus), int(8 * log2(memory + 1)), bool(guessed)
    shape: tuple[object, ...] = (channel, pools, *room, demand.named, alone)
    sharing = sharing_on(pools[0].model, profile) if pools else None
    jobs_at_once = float(sharing.per_process if sharing else 1)
    if sharing and sharing.chunk:
        full = sharing.chunk * chunk_size([size])
        seconds = estimates.estimate(profile.type, full, profile.declared, profile.user).seconds
        jobs_at_once = max(sharing.chunk * estimate.seconds / max(seconds, 1e-9), 1.0)
    if sharing:  # It may start where other jobs of its size cannot, or wait where they can.
        shape += (profile.type, profile.user, profile.declared.cpus)
    gittins_seconds = None
    if pools and all(_can_overlap(demand, pool) for pool in pools):
        recent = estimates.recent_seconds(profile.type, size, profile.declared, profile.user)
        gittins_seconds = Spread(whole.seconds, recent).remaining(profile.done)[0]
    return Need(
        estimate.seconds,
        estimate.seconds_upper,
        sqrt(estimate.seconds * estimate.seconds_upper * max(estimate.cpus, 1.0)),
        estimate.samples,
        demand,
        pools,
        len(pools) < len(allowed),
        shape,
        sharing,
        jobs_at_once,
        size,
        (estimates.version(profile.type), fleet.version),
        gittins_seconds,
    )


def _what_remains(whole: Estimate, done: float) -> Estimate:
    """A job that is past its estimate is taken to need a tenth as long again."""
    seconds = max(whole.seconds - done, min(done, whole.seconds) / 10)
    return replace(whole, seconds=seconds, seconds_upper=max(whole.seconds_upper - done, seconds))


def _can_overlap(demand: Demand, pool: Pool) -> bool:
    """Whether a worker has the slots and memory for more such jobs than it has the CPUs for."""
    if not pool.has_spare_slots or not demand.cpus or demand.alone or demand.named:
        return False
    more = pool.model.capacity.cpus // demand.cpus + 1
    return more <= pool.model.slots and more * demand.memory <= pool.memory


def sharing_on(worker: WorkerSpec, profile: Profile) -> Sharing | None:
    sharing = worker.sharing.get(profile.type)
    if sharing and (profile.solo or profile.preemptible or profile.forced):
        return Sharing(pool=sharing.pool)
    return sharing


def chunk_size(sizes: Iterable[float]) -> float:
    """The size by which a chunk's time and memory are learned."""
    return sum(max(size, 1.0) for size in sizes)


def width(need: Need) -> float:
    """How many such jobs the live workers run side by side."""
    each = (len(p.machines) * side_by_side(need.demand, p.model, p.memory) for p in need.pools)
    return sum(each) * need.jobs_at_once or 1.0


def side_by_side(demand: Demand, worker: WorkerSpec, memory: int) -> float:
    """How many such jobs one worker with this much memory runs at full speed."""
    has = worker.capacity
    shares = [(has.cpus, demand.cpus), (memory, demand.memory)]
    shares += [(has.named.get(name, 0), amount) for name, amount in demand.named]
    each = min([worker.slots, *(whole // part for whole, part in shares if part)])
    return 1 if demand.alone else max(each, 1)
