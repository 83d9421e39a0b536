"""Remembering rate-limited starts, so that a new leader does not exceed a rate."""

from datetime import UTC, datetime, timedelta

import msgspec
from django.db.models.functions import Now

from shunter_jobs.models import RateStart
from shunter_scheduler.model import Limit, Run
from shunter_scheduler.scheduler import Scheduler


def keep(run: Run, now: float) -> None:
    limit = run.jobs[0].profile.limit
    if limit and limit.rate:
        at = datetime.fromtimestamp(now, UTC)
        until = at + timedelta(seconds=limit.rate.seconds)
        RateStart.objects.create(
            grant_id=run.id, limit=limit, count=len(run.jobs), at=at, until=until
        )


def restore(scheduler: Scheduler, besides: list[int]) -> None:
    """`besides` are the grants still held, which the scheduler counts as it takes them over."""
    starts = RateStart.objects.filter(until__gt=Now()).exclude(grant_id__in=besides)
    for start in starts.order_by("at"):
        limit = msgspec.convert(start.limit, Limit)
        for _ in range(start.count):
            scheduler.restore_start(limit, start.at.timestamp())


def forget_past() -> None:
    RateStart.objects.filter(until__lte=Now()).delete()
