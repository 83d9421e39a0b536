"""Rows that have run already, in a mended file or in an export that comes back."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec
from django.db.models import Q

from shunter.protocol.states import State
from shunter_jobs.models import Batch, Job, RowFingerprint
from shunter_jobs.queries import access
from shunter_jobs.services.uploads.rows import Row, RowJob
from shunter_jobs.store import sql

_TO_RUN_AGAIN = (State.FAILED, State.CANCELLED)


class EarlierJob(NamedTuple):
    id: int
    batch: int | None


def find(
    chunks: Iterable[list[Row]], user: access.User, *, is_export: bool
) -> dict[int, EarlierJob]:
    """By row number. An earlier job stands for one row, so a row that is there twice runs twice."""
    partial = Batch.objects.filter(Q(skipped__gt=0) | Q(left_out__gt=0), owner=user)
    is_mendable = partial.exists()
    found: dict[int, EarlierJob] = {}
    taken: set[int] = set()
    for chunk in chunks if is_export or is_mendable else ():
        matches = [*_by_id(chunk, user), *(_by_fingerprint(chunk, user) if is_mendable else ())]
        for row, jobs in matches:
            while jobs and row.number not in found:
                if (job := jobs.pop()).id not in taken:
                    found[row.number] = job
                    taken.add(job.id)
    return found


def remember(batch: Batch, jobs: list[tuple[int, RowJob]]) -> None:
    # The ORM would take longer over this than over the jobs themselves.
    sql.run(
        """
        INSERT INTO shunter_rowfingerprint (batch_id, job_id, value)
        SELECT %(batch)s, * FROM unnest(%(ids)s::bigint[], %(values)s::bigint[])
        """,
        batch=batch.pk,
        ids=sql.as_array(id for id, _ in jobs),
        values=sql.as_array(_fingerprint(job) for _, job in jobs),
    )


def _by_id(rows: list[Row], user: access.User) -> Iterator[tuple[Row, list[EarlierJob]]]:
    exported = {row.exported_as: row for row in reversed(rows) if row.exported_as}
    jobs = Job.objects.filter(id__in=exported, owner=user).exclude(state__in=_TO_RUN_AGAIN)
    for job in jobs.values_list("id", "batch_id", "type", "args", named=True):
        row = exported[job.id]
        if (
            row.job
            and row.job.type == job.type
            and msgspec.json.decode(row.job.arguments) == job.args
        ):
            yield row, [EarlierJob(job.id, job.batch_id)]


def _by_fingerprint(rows: list[Row], user: access.User) -> Iterator[tuple[Row, list[EarlierJob]]]:
    values = [(row, _fingerprint(row.job)) for row in rows if row.job]
    known = RowFingerprint.objects.filter(
        batch__owner=user, value__in={value for _, value in values}
    ).exclude(job__state__in=_TO_RUN_AGAIN)
    jobs = defaultdict(list)
    for value, id, batch in known.order_by("-job").values_list("value", "job", "job__batch"):
        jobs[value].append(EarlierJob(id, batch))
    return ((row, jobs[value]) for row, value in values)


def _fingerprint(job: RowJob) -> int:
    digest = hashlib.blake2b(msgspec.json.encode(job), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)
