"""Submitting jobs by the calendar.

A run that is due is submitted as soon as it can be: when a dispatcher leads, and the run before it
has ended. Several overdue runs become one. Whatever is wrong with a schedule affects only that
schedule, and is kept as its `problem`.
"""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import msgspec
from cronsim import CronSim
from django.contrib.auth import get_user_model
from django.db import transaction
from django.db.models import OuterRef, Q, Subquery
from django.utils import timezone

from shunter.errors import Forbidden, InvalidInput
from shunter.parsing.wording import storable
from shunter.protocol.cron import check_cron, check_zone
from shunter.protocol.spec import Options, Submission, TypeSpec
from shunter.protocol.states import FINAL, State
from shunter_jobs.models import Alert, Job, JobType, Schedule
from shunter_jobs.services import submission
from shunter_jobs.store import sql
from shunter_jobs.store.lease import Fence

_TRY_AGAIN = timedelta(minutes=1)
_HELD = "No run starts"  # begins a problem that ends with its cause


def next_run(schedule: Schedule, after: datetime) -> datetime | None:
    """A fixed time that a clock change skips runs just after it, and one that it repeats once."""
    name = check_zone(schedule.time_zone)
    zone = ZoneInfo(name) if name else timezone.get_default_timezone()
    times = CronSim(check_cron(schedule.cron), after.astimezone(zone))
    # In UTC, since two times of one zone compare by their wall clocks.
    return next((run for run in (each.astimezone(UTC) for each in times) if run > after), None)


def fire(now: datetime, fence: Fence = transaction.atomic) -> None:
    """Submit the runs that are due, and bring the schedules' problems up to date."""
    owners = get_user_model()._base_manager.filter(pk__in=Schedule.objects.values("owner"))
    last_state = Subquery(Job.objects.filter(id=OuterRef("last_job")).values("state"))
    due = Q(next_at__lte=now) & (Q(last_state__in=FINAL) | Q(last_state__isnull=True))
    held = Q(last_state=State.REJECTED) | Q(owner__in=[u.pk for u in owners if not u.is_active])
    active = Schedule.objects.filter(paused=False).alias(last_state=last_state)
    of_interest = active.filter(due | (held ^ Q(problem__startswith=_HELD)))
    for id in list(of_interest.order_by("problem", "next_at").values_list("id", flat=True)):
        with fence(), sql.unless_locked():
            free = Schedule.objects.select_for_update(skip_locked=True)
            if schedule := free.filter(id=id, paused=False).first():
                _attend(schedule, now)


def submission_of(type: str, args: object, options: object) -> Submission:
    arguments = [msgspec.Raw(msgspec.json.encode(args))]
    return Submission(type=type, arguments=arguments, options=msgspec.convert(options, Options))


def run(schedule: Schedule, now: datetime) -> int:
    if problem := _deactivated(schedule):
        raise Forbidden(problem)
    due = submission_of(schedule.type, schedule.args, schedule.options)
    job = submission.submit(due, schedule.owner)
    schedule.last_job_id, schedule.last_at, schedule.problem = job, now, ""
    schedule.save(update_fields=["last_job", "last_at", "problem"])
    return job


def _attend(schedule: Schedule, now: datetime) -> None:
    before = schedule.next_at, schedule.problem
    last = Job.objects.filter(id=schedule.last_job_id or 0).only("state", "reason").first()
    held = _deactivated(schedule) or (last and _rejected(last))
    if held or schedule.problem.startswith(_HELD):
        schedule.problem = held or ""
    if schedule.next_at and schedule.next_at <= now and (last is None or last.is_final):
        schedule.next_at = now + _TRY_AGAIN  # unless its times can be worked out
        try:
            schedule.next_at = next_run(schedule, now)
            if not held:
                with transaction.atomic():
                    run(schedule, now)
        except Exception as error:
            if isinstance(error, sql.FAILURES):
                raise
            schedule.problem = storable(str(error), 1_000)
    if (schedule.next_at, schedule.problem) != before:
        schedule.save(update_fields=["next_at", "problem"])
        if schedule.problem and (not held or schedule.problem != before[1]):
            message = f"Schedule {schedule.name} could not submit its job: {schedule.problem}"
            Alert.note(Alert.Kind.FAILURE, f"schedule {schedule.name}", message)


def _deactivated(schedule: Schedule) -> str:
    if schedule.owner is None or schedule.owner.is_active:
        return ""
    return f"{_HELD} while its owner, {schedule.owner}, is deactivated. Give it another owner."


def _rejected(job: Job) -> str:
    if job.state != State.REJECTED:
        return ""
    return f"{_HELD} until job {job.pk} runs or is cancelled. It was rejected: {job.reason}."


def declare(specs: list[TypeSpec], group: str | None = None) -> None:
    """Replace the schedules that code has declared for these types.

    With `group`, the code is trusted only with the types which that group describes.
    """
    names = [name for spec in specs for name in (spec.name, *spec.aliases)]
    declared = {each.name: (spec, each) for spec in specs for each in spec.schedules}
    Schedule.objects.filter(from_code=True, type__in=names).exclude(name__in=declared).delete()
    stored, now = Schedule.objects.in_bulk(declared, field_name="name"), sql.now()
    for name, (spec, each) in declared.items():
        schedule = stored.get(name) or Schedule(name=name)
        if schedule.pk and not _may_replace(schedule, group):
            message = f"{spec.name} declares a schedule {name}, but that name is taken. Rename one."
            Alert.note(Alert.Kind.FAILURE, f"schedule {name}", message)
            continue
        changed = ["type", "args", "options"]  # `fire` may be writing the rest
        if (schedule.cron, schedule.time_zone) != (each.cron, each.zone):
            schedule.cron, schedule.time_zone, schedule.problem = each.cron, each.zone, ""
            changed += ["cron", "time_zone", "next_at", "problem"]
            try:
                schedule.next_at = next_run(schedule, now)
            except InvalidInput:
                schedule.next_at = now  # so that `fire` meets the problem, and tells of it
        schedule.type, schedule.args, schedule.options = spec.name, each.arguments, each.options
        schedule.from_code = True
        schedule.save(update_fields=changed if schedule.pk else None)


def _may_replace(schedule: Schedule, group: str | None) -> bool:
    its_type = JobType.objects.filter(name=schedule.type, described_by=group)
    return schedule.from_code and (group is None or its_type.exists())
