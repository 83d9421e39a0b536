"""Store a checked upload as one batch: all of it or nothing, and only once."""

from array import array
from collections.abc import Iterator
from itertools import groupby

import msgspec
from django.db import transaction

from shunter.errors import Conflict, InvalidInput
from shunter.protocol import references
from shunter.protocol.spec import Submission
from shunter_jobs.models import Batch
from shunter_jobs.queries import access, catalog
from shunter_jobs.services import submission
from shunter_jobs.services.uploads import kept_rows, repeats
from shunter_jobs.services.uploads.checking import Checked, count_job
from shunter_jobs.services.uploads.repeats import EarlierJob
from shunter_jobs.services.uploads.rows import RowJob

LeftOut = dict[int, EarlierJob]  # by row number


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


def preview(checked: Checked, user: access.User, *, again: bool = False) -> None:
    """Note in the report what has run already, and check the quota for the rest."""
    _plan(checked, user, None if again else _key(checked, ""), leave_out=not again)


def accept(
    checked: Checked, user: access.User, *, skip_bad: bool, again: str = "", notify: bool = False
) -> Batch:
    """The same jobs give the same batch. Each different `again` makes one more, of every row."""
    report = checked.report
    if report.bad_rows and not (skip_bad and report.jobs):
        raise BadRows(checked)
    key = _key(checked, again)
    left_out = _plan(checked, user, key, leave_out=not again)
    if report.repeated:
        return Batch.objects.get(id=report.batch or 0)
    if checked.documents.by_id:
        checked.documents.store(_file_ids(checked, left_out))
    new = Batch(owner=user, name=checked.name, idempotency_key=key, notify=notify)
    new.skipped, new.left_out = report.bad_rows, report.left_out
    ids = array("q")
    with transaction.atomic():
        try:
            batch = submission.submit_batch(_submissions(checked, left_out), new, ids=ids)
        except Conflict:  # A twin request may have won, having left out other rows.
            if not (twin := _batch_with(user, key)):
                raise
            batch = twin
        if batch is new:
            _keep_rows(checked, batch, left_out, iter(ids))
    report.batch, report.repeated = batch.pk, batch is not new
    return batch


def _plan(checked: Checked, user: access.User, key: str | None, *, leave_out: bool) -> LeftOut:
    report = checked.report
    if key and (earlier := _batch_with(user, key)):
        report.batch, report.repeated = earlier.pk, True
        return {}
    chunks = checked.rows.chunks() if leave_out else ()
    left_out = repeats.find(chunks, user, is_export=checked.is_export)
    batches = sorted({job.batch for job in left_out.values() if job.batch})
    if batches and len(left_out) == report.jobs:
        report.batch, report.repeated = batches[-1], True
        return {}
    if left_out and not report.left_out:
        report.left_out, report.earlier_batches = len(left_out), batches[-10:]
        report.warnings = [each for each in report.warnings if each.row not in left_out]
        report.jobs, report.types, report.samples = 0, {}, []
        for chunk in _new_jobs(checked, left_out):
            for number, job in chunk:
                count_job(report, number, job)
    # A row with a unique key may add no job, which only storing it shows.
    plain = (n for name, n in report.types.items() if not catalog.find(name, user).defaults.unique)
    if count := sum(plain):
        access.check_quota(user, adding=count)
    return left_out


def _key(checked: Checked, again: str) -> str:
    return f"upload:{checked.digest}:{again}"


def _batch_with(user: access.User, key: str) -> Batch | None:
    return Batch.objects.filter(owner=user, idempotency_key=key).first()


def _new_jobs(checked: Checked, left_out: LeftOut) -> Iterator[list[tuple[int, RowJob]]]:
    for chunk in checked.rows.chunks():
        yield [(row.number, row.job) for row in chunk if row.job and row.number not in left_out]


def _file_ids(checked: Checked, left_out: LeftOut) -> set[str]:
    return {
        file["$file"]
        for chunk in _new_jobs(checked, left_out)
        for _, job in chunk
        for file in references.find(msgspec.json.decode(job.arguments))
    }


def _submissions(checked: Checked, left_out: LeftOut) -> Iterator[Submission]:
    for chunk in _new_jobs(checked, left_out):
        jobs = (job for _, job in chunk)
        for (name, options), alike in groupby(jobs, lambda job: (job.type, job.options)):
            yield Submission(type=name, arguments=[job.arguments for job in alike], options=options)


def _keep_rows(checked: Checked, batch: Batch, left_out: LeftOut, ids: Iterator[int]) -> None:
    """`ids` are the submitted rows' jobs. A row with a key may have an older job."""
    for chunk in checked.rows.chunks():
        submitted = []
        for row in chunk:
            if row.number in left_out:
                row.kept.outcome = left_out[row.number].id
            elif row.job:
                row.kept.outcome = id = next(ids)
                submitted.append((id, row.job))
        kept_rows.write(batch, checked.columns, [row.kept for row in chunk])
        if batch.skipped or batch.left_out:
            repeats.remember(batch, submitted)
