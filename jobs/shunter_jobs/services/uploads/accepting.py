"""Store a checked file as one batch: all of it or nothing, and only once."""

import zlib
from array import array
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import msgspec
from django.db import transaction

from shunter.errors import InvalidInput
from shunter.protocol.spec import Submission
from shunter_jobs.models import Batch, Job, RowChunk
from shunter_jobs.queries import access
from shunter_jobs.services import submission
from shunter_jobs.services.uploads.checking import Checked, Row
from shunter_jobs.store import sql

# A row's cells, and its job's id or else why it was skipped.
KeptRow = tuple[list[Any], int | str]


class BadRows(InvalidInput):
    """`problems` has a message for each of the first cells at fault."""

    def __init__(self, checked: Checked) -> None:
        report = checked.report
        super().__init__(
            f"{report.bad_rows:,} of {report.bad_rows + report.jobs:,} rows cannot be used, so "
            f"nothing was submitted. {report.problems[0]}"
        )
        self.problems = {
            f"{problem.row}:{problem.column}": problem.message for problem in report.problems
        }


def look_ahead(checked: Checked, user: access.User, *, again: bool = False) -> None:
    """Note an earlier batch of the same jobs in the report, or else check the quota."""
    if not again and (earlier := _earlier(user, _key(checked, ""))):
        checked.report.batch, checked.report.repeated = earlier.pk, True
    elif checked.report.jobs:
        access.check_quota(user, adding=checked.report.jobs)


def accept(
    checked: Checked, user: access.User, *, skip_bad: bool, again: str = "", notify: bool = False
) -> Batch:
    """The same jobs give the same batch. Each different `again` makes one more."""
    report = checked.report
    if report.bad_rows and not (skip_bad and report.jobs):
        raise BadRows(checked)
    key = _key(checked, again)
    new = Batch(owner=user, name=checked.name, idempotency_key=key, notify=notify)
    with transaction.atomic():
        batch = _earlier(user, key) or submission.submit_batch(_submissions(checked), new)
        if batch is new:
            _keep_rows(checked, batch)
    report.batch, report.repeated = batch.pk, batch is not new
    return batch


def kept_rows(chunk: RowChunk) -> list[KeptRow]:
    return msgspec.json.decode(zlib.decompress(chunk.rows), type=list[KeptRow])


def _key(checked: Checked, again: str) -> str:
    return f"upload:{checked.digest}:{again}"


def _earlier(user: access.User, key: str) -> Batch | None:
    return Batch.objects.filter(owner=user, idempotency_key=key).first()


def _submissions(checked: Checked) -> Iterator[Submission]:
    for chunk in checked.rows.chunks():
        jobs = (row.job for row in chunk if row.job)
        for (name, options), alike in groupby(jobs, lambda job: (job.type, job.options)):
            yield Submission(type=name, arguments=[job.arguments for job in alike], options=options)


def _keep_rows(checked: Checked, batch: Batch) -> None:
    """Ids rise in the order of the rows. A row with an idempotency key may have an older job."""
    unkeyed = batch.jobs.filter(idempotency_key="").order_by("id").values_list("id", flat=True)
    # One query: with no statistics on a new batch, each page of it might sort all the rest.
    ids = iter(array("q", unkeyed.iterator(sql.CHUNK)))
    for chunk in checked.rows.chunks():
        keys = [_key_of(row) for row in chunk]
        keyed = Job.objects.filter(owner=batch.owner, idempotency_key__in=list(filter(None, keys)))
        by_key = dict(keyed.exclude(idempotency_key="").values_list("idempotency_key", "id"))
        rows: list[KeptRow] = []
        for row, key in zip(chunk, keys, strict=True):
            if key == "":
                rows.append((row.cells, next(ids)))
            else:
                rows.append((row.cells, row.fault if key is None else by_key[key]))
        packed = zlib.compress(msgspec.json.encode(rows), 1)
        RowChunk.objects.create(batch=batch, columns=checked.columns, rows=packed)


def _key_of(row: Row) -> str | None:
    return (row.job.options.idempotency_key or "") if row.job else None
