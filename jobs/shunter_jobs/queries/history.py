"""What really happened in a period: its measures, and its jobs as a trace to replay."""

from bisect import bisect_left
from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import accumulate

import msgspec
from django.db.models import Q
from msgspec import Struct, structs

from shunter.errors import InvalidInput
from shunter.protocol.spec import Options
from shunter.protocol.states import State
from shunter_jobs import models
from shunter_jobs.models import Period
from shunter_jobs.queries.load import spec_of
from shunter_jobs.store import ended, periods, rollup, sql
from shunter_jobs.store.totals import Totals, total
from shunter_scheduler.model import WorkerSpec
from shunter_scheduler.simulation.measures import BURST_SPAN, Measures, Record, measure
from shunter_scheduler.simulation.replay import cpus_used, measure_on
from shunter_scheduler.simulation.traces import MOST_JOBS, TraceJob

MOST_EXACT_JOBS = 10_000
_MOST_PERIODS = 1_500
_STEPS_TO_CATCH_UP = 10  # more than the periodic roll-up falls behind


class PeriodReport(Struct):
    """Of the jobs that ended from `since` to `until`. Cancelled ones count only for deadlines."""

    since: datetime
    until: datetime
    exact: bool  # from the jobs themselves; otherwise from totals, with the bounds rounded outward
    measures: Measures


def report(since: datetime, until: datetime) -> PeriodReport:
    seconds, parts = _periods(since, until)
    whole = total(parts.values())
    jobs = ended.times(whole) if whole.jobs <= MOST_EXACT_JOBS else []
    cancels = _cancel_times(whole, seconds, since, until)
    exact = (len(jobs), len(cancels)) == (whole.jobs, whole.cancelled)  # unless some were pruned
    if exact:
        first, last = since.timestamp(), until.timestamp()
        measures = _from_jobs(
            [job for job in jobs if first <= job.finished < last],
            sum(since <= time < until for time in cancels),
        )
    else:
        measures = _from_totals(whole, parts)
        since = periods.start_of(since.timestamp(), seconds)
        until = max(until, min(max(parts) + timedelta(seconds=seconds), sql.now()))
    used = {"cpu_utilisation": whole.cpu_utilisation, "gpu_utilisation": whole.gpu_utilisation}
    return PeriodReport(since, until, exact, structs.replace(measures, **used))


def load(
    since: datetime, until: datetime, latest: int | None = None
) -> tuple[list[TraceJob], list[WorkerSpec]]:
    """The jobs that ended in a period, or the `latest` of them, and the fleet that ran them."""
    whole = total(_periods(since, until)[1].values())
    if latest is None and whole.jobs > MOST_JOBS:
        raise InvalidInput(
            f"{whole.jobs:,} jobs ended in that period, and a replay takes at most {MOST_JOBS:,}. "
            "Choose a shorter period."
        )
    jobs = _trace(ended.latest(whole, since, until, latest or MOST_JOBS))
    jobs.sort(key=lambda job: (job.submit, int(job.id)))
    return jobs, _fleet(jobs, since, until) if jobs else []


def as_it_happened(
    since: datetime, until: datetime, latest: int, fleet: list[WorkerSpec]
) -> Measures:
    """What `load` gives for these arguments, measured as a replay of it is."""
    whole = total(_periods(since, until)[1].values())
    records = []
    jobs = list(ended.latest(whole, since, until, latest))
    for job, traced in zip(jobs, _trace(jobs), strict=True):
        # Between its first start and its end, a job may have waited for a retry.
        share = min(job.seconds / ((job.finished - job.started - job.yielded) or 1), 1)
        cpus = cpus_used(traced, job.cpus / (traced.chunk or traced.per_process)) * share
        records.append(structs.replace(_record(job), cpus=cpus, gpus=traced.gpus))
    return measure_on(fleet, records)


def _periods(since: datetime, until: datetime) -> tuple[int, dict[datetime, Totals]]:
    """The finest periods that cover the stretch in a bounded number of rows."""
    if until <= since:
        raise InvalidInput("The period ends before it starts. Give a later `until`.")
    rollup.roll_up(_STEPS_TO_CATCH_UP)
    now = sql.now()
    length = (min(until, now) - since).total_seconds()
    usable = [seconds for seconds in periods.RESOLUTIONS if length / seconds <= _MOST_PERIODS]
    minutes = Period.objects.filter(seconds=periods.MINUTE, start__lte=since)
    if now - since > periods.MINUTES_KEPT and not minutes.exists():
        usable = [seconds for seconds in usable if seconds != periods.MINUTE]
    seconds = min(usable, default=periods.RESOLUTIONS[-1])
    return seconds, periods.read(seconds, since, until)


def _cancel_times(whole: Totals, seconds: int, since: datetime, until: datetime) -> list[datetime]:
    """Of the cancelled jobs behind these totals, unless they are too many."""
    if not 0 < whole.cancelled <= MOST_EXACT_JOBS:
        return []
    jobs = models.Job.objects.filter(
        state=State.CANCELLED,
        id__range=(whole.first_cancelled, whole.last_cancelled),
        deadline__isnull=False,
        finished_at__gte=periods.start_of(since.timestamp(), seconds),
        finished_at__lt=periods.start_of(until.timestamp() + seconds - 1e-6, seconds),
    )
    return [time for time in jobs.values_list("finished_at", flat=True) if time]


def _record(job: ended.JobTimes) -> Record:
    times, failed = (job.ready, job.started, job.finished), job.state == State.FAILED
    return Record(*times, job.priority, job.due, slowed=job.yielded, failed=failed)


def _from_jobs(jobs: list[ended.JobTimes], cancelled: int) -> Measures:
    measures = measure(list(map(_record, jobs)))
    deadlines, misses = measures.deadlines + cancelled, measures.deadline_misses + cancelled
    return structs.replace(measures, deadlines=deadlines, deadline_misses=misses)


def _from_totals(whole: Totals, parts: dict[datetime, Totals]) -> Measures:
    if not whole.jobs:
        return Measures(deadlines=whole.deadlines, deadline_misses=whole.deadline_misses)
    burst = _busiest([part for part in parts.values() if part.arrivals], whole)
    return Measures(
        jobs=whole.jobs,
        mean_wait=whole.wait / whole.jobs,
        weighted_wait=whole.weighted_wait / whole.priorities,
        p95_wait=whole.p95_wait or 0,
        longest_wait=whole.longest_wait,
        bounded_slowdown=whole.slowdown / whole.jobs,
        deadlines=whole.deadlines,
        deadline_misses=whole.deadline_misses,
        weighted_tardiness=whole.tardiness,
        burst_jobs=burst.arrivals,
        burst_wait=burst.arrivals_weighted_wait / (burst.arrivals_priorities or 1),
        burst_cleared=burst.last_start - burst.first_arrival,
    )


def _busiest(parts: list[Totals], whole: Totals) -> Totals:
    """As in `measure`, but a burst is made of whole periods."""
    span = (whole.last_end - whole.first_arrival) * BURST_SPAN
    starts = [part.first_arrival for part in parts]
    before = [0, *accumulate(part.arrivals for part in parts)]
    windows = [(n, bisect_left(starts, start + span, n + 1)) for n, start in enumerate(starts)]
    first, end = max(windows, key=lambda w: before[w[1]] - before[w[0]], default=(0, 0))
    return total(parts[first:end])


_options_of = lru_cache(1_000)(msgspec.json.Decoder(Options).decode)


def _traced(job: ended.EndedJob) -> TraceJob:
    options = _options_of(job.other_options)
    return TraceJob(
        id=str(job.id),
        submit=job.ready,
        runtime=job.seconds,
        type=job.type,
        user=job.owner,
        priority=job.priority,
        deadline=job.due,
        estimate=options.estimate,
        cpus=options.cpus,
        memory=options.memory,
        size=job.size,
        group=job.group or None,
        urgent=job.urgent,
        gpus=(options.resources or {}).get("gpu", 0),
        preemptible=bool(options.preemptible),
        peak_memory=job.peak_memory,
        cpu_seconds=job.cpu_seconds,
        failed=job.state == State.FAILED,
    )


def _trace(history: Iterable[ended.EndedJob]) -> list[TraceJob]:
    """They share processes as each type's code has it now."""
    jobs = list(map(_traced, history))
    types = models.JobType.objects.defer("learned").filter(name__in={job.type for job in jobs})
    sharing = {row.name: row.spec.sharing for row in types}
    for job in jobs:
        if own := sharing.get(job.type):
            job.per_process, job.chunk = own.per_process, own.chunk
    return jobs


def _fleet(jobs: list[TraceJob], since: datetime, until: datetime) -> list[WorkerSpec]:
    """Each group when it had the most CPUs, so that a worker that restarted counts once."""
    since = max(since, datetime.fromtimestamp(jobs[0].submit, since.tzinfo))
    rows = models.Worker.objects.filter(
        Q(ended_at=None) | Q(ended_at__gt=since), started_at__lt=until
    )
    # A lost worker is struck off only some time after it fell silent and may have been replaced.
    events = [(row.started_at, False, row) for row in rows]
    events += [(r.seen_at if r.lost else r.ended_at, True, r) for r in rows if r.ended_at]
    alive: dict[str, dict[str, models.Worker]] = {row.group: {} for row in rows}
    largest: dict[str, tuple[float, list[models.Worker]]] = {}
    for _, leaves, row in sorted(events, key=lambda event: event[:2]):
        group = alive[row.group]
        if leaves:
            group.pop(row.id, None)
            continue
        group[row.id] = row
        cpus = sum(member.capacity.cpus for member in group.values())
        if cpus >= largest.get(row.group, (0, []))[0]:
            largest[row.group] = cpus, list(group.values())
    # Types come and go with deploys, so a worker runs all that its group has run.
    types: dict[str, dict[str, str]] = {group: {} for group in alive}
    for row in rows:
        types[row.group] |= row.types
    return [
        structs.replace(spec_of(row), types=types[row.group])
        for _, members in largest.values()
        for row in members
    ]
