"""When a batch will finish, from the pace at which its jobs have really been running.

Work is counted in estimated seconds, so that a batch whose short jobs go first does not look nearly
done. The scheduler's forecast stands in for jobs of a kind that has not been running.
"""

import random
from collections import defaultdict
from collections.abc import Hashable, Mapping
from datetime import datetime
from functools import cache
from math import ceil
from typing import NamedTuple

from django.db.models import QuerySet

from shunter.protocol.spec import Rate
from shunter.protocol.states import UNFINISHED, State
from shunter_jobs.models import Batch, Job, JobType
from shunter_jobs.queries import catalog, paging, records, why
from shunter_jobs.store import sql
from shunter_scheduler.estimates import Declared

SAMPLE = 200  # jobs that stand for a larger batch
ENOUGH = 4  # sampled jobs, below which a pace or a share says nothing
MOST_EXPLAINED = 20  # jobs that the scheduler's forecast is asked about


class _Sampled(NamedTuple):
    job: Job
    stands_for: float  # so many jobs of the batch
    seconds: float  # its estimate
    start: float | None
    end: float | None  # expected, if it is running

    def work_between(self, since: float, until: float) -> float:
        """As if it had been done evenly from its start to its end."""
        if self.start is None or self.end is None:
            return 0.0
        length = max(self.end - self.start, 1e-6)
        overlap = min(self.start + length, until) - max(self.start, since)
        return self.stands_for * self.seconds * max(overlap, 0) / length


def expected_finish(batch: Batch, counts: Mapping[str, int]) -> datetime | None:
    """`None` if it has finished, or some of its jobs cannot start as things stand."""
    left = sum(counts[state] for state in UNFINISHED)
    if not left or counts[State.REJECTED]:
        return None
    now = sql.now().timestamp()
    sample = _sample(batch, left, now)
    if not (unfinished := [each for each in sample if not each.job.is_final]):
        return None  # It finished after it was counted.

    since = _window_start(sample, unfinished, now)
    recent = [each for each in sample if each.work_between(since, now)]
    finishes = _rate_bounds(sample, now)
    finishes += [e.job.start_at.timestamp() + e.seconds for e in unfinished if e.job.start_at]
    moving = set()
    if sum(each.job.is_final for each in recent) >= ENOUGH:
        pace = sum(each.work_between(since, now) for each in recent) / (now - since)
        work = sum(e.stands_for * e.seconds - e.work_between(0, now) for e in unfinished)
        finishes.append(now + work / pace)
        moving = {_kind(each.job) for each in recent}

    unmeasured = [e.job for e in unfinished if e.start is None and _kind(e.job) not in moving]
    last_of_kind = {_kind(job): job for job in unmeasured}
    running = [each.job for each in unfinished if each.start is not None]
    asked = [*list(last_of_kind.values())[-MOST_EXPLAINED:], *running[-MOST_EXPLAINED:]]
    answers = why.answers(asked)
    for job in asked:
        if finish := answers[job.pk].finish:
            finishes.append(finish.timestamp())
        elif not job.start_at and not (moving and job.state == State.RUNNING):
            return None
    return why.moment(max(finishes))


def _sample(batch: Batch, left: int, now: float) -> list[_Sampled]:
    """In order of id."""
    members = records.members(batch).defer("args", "result", "error")
    jobs = list(members if batch.total <= SAMPLE else members.filter(id__in=_spread(members)))
    ended = [job for job in jobs if job.is_final]
    unfinished = [job for job in jobs if not job.is_final]
    if batch.total > SAMPLE and len(unfinished) < SAMPLE / 10:
        unfinished = list(
            members.filter(state__in=UNFINISHED).order_by("batch_id", "state")[:SAMPLE]
        )
    estimator = catalog.estimator(JobType.objects.filter(name__in={job.type for job in jobs}))
    estimate = cache(estimator.estimate)

    def sampled(job: Job, stands_for: float) -> _Sampled:
        seconds = estimate(job.type, job.size, Declared(job.options.estimate)).seconds
        start = end = None
        if job.started_at and job.finished_at:
            start, end = job.started_at.timestamp(), job.finished_at.timestamp()
        elif job.started_at and job.state == State.RUNNING:
            start = job.started_at.timestamp()
            end = start + max(seconds, 1.1 * (now - start))
        return _Sampled(job, stands_for, max(seconds, 1e-6), start, end)

    sample = [sampled(job, (batch.total - left) / len(ended)) for job in ended]
    sample += [sampled(job, left / len(unfinished)) for job in unfinished]
    return sorted(sample, key=lambda each: each.job.pk)


def _spread(members: QuerySet[Job]) -> set[int]:
    """One id in each stretch of the batch: at random, since files repeat, but always the same."""
    first, last = (paging.beyond(members, None, newest_first=each)[0].pk for each in (False, True))
    stride, places = (last - first) / SAMPLE, random.Random(0)
    return {last, *(first + int(stride * (n + places.random())) for n in range(SAMPLE))}


def _window_start(sample: list[_Sampled], unfinished: list[_Sampled], now: float) -> float:
    """The pace is that of the later half of the batch's run. A retry begins a new run."""
    first_start = min((each.start for each in sample if each.start), default=now)
    ready = [each.job.ready_at.timestamp() for each in unfinished if each.job.ready_at]
    began = max(first_start, min(ready, default=0))
    length = (now - began) / 2
    # Under a rate, jobs start in bursts.
    if period := max(e.job.options.rate.seconds if e.job.options.rate else 0 for e in unfinished):
        length = ceil(length / period) * period
    return max(now - length, began)


def _rate_bounds(sample: list[_Sampled], now: float) -> list[float]:
    """For each rate limit, the earliest that it lets the last of its jobs finish."""
    limited: dict[tuple[str | None, Rate], list[_Sampled]] = defaultdict(list)
    for each in sample:
        rate = each.job.options.rate
        if rate and (each.start > now - rate.seconds if each.start else not each.job.is_final):
            limited[each.job.options.limit_key, rate].append(each)
    bounds = []
    for (_, rate), jobs in limited.items():
        starts = sum(each.stands_for if len(jobs) >= ENOUGH else 1 for each in jobs)
        opened = min((each.start for each in jobs if each.start), default=now)
        periods = ceil(round(starts) / rate.starts) - 1
        bounds.append(opened + periods * rate.seconds + jobs[-1].seconds)
    return bounds


def _kind(job: Job) -> Hashable:
    """Jobs of one kind take their turns together."""
    return job.type, job.priority, job.urgent, job.group, job.blocked, job.start_at is None
