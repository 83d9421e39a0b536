"""When alerts open, close and are told again. The dispatcher notes those that it sees itself."""

from collections import defaultdict
from datetime import datetime, timedelta

from django.db.models import QuerySet

from shunter.parsing.units import format_duration
from shunter_jobs.models import Alert, Grant, JobType
from shunter_jobs.queries import catalog, load
from shunter_jobs.store import job_rows, lookups, sql

QUIET = timedelta(hours=1)  # without a like event, after which an alert closes at the latest
REMIND_AFTER = timedelta(hours=4)
OVERRUN_FACTOR = 3  # times the upper estimate
SHORTEST_OVERRUN = timedelta(minutes=5)
TRUSTED_SAMPLES = 3


def open_alerts() -> QuerySet[Alert]:
    return Alert.objects.filter(closed_at=None)


def review() -> None:
    now = sql.now()
    overruns = _overruns(now)
    for type, message in overruns.items():
        Alert.note(Alert.Kind.OVERRUN, type, message, 0)
    # A row at a time, so as never to wait for the dispatcher while holding a row that it needs.
    for alert in open_alerts():
        row = Alert.objects.filter(pk=alert.pk)
        if _is_over(alert, now, overruns):
            row.filter(last_at=alert.last_at).update(closed_at=now)
        elif _wants_reminder(alert, now):
            row.filter(sent_at=alert.sent_at).update(due_at=now, reached=[])


def _is_over(alert: Alert, now: datetime, overruns: dict[str, str]) -> bool:
    match alert.kind:
        case Alert.Kind.FAILURE | Alert.Kind.VERSION_MISMATCH:
            return now - alert.last_at > QUIET
        case Alert.Kind.LOST_WORKER:
            missing = load.missing_workers().filter(group=alert.subject, ended_at__gt=now - QUIET)
            return not missing.exists()
        case Alert.Kind.OVERRUN:
            return alert.subject not in overruns
        case Alert.Kind.REJECTION:
            return not lookups.has_rejected(alert.subject)
    return False  # whoever noted it closes it


def _wants_reminder(alert: Alert, now: datetime) -> bool:
    untold = alert.due_at and not alert.reached
    if untold or not alert.sent_at or now - alert.sent_at < REMIND_AFTER:
        return False
    return alert.last_at > alert.sent_at or alert.kind == Alert.Kind.STALL


def _overruns(now: datetime) -> dict[str, str]:
    """A message for each type that has a job far past its estimate."""
    long_running = Grant.objects.filter(granted_at__lt=now - SHORTEST_OVERRUN)
    grants = {
        job: grant
        for grant in long_running.select_related("worker")
        if (now - grant.granted_at).total_seconds() > OVERRUN_FACTOR * grant.expected_seconds
        for job in grant.job_ids
    }
    jobs = job_rows.scheduler_jobs(grants).values()
    names = {job.profile.type for job in jobs}
    types = JobType.objects.filter(name__in=names).exclude(learned=None)
    estimator = catalog.estimator(types)
    found = defaultdict(list)
    for job in jobs:
        type, declared, grant = job.profile.type, job.profile.declared, grants[job.id]
        estimate = estimator.estimate(type, job.size, declared, job.profile.user)
        seconds = (now - grant.granted_at).total_seconds()
        # Until a type is declared or learned, its estimate is only a guess.
        trusted = declared.seconds is not None or estimate.samples >= TRUSTED_SAMPLES
        if trusted and seconds > OVERRUN_FACTOR * estimate.seconds_upper:
            found[type].append(
                f"Job {job.id} of type {type} has run for {format_duration(seconds)} on worker "
                f"{grant.worker.name}. It was expected to take {format_duration(estimate.seconds)}."
            )
    return {
        type: first + (f" {len(others):,} more of its type overrun too." if others else "")
        for type, (first, *others) in found.items()
    }
