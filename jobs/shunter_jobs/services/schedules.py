"""Submitting jobs by the calendar.

A run that is due is submitted as soon as it can be: when a dispatcher leads, and the run before it
has ended. Several overdue runs become one.
"""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import msgspec
from cronsim import CronSim
from django.db import transaction
from django.utils import timezone

from shunter.errors import ShunterError
from shunter.protocol.spec import Options, Submission, TypeSpec
from shunter_jobs.models import Alert, JobType, Schedule
from shunter_jobs.services import submission
from shunter_jobs.store import sql


def next_run(schedule: Schedule, after: datetime) -> datetime | None:
    """A fixed time that a clock change skips runs just after it, and one that it repeats once."""
    zone = ZoneInfo(schedule.time_zone) if schedule.time_zone else timezone.get_default_timezone()
    # In UTC, since two times of one zone compare by their wall clocks.
    runs = (run.astimezone(UTC) for run in CronSim(schedule.cron, after.astimezone(zone)))
    return next((run for run in runs if run > after), None)


@transaction.atomic(savepoint=False)
def fire(now: datetime) -> None:
    for id in _lock_due(now):
        schedule = Schedule.objects.get(id=id)
        try:
            with transaction.atomic():
                run(schedule, now)
        except ShunterError as error:
            schedule.problem = str(error)
            message = f"Schedule {schedule.name} could not submit its job: {error}"
            Alert.note(Alert.Kind.FAILURE, f"schedule {schedule.name}", message)
        schedule.next_at = next_run(schedule, now)
        schedule.save(update_fields=["next_at", "problem"])


def _lock_due(now: datetime) -> list[int]:
    rows = sql.run_often(
        """
        SELECT id FROM shunter_schedule
        WHERE NOT paused AND next_at <= %(now)s AND NOT EXISTS (
            SELECT FROM shunter_job WHERE id = last_job_id AND finished_at IS NULL OFFSET 0
        )
        FOR UPDATE SKIP LOCKED
        """,
        now=now,
    )
    return [id for (id,) in rows]


def run(schedule: Schedule, now: datetime) -> int:
    options = msgspec.convert(schedule.options, Options)
    arguments = [msgspec.Raw(msgspec.json.encode(schedule.args))]
    job = submission.submit(
        Submission(type=schedule.type, arguments=arguments, options=options), schedule.owner
    )
    schedule.last_job_id, schedule.last_at, schedule.problem = job, now, ""
    schedule.save(update_fields=["last_job", "last_at", "problem"])
    return job


def declare(specs: list[TypeSpec], group: str | None = None) -> None:
    """Replace the schedules that code has declared for these types.

    With `group`, the code is trusted only with the types which that group describes.
    """
    names = [name for spec in specs for name in (spec.name, *spec.aliases)]
    declared = {each.name: (spec, each) for spec in specs for each in spec.schedules}
    Schedule.objects.filter(from_code=True, type__in=names).exclude(name__in=declared).delete()
    for name, (spec, each) in declared.items():
        schedule = Schedule.objects.filter(name=name).first() or Schedule(name=name)
        if schedule.pk and not _may_replace(schedule, group):
            message = f"{spec.name} declares a schedule {name}, but that name is taken. Rename one."
            Alert.note(Alert.Kind.FAILURE, f"schedule {name}", message)
            continue
        if (schedule.cron, schedule.time_zone) != (each.cron, each.zone):
            schedule.cron, schedule.time_zone = each.cron, each.zone
            schedule.next_at = next_run(schedule, sql.now())
        schedule.type, schedule.args, schedule.options = spec.name, each.arguments, each.options
        schedule.from_code = True
        schedule.save()


def _may_replace(schedule: Schedule, group: str | None) -> bool:
    its_type = JobType.objects.filter(name=schedule.type, described_by=group)
    return schedule.from_code and (group is None or its_type.exists())
