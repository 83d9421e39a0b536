"""Why a job is where it is, and when to expect it. Nothing here simulates or writes."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime

import msgspec
from django.db.models import Q
from django.utils import timezone

from shunter.parsing.units import format_duration
from shunter.protocol.saving import Kind, describe_waits
from shunter.protocol.states import State
from shunter_jobs.models import Grant, Job, Leader, Snapshot
from shunter_jobs.queries import paging
from shunter_jobs.store import dependencies, job_rows, sql, waits
from shunter_scheduler.forecast.snapshot import Forecast, explain

NO_DISPATCHER = "no dispatcher is running; an operator must start one"
NO_BROKER = "the dispatcher cannot reach RabbitMQ; it will start when that is back"
SHARING_ADVICE = "; its type mostly waits, so with @job(per_process=100) many could share a slot"
MOST_UNFORECAST = 1_000  # new jobs, and rejected ones, whose deadlines are looked at
SHORTEST_OVERRUN = 60  # seconds of running, before which it is not worth a remark

_Waits = dict[int, list[tuple[Kind, str]]]


@dataclass(frozen=True)
class Answer:
    reason: str
    start: datetime | None = None  # expected
    finish: datetime | None = None  # expected
    at_risk: bool = False  # its deadline is likely to be missed
    weight: list[tuple[str, str]] = field(default_factory=list)  # how it came about
    grant: Grant | None = None  # the attempt under way, with its worker and progress


def latest_forecast() -> Forecast | None:
    snapshot = Snapshot.objects.first()
    return msgspec.json.decode(snapshot.forecast, type=Forecast) if snapshot else None


def answers(jobs: Iterable[Job]) -> dict[int, Answer]:
    """An answer for each job, in a fixed number of queries. Times are told in the active zone."""
    found = {}
    unfinished = []
    for job in jobs:
        if job.is_final:
            found[job.pk] = Answer(job.reason)
        else:
            unfinished.append(job)
    if unfinished:
        situation = _Situation(unfinished)
        found.update({job.pk: situation.answer(job) for job in unfinished})
    return found


def jobs_at_risk(forecast: Forecast) -> set[int]:
    """Those whose deadline is still ahead, and likely to be missed."""
    now = sql.now()
    jobs = _unforecast(Q(deadline__gt=now))
    waiting = _waits_of(jobs)
    late = (job.pk for job in jobs if _cannot_be_in_time(job, waiting, forecast, now))
    return {*forecast.at_risk, *late}


def held_parents(forecast: Forecast) -> dict[int, float | None]:
    """The soonest finish of jobs that a deadline needs, but that may not start yet.

    One that is rejected has none.
    """
    now = sql.now()
    held = Q(start_at__gt=now) | Q(state=State.REJECTED)
    jobs = _unforecast(held & Q(inherited_deadline__isnull=False))
    waiting = _waits_of(jobs)
    return {job.pk: _soonest_finish(job, waiting, forecast, now) for job in jobs}


def _unforecast(condition: Q) -> list[Job]:
    jobs: list[Job] = []
    for state in (State.NEW, State.REJECTED):  # The scheduler forecasts neither.
        newest = paging.beyond(paging.along(Job.objects.all(), "state", state.value), None)
        found = Job.objects.filter(condition, id__in=newest.values("id")[:MOST_UNFORECAST])
        jobs += found.only("type", "state", "start_at", "deadline", "saved_seconds")
    return jobs


def _waits_of(jobs: list[Job]) -> _Waits:
    return waits.open_of(
        [job.pk for job in jobs if job.state == State.NEW and job.saved_seconds is not None]
    )


def _cannot_be_in_time(job: Job, waiting: _Waits, forecast: Forecast, now: datetime) -> bool:
    """For a job that has no forecast."""
    if job.deadline is None:
        return False
    finish = _soonest_finish(job, waiting, forecast, now)
    return finish is None or finish > job.deadline.timestamp()


def _soonest_finish(job: Job, waiting: _Waits, forecast: Forecast, now: datetime) -> float | None:
    if job.state == State.REJECTED:
        return None
    # Any other wait may end long before its timeout.
    sleeps = all(kind is Kind.SLEEP for kind, _ in waiting.get(job.pk, ()))
    start = max((sleeps and job.start_at) or now, now)
    return start.timestamp() + forecast.seconds.get(job.type, 0)


class _Situation:
    def __init__(self, jobs: list[Job]) -> None:
        ids = [job.pk for job in jobs]
        self._awaited = dependencies.awaited([job.pk for job in jobs if job.blocked])
        self._waits = _waits_of(jobs)
        self._scheduled = job_rows.scheduler_jobs(
            job.pk for job in jobs if job.state in (State.QUEUED, State.RUNNING)
        )
        self._now = sql.now()
        self._leader = Leader.current()
        self._forecast = latest_forecast()
        grants = Grant.objects.filter(job_ids__overlap=ids).select_related("worker")
        self._grants = {id: grant.for_job(id) for grant in grants for id in grant.job_ids}

    def answer(self, job: Job) -> Answer:
        grant = self._grants.get(job.pk)
        reason = self._known_reason(job, grant)
        if self._forecast is None or self._leader is None or job.pk not in self._scheduled:
            forecast = self._forecast or Forecast()
            at_risk = job.pk in forecast.at_risk or _cannot_be_in_time(
                job, self._waits, forecast, self._now
            )
            at_risk |= bool(job.deadline and self._leader is None and not grant)
            return Answer(reason or "just submitted", at_risk=at_risk, grant=grant)
        expected = explain(
            self._forecast,
            self._scheduled[job.pk],
            self._now.timestamp(),
            grant.granted_at.timestamp() if grant else None,
        )
        advice = SHARING_ADVICE if job.type in self._forecast.mostly_waiting else ""
        return Answer(
            reason or expected.reason + self._at(moment(expected.reason_at)) + advice,
            None if grant else moment(expected.start),
            moment(expected.finish),
            expected.at_risk,
            expected.weight,
            grant,
        )

    def _known_reason(self, job: Job, grant: Grant | None) -> str:
        """What stored facts say. They are newer than the forecast."""
        if job.cancel_requested:
            return f"being stopped: {job.reason}"
        if grant:
            return self._running(job, grant)
        if job.state == State.REJECTED:
            return job.reason
        if job.pk in self._awaited:
            return f"waits for {self._awaited[job.pk]} to end"
        if (
            job.pk in self._waits
            and not job.reason
            and (self._leader or not job.start_at or job.start_at > self._now)
        ):
            return self._waiting(job)
        if job.state == State.NEW and job.start_at and job.start_at > self._now:
            return (job.reason or "set to start") + self._at(job.start_at)
        if self._leader is None:
            return NO_DISPATCHER
        return "" if self._leader.hears_broker else NO_BROKER

    def _waiting(self, job: Job) -> str:
        found = self._waits[job.pk]
        if [kind for kind, _ in found] == [Kind.SLEEP]:
            return f"sleeping; it wakes{self._at(job.start_at)}"
        latest = f"; it resumes{self._at(job.start_at)} at the latest" if job.start_at else ""
        return describe_waits(found) + latest

    def _running(self, job: Job, grant: Grant) -> str:
        where = f"running on worker {grant.worker.name}"
        if self._leader is None:
            return f"{where} when last heard of; {NO_DISPATCHER}"
        if not self._leader.hears_broker:
            return f"{where} when last heard of; the dispatcher cannot reach RabbitMQ"
        if self._forecast and (other := self._forecast.yielding.get(job.pk)):
            return f"{where}, but slowed: it is yielding its CPU to job {other}"
        seconds = (self._now - grant.granted_at).total_seconds()
        if seconds > max(2 * grant.expected_seconds, SHORTEST_OVERRUN):
            expected = format_duration(grant.expected_seconds)
            return f"{where} for {format_duration(seconds)}, though {expected} was expected"
        return where

    def _at(self, time: datetime | None) -> str:
        if time is None:
            return ""
        local = timezone.localtime(time)
        today = local.date() == timezone.localtime(self._now).date()
        return f" at {local:%H:%M}" if today else f" on {local:%Y-%m-%d at %H:%M}"


def moment(seconds: float | None) -> datetime | None:
    # An estimate for an enormous input can lie beyond the calendar.
    if seconds is None or seconds > datetime(9000, 1, 1, tzinfo=UTC).timestamp():
        return None
    return datetime.fromtimestamp(seconds, UTC)
