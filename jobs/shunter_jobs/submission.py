"""The one way in, for forms, uploads, the API, Python and jobs that submit jobs."""

import hashlib
from collections.abc import Iterable
from contextlib import nullcontext

import msgspec
from django.db import IntegrityError, transaction

from shunter import limits
from shunter.errors import Conflict, InvalidInput
from shunter.spec import Submission
from shunter_jobs import access
from shunter_jobs.models import Batch, Job
from shunter_jobs.preparation import Preparation
from shunter_jobs.store import new_jobs, sql
from shunter_jobs.store.new_jobs import NewJob


def submit(submission: Submission, owner: access.User, *, parent: int | None = None) -> int:
    """Store one job and return its id, or that of the job that already has its idempotency key."""
    [job] = Preparation(owner, from_code=owner is None or parent is not None).rows(submission)
    has_quota = parent is None and not access.is_operator(owner)
    with transaction.atomic() if has_quota else nullcontext():
        ids = _store([job], owner, None, parent)
        if ids and has_quota:
            access.check_quota(owner)
    return ids[0] if ids else Job.objects.get(owner=owner, idempotency_key=job.key).pk


def submit_batch(
    submissions: Iterable[Submission], batch: Batch, *, parent: int | None = None
) -> Batch:
    """Store all the jobs or none, reading `submissions` as a stream.

    `batch` is unsaved, and gives the owner. If its idempotency key was used before, for the same
    jobs, that earlier batch is returned.
    """
    owner = batch.owner
    preparation = Preparation(owner, from_code=owner is None or parent is not None)
    rows = (row for submission in submissions for row in preparation.rows(submission))
    fingerprint = hashlib.sha256()
    with transaction.atomic():
        earlier = _save_unless_repeated(batch)
        for count, chunk in enumerate(sql.chunks(rows)):
            if count * sql.CHUNK + len(chunk) > limits.BATCH_JOBS:
                raise InvalidInput(f"A batch holds at most {limits.BATCH_JOBS:,} jobs. Split it.")
            fingerprint.update("".join([row.type + row.args for row in chunk]).encode())
            if earlier is None:
                batch.total += len(_store(chunk, owner, batch.pk, parent))
        batch.fingerprint = fingerprint.hexdigest()
        if earlier is not None:
            if earlier.fingerprint != batch.fingerprint:
                raise _key_in_use(batch.idempotency_key, earlier)
            return earlier
        if batch.total == 0:
            batch.finished_at = batch.created_at
        batch.save(update_fields=["total", "fingerprint", "finished_at"])
        if parent is None and not access.is_operator(owner):
            access.check_quota(owner)
    return batch


def _save_unless_repeated(batch: Batch) -> Batch | None:
    try:
        with transaction.atomic():
            batch.save()
    except IntegrityError:
        return Batch.objects.get(owner=batch.owner, idempotency_key=batch.idempotency_key)
    return None


def _store(
    jobs: list[NewJob], owner: access.User, batch: int | None, parent: int | None
) -> list[int]:
    ids = new_jobs.insert(jobs, owner and owner.pk, batch, parent)
    if len(ids) < len(jobs):
        keyed = [job for job in jobs if job.key]
        stored = Job.objects.filter(owner=owner, idempotency_key__in=[job.key for job in keyed])
        by_key = {
            job.idempotency_key: job for job in stored.only("type", "args", "idempotency_key")
        }
        for job in keyed:
            twin = by_key[job.key]
            if (twin.type, twin.args) != (job.type, msgspec.json.decode(job.args)):
                raise _key_in_use(job.key, twin)
    return ids


def _key_in_use(key: str, holder: Job | Batch) -> Conflict:
    return Conflict(
        f"{holder} already has the idempotency key {key!r}, with other arguments. Use a new key."
    )
