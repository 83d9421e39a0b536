"""Sending an event to a durable job."""

from django.db import transaction

from shunter import limits
from shunter.errors import Conflict, InvalidInput, NotFound
from shunter.parsing.wording import quote
from shunter.protocol.options import check_name
from shunter.protocol.references import MARK
from shunter.sdk import arguments
from shunter_jobs.models import AuditRecord, Change, Event, FileUse, Job
from shunter_jobs.models.fields import IdRanges
from shunter_jobs.queries import access, catalog, records
from shunter_jobs.services.files import uses
from shunter_jobs.store import changes, waits


@transaction.atomic
def send(job_id: int, name: object, value: object, user: access.User, *, key: str = "") -> None:
    """Store an event, whose value is JSON. A repeat with the same `key` stores nothing."""
    job, sender = records.load_job(job_id, user), access.name_of(user)
    if store(job, name, value, sender, user, key=key):
        what = f"sent event {quote(name)} to job {job_id}"
        AuditRecord.objects.create(who=sender, what=what, jobs=IdRanges.of([job_id]))


def store(
    job: Job,
    name: object,
    value: object,
    sender: str,
    user: access.User = None,
    *,
    from_job: int | None = None,
    key: str = "",
) -> bool:
    """For a sender that may. Its files are the user's, or `from_job`'s. False for a repeat."""
    try:
        name, key, data = check_name(name), key and check_name(key), arguments.encode(value)
        arguments.check_size(data, limits.RESULT_BYTES)
    except InvalidInput as error:
        raise InvalidInput(f"The event cannot be stored: {error}") from None
    events = Event.objects.filter(job=job)
    if key and events.filter(idempotency_key=key).exists():
        return False
    if job.is_final:
        raise Conflict(f"{job} has ended as {job.state}, so it takes no event.")
    if not _may_be_durable(job):
        raise Conflict(f"{job} cannot wait for an event, as {job.type} is not durable.")
    if events.filter(step=None).count() >= limits.EVENTS:
        raise Conflict(
            f"{job} has {limits.EVENTS:,} events that it has not taken, which is the limit. "
            "Let it catch up."
        )
    if MARK in data:
        named = uses.named_in(data.decode())
        uses.check(named, user, job=from_job)
        uses.add(FileUse.Role.STEP, [(job.pk, named)])
    changes.note(Change.Kind.EVENTS, [job.pk])
    return waits.add_event(job.pk, name, data.decode(), sender, key)


def _may_be_durable(job: Job) -> bool:
    try:
        return catalog.find(job.type, None).durable or job.steps.exists()
    except (InvalidInput, NotFound):  # No worker has announced its type yet.
        return True
