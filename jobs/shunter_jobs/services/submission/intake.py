"""Each function stores all its jobs or none. With `parent`, they are that job's children."""

import hashlib
from collections.abc import Iterable, MutableSequence
from contextlib import nullcontext

import msgspec
from django.db import IntegrityError, transaction
from msgspec.structs import replace

from shunter import limits
from shunter.errors import Conflict, InvalidInput
from shunter.protocol.equality import equal_arguments
from shunter.protocol.references import Reference
from shunter.protocol.spec import Submission
from shunter_jobs.models import Batch, Job, StandIn
from shunter_jobs.models.files import FileUse
from shunter_jobs.queries import access
from shunter_jobs.services import notifications
from shunter_jobs.services.files import uses
from shunter_jobs.services.submission.parents import Submitter
from shunter_jobs.services.submission.preparation import Preparation
from shunter_jobs.store import new_jobs, sql, unique_keys
from shunter_jobs.store.new_jobs import NewJob


def submit(submission: Submission, owner: access.User) -> int:
    """Store one job and return its id, or that of the job that already has its idempotency key."""
    [id] = submit_each([submission], owner)
    return id


def submit_each(
    submissions: list[Submission], owner: access.User, *, parent: Submitter | None = None
) -> list[int]:
    """Store jobs that form no batch, and return the id of each."""
    intake = _Intake(owner, parent)
    jobs: list[NewJob] = []
    watched: list[int] = []
    if len(submissions) > 1:
        intake.preparation.parents.check_together(each.options for each in submissions)
    for submission in submissions:
        first = intake.preparation.parents.siblings = len(jobs)
        jobs += intake.preparation.rows(submission)
        if intake.preparation.options(submission).notify:
            watched += range(first, len(jobs))
    # One plain job is one statement, which is a transaction by itself.
    plain = (
        len(jobs) == 1
        and jobs[0].parents is None
        and jobs[0].unique is None
        and not (intake.has_quota or watched or intake.preparation.has_files)
    )
    with nullcontext() if plain else transaction.atomic():
        ids = [id for chunk in sql.chunks(jobs) for id in intake.store(chunk, None)]
        notifications.watch(owner, jobs=sorted({ids[place] for place in watched} - intake.repeated))
        intake.check_quota()
    return ids


def submit_many(
    submission: Submission, owner: access.User, name: str = "", *, parent: Submitter | None = None
) -> Batch:
    """Store a batch of one type. Its key and its one notification are the batch's own."""
    options, count = submission.options, len(submission.arguments)
    intake = _Intake(owner, parent)
    # Refused before any row is written. A repeat adds no jobs, and a row with a unique key may not.
    _check_batch_size(count)
    whole = intake.preparation.options(submission)
    repeats = Batch.objects.filter(owner=owner, idempotency_key=options.idempotency_key)
    if (
        count
        and intake.has_quota
        and not (whole.unique or (options.idempotency_key and repeats.exists()))
    ):
        access.check_quota(owner, adding=count)
    batch = Batch(
        owner=owner,
        name=name or submission.type,
        idempotency_key=options.idempotency_key or "",
        notify=bool(whole.notify),
    )
    of_each = replace(options, idempotency_key=None, notify=None)
    return submit_batch([replace(submission, options=of_each)], batch, parent=parent)


def submit_batch(
    submissions: Iterable[Submission],
    batch: Batch,
    *,
    parent: Submitter | None = None,
    ids: MutableSequence[int] | None = None,
) -> Batch:
    """Store a batch, reading `submissions` as a stream.

    `batch` is unsaved, and gives the owner. If its idempotency key was used before, for the same
    jobs, that earlier batch is returned. Otherwise `ids` gets what `_Intake.store` returns.
    """
    intake = _Intake(batch.owner, parent)
    jobs = (job for submission in submissions for job in intake.preparation.rows(submission))
    fingerprint, total, is_repeat = hashlib.sha256(), 0, True
    with transaction.atomic():
        earlier = _save_unless_repeated(batch)
        for chunk in sql.chunks(jobs):
            total += len(chunk)
            _check_batch_size(total)
            fingerprint.update("".join([job.type + job.args for job in chunk]).encode())
            if earlier is None:
                stored = intake.store(chunk, batch.pk)
                if intake.stored < total:
                    intake.note_stand_ins(batch, enumerate(stored, total - len(chunk)))
                if ids is not None:
                    ids.extend(stored)
                if len(chunk) == sql.CHUNK and chunk[0].unique is not None:
                    intake.check_quota()  # which could not be done beforehand
            else:
                is_repeat = is_repeat and intake.repeats(chunk, earlier)
        batch.total, batch.fingerprint = intake.stored, fingerprint.hexdigest()
        if earlier is not None:
            # The fingerprint still tells once retention has deleted some of the jobs.
            if (
                not (is_repeat and total == earlier.total)
                and earlier.fingerprint != batch.fingerprint
            ):
                raise _key_in_use(batch.idempotency_key, earlier)
            return earlier
        if batch.total == 0:
            batch.finished_at = batch.created_at
        batch.save(update_fields=["total", "fingerprint", "finished_at"])
        if batch.notify:
            notifications.watch(batch.owner, batches=[batch.pk])
        intake.check_quota()
    return batch


class _Intake:
    def __init__(self, owner: access.User, parent: Submitter | None) -> None:
        self.preparation = Preparation(
            owner, from_code=owner is None or parent is not None, submitter=parent
        )
        self.has_quota = parent is None and not access.is_operator(owner)
        self.stored = 0
        self.repeated: set[int] = set()  # jobs that held a key already
        self._owner = owner
        self._parent = parent.id if parent else None
        self._compared_to = 0
        self._inserted: tuple[list[int], list[NewJob]] = [], []  # by the last `store`

    def store(self, jobs: list[NewJob], batch: int | None) -> list[int]:
        """Returns an id for each job: its own, or that of the job that holds its key."""
        self._inserted = [], []
        if any(job.unique is not None for job in jobs):
            ids = self._insert_unique(jobs, batch)
        else:
            ids = self._insert(jobs, batch)
        if batch is None:
            self.preparation.parents.sibling_ids += ids
        self.preparation.parents.store(zip(*self._inserted, strict=True))
        return ids

    def note_stand_ins(self, batch: Batch, rows: Iterable[tuple[int, int]]) -> None:
        """For the rows, each with its job, that the last `store` left out."""
        new, stand_ins = set(self._inserted[0]), []
        for row, id in rows:
            if id in new:
                new.remove(id)
            else:
                stand_ins.append(StandIn(batch=batch, row=row, job_id=id))
        StandIn.objects.bulk_create(stand_ins)

    def _insert_unique(self, jobs: list[NewJob], batch: int | None) -> list[int]:
        """Leave out those whose `unique` key another job holds, or an earlier one of these."""
        owner = self._owner and self._owner.pk
        if self._parent is None:  # Storing children waits only briefly for a lock, and tries again.
            unique_keys.take_turn(owner, alone=len(jobs) == sql.CHUNK)
        # One whose idempotency key is in use is a repeat of that job, whoever holds its other key.
        repeats = self._holders_of([job.key for job in jobs if job.key and job.unique is not None])
        digests, receipts = {}, {}
        for place, job in enumerate(jobs):
            if job.unique is not None and job.key not in repeats:
                type = (*self.preparation.prepared[job.type].aliases, job.type)[0]
                digests[place] = unique_keys.digest(owner, type, job.unique)
                if job.key:
                    receipts[place] = unique_keys.digest(owner, digests[place], job.key)
        held = unique_keys.redeem(receipts.values()) if receipts else {}
        digests |= {place: receipt for place, receipt in receipts.items() if receipt in held}
        names = [digests.get(place, place) for place in range(len(jobs))]
        held |= unique_keys.claim(set(digests.values()) - held.keys())
        self.repeated.update(held.values())
        id_of: dict[str | int, int] = dict(held.items())
        first: dict[str | int, NewJob] = {}
        for name, job in zip(names, jobs, strict=True):
            if name not in held:
                first.setdefault(name, job)
        if first:
            id_of.update(zip(first, self._insert(list(first.values()), batch), strict=True))
            unique_keys.give({name: id_of[name] for name in first if isinstance(name, str)})
        if receipts:
            unique_keys.give({receipt: id_of[names[place]] for place, receipt in receipts.items()})
        return [id_of[name] for name in names]

    def _insert(self, jobs: list[NewJob], batch: int | None) -> list[int]:
        files = self._checked_files(jobs) if self.preparation.has_files else None
        ids = new_ids = new_jobs.insert(jobs, self._owner and self._owner.pk, batch, self._parent)
        if len(new_ids) < len(jobs):
            ids = self._with_key_holders(jobs, new_ids)
            self.repeated |= set(ids) - set(new_ids)
            job_of = dict(zip(ids[::-1], jobs[::-1], strict=True))
            jobs = [job_of[id] for id in new_ids]
        self._inserted = new_ids, jobs
        if files:
            named = [files[job.args] for job in jobs]
            uses.add(FileUse.Role.INPUT, zip(new_ids, named, strict=True))
        self.stored += len(new_ids)
        return ids

    def check_quota(self) -> None:
        if self.has_quota and self.stored:
            access.check_quota(self._owner)

    def repeats(self, jobs: list[NewJob], batch: Batch) -> bool:
        """Whether these jobs equal the next ones of that batch, however they are spelled."""
        following = batch.jobs.filter(id__gt=self._compared_to).only("type", "args", "batch")
        stored = list(following.order_by("id")[: len(jobs)])
        if len(stored) < len(jobs):
            return False
        self._compared_to = stored[-1].pk
        return all(map(self._is_same, jobs, stored))

    def _is_same(self, job: NewJob, stored: Job) -> bool:
        spec, arguments = self.preparation.prepared[job.type], msgspec.json.decode(job.args)
        return stored.type == job.type and equal_arguments(spec.schema, arguments, stored.args)

    def _checked_files(self, jobs: list[NewJob]) -> dict[str, list[Reference]]:
        """The files that each job's arguments name."""
        files = {job.args: uses.named_in(job.args) for job in jobs}
        named = [file for each in files.values() for file in each]
        uses.check(named, self._owner if self._parent is None else None, job=self._parent)
        return files

    def _holders_of(self, keys: list[str]) -> dict[str, Job]:
        # Naming the index's own condition lets Postgres use it for a long list too.
        keyed = Job.objects.exclude(idempotency_key="").only("type", "args", "idempotency_key")
        return {
            holder.idempotency_key: holder
            for holder in keyed.filter(owner=self._owner, idempotency_key__in=keys)
        }

    def _with_key_holders(self, jobs: list[NewJob], new_ids: list[int]) -> list[int]:
        holders = self._holders_of([job.key for job in jobs if job.key])
        for job in jobs:
            holder = holders.get(job.key)
            if holder and not self._is_same(job, holder):
                raise _key_in_use(job.key, holder)
        held = {holder.pk for holder in holders.values()}
        unkeyed = (id for id in new_ids if id not in held)
        return [holders[job.key].pk if job.key else next(unkeyed) for job in jobs]


def _check_batch_size(count: int) -> None:
    if count > limits.BATCH_JOBS:
        raise InvalidInput(f"A batch holds at most {limits.BATCH_JOBS:,} jobs. Split it.")


def _save_unless_repeated(batch: Batch) -> Batch | None:
    try:
        with transaction.atomic():
            batch.save()
    except IntegrityError:
        return Batch.objects.get(owner=batch.owner, idempotency_key=batch.idempotency_key)
    return None


def _key_in_use(key: str, holder: Job | Batch) -> Conflict:
    return Conflict(
        f"{holder} already has the idempotency key {key!r}, with other arguments. Use a new key."
    )
