"""How many workers each group needs, so that its jobs start in time. For autoscalers."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from math import ceil, floor, inf

from msgspec import Struct

from shunter.protocol.spec import DEFAULT_GROUP
from shunter_scheduler.fleet.needs import Need, side_by_side
from shunter_scheduler.fleet.registry import could_run
from shunter_scheduler.model import Job, Limit, Profile, WorkerSpec
from shunter_scheduler.placement.allocations import Allocations
from shunter_scheduler.policies import least_seconds
from shunter_scheduler.queue.backlog import Backlog
from shunter_scheduler.queue.lanes import Lane

NO_KNOWN_GROUP = "*"  # no group can have this name
TARGET_WAIT = 600.0
CATCH_UP = 0.25  # of the target wait, for jobs that have waited about that long already
LANES = 100  # of each channel and group, and again of those set aside; they stand for the rest
STRETCHES = 4  # of a lane
HORIZONS = 8
RUNS = 2000


class _Work(Struct, gc=False):
    """Jobs that should start within about the same time."""

    within: float
    seconds: float  # of each
    workers: float  # that would run them all at once
    limit: Limit | None
    share: float  # of a worker, that one of them takes


def workers_needed(
    backlog: Backlog, allocations: Allocations, target_wait: float, now: float
) -> dict[str, int]:
    """Workers like those that each group has had. One is asked for where none has been seen."""
    waiting: dict[str, list[_Work]] = defaultdict(list)
    needed = {NO_KNOWN_GROUP: 1} if any(backlog.rejections.held.values()) else {}
    for lane, scale in _sample(backlog):
        profile = lane.profile
        if profile.type in backlog.paused or profile.group in backlog.fleet.paused:
            continue
        if worker := _worker_for(profile, backlog):
            slots = side_by_side(lane.need.demand, worker, worker.capacity.memory)
            share = 1 / (slots * lane.need.jobs_at_once)
            # Too low an estimate is corrected only by an end, which a long job is far from.
            seconds = max(lane.need.seconds, backlog.activity.outlasted(profile.type, now))
            for job, count in _stretches(lane):
                within = _start_within(job, lane.need, target_wait, now)
                work = _Work(within, seconds, count * scale * share, profile.limit, share)
                waiting[worker.group].append(work)
        elif profile.group or DEFAULT_GROUP not in backlog.fleet.paused:
            needed[profile.group or DEFAULT_GROUP] = 1

    running: dict[str, list[tuple[float, float]]] = defaultdict(list)
    scale = max(len(allocations.all) / RUNS, 1.0)
    for each in islice(allocations.all.values(), RUNS):
        if each.machine.status.draining:  # Its worker is no longer one of those asked for.
            continue
        worker, left = each.run.worker, each.ends_at(now, each.need.seconds) - now
        share = 1 / side_by_side(each.need.demand, worker, worker.capacity.memory)
        if each.process:
            share *= each.at_once / each.need.jobs_at_once
        running[worker.group].append((left, share * scale))

    for group in waiting.keys() | running.keys():
        horizons = sorted({work.within for work in waiting[group]}) or [target_wait]
        tried = {horizons[(len(horizons) - 1) * n // HORIZONS] for n in range(HORIZONS + 1)}
        most = max(_needed_by(horizon, waiting[group], running[group]) for horizon in tried)
        needed[group] = max(ceil(most - 1e-6), 1)
    return dict(sorted(needed.items()))


def _sample(backlog: Backlog) -> Iterator[tuple[Lane, float]]:
    """Lanes, each with the number of lanes that it stands for."""
    for line in backlog.lines.values():
        for ages in line.ages, line.ages_aside:
            step = ceil(len(ages) / LANES) or 1
            yield from ((age[-1], step) for age in ages[::step])


def _worker_for(profile: Profile, backlog: Backlog) -> WorkerSpec | None:
    """The largest that could run it. General jobs count for the default group, if that can."""
    able = [
        worker
        for worker in backlog.fleet.known(profile)
        if could_run(worker, profile)
        and worker.capacity.memory >= (profile.declared.memory or 0)
        and worker.group not in backlog.fleet.paused
    ]
    return max(able, key=_preference, default=None)


def _preference(worker: WorkerSpec) -> tuple[bool, int, int, str]:
    has = worker.capacity
    return worker.group == DEFAULT_GROUP, -sum(has.named.values()), has.memory, worker.group


def _stretches(lane: Lane) -> Iterator[tuple[Job, int]]:
    """The first job of each part of the lane, and how many that part has."""
    bounds = sorted({lane.count * n // STRETCHES for n in range(STRETCHES + 1)})
    for first, end in pairwise(bounds):
        yield lane.at(first), end - first


def _start_within(job: Job, need: Need, target_wait: float, now: float) -> float:
    within = max(job.ready_at + target_wait - now, CATCH_UP * target_wait)
    if job.deadline is not None and job.deadline - now >= least_seconds(need.seconds, need.upper):
        within = min(within, max(job.deadline - now - need.seconds, 0.0))
    return within


def _needed_by(
    horizon: float, waiting: list[_Work], running: Iterable[tuple[float, float]]
) -> float:
    """Workers that start, within `horizon` seconds, all that should start by then."""
    total = sum(share if left >= horizon else share * left / horizon for left, share in running)
    limited: dict[str, float] = defaultdict(float)
    for work in waiting:
        if work.within > horizon:
            continue
        workers = work.workers / (floor(horizon / max(work.seconds, 1e-9)) + 1)
        if limit := work.limit:
            at_once = limit.concurrency or inf
            if limit.rate:
                at_once = min(at_once, limit.rate.starts * work.seconds / limit.rate.seconds)
            workers = min(workers, max(at_once * work.share - limited[limit.key], 0.0))
            limited[limit.key] += workers
        total += workers
    return total
