"""A batch's rows in their order, each with its job's outcome so far."""

from array import array
from collections.abc import Iterator
from typing import Any

from django.db import transaction
from msgspec import Struct

from shunter import limits
from shunter.protocol import references
from shunter.protocol.spec import DEFAULT_PRIORITY, TypeSpec
from shunter.protocol.states import State
from shunter_jobs.models import Batch, Job, JobType
from shunter_jobs.queries import paging, records
from shunter_jobs.services.uploads import columns, kept_rows, literals
from shunter_jobs.services.uploads.kept_rows import KeptRow
from shunter_jobs.store import sql

_BYTES_AT_ONCE = 8 * limits.MIB
_FIELDS = ("id", "type", "state", "result", "error", "reason", "args", "priority", "group")


class Entry(Struct, array_like=True, omit_defaults=True, gc=False):
    row: KeptRow
    id: int | None = None
    type: str = ""
    state: str = ""
    result: Any = None
    error: str = ""
    values: dict[str, Any] = {}  # by column, in place of cells, for a batch that came from code
    files: list[str] = []  # where a ZIP has the files of its result


class Outcomes:
    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self._specs: dict[str, TypeSpec | None] = {}
        self._unambiguous: dict[str, set[str]] = {}

    def __iter__(self) -> Iterator[Entry]:
        chunk_ids = kept_rows.chunk_ids(self.batch)
        return self._uploaded(chunk_ids) if chunk_ids else self._submitted_by_code()

    def argument_names(self) -> list[str]:
        """Of the types that have been met so far."""
        specs = filter(None, self._specs.values())
        return [name for spec in specs for name in columns.argument_names(spec)]

    def _uploaded(self, chunk_ids: list[int]) -> Iterator[Entry]:
        in_order = paging.beyond(records.members(self.batch), None, newest_first=False)
        # Shown only if the file names no types, and then all its jobs have the same.
        usual_type = in_order.values_list("type", flat=True).first() or ""
        for chunk_id in chunk_ids:
            rows = kept_rows.read(chunk_id)
            jobs = _jobs([row.outcome for row in rows if isinstance(row.outcome, int)])
            for row in rows:
                if isinstance(row.outcome, str):
                    yield Entry(row, None, usual_type, "skipped", None, row.outcome)
                else:
                    yield self._entry(row, row.outcome, next(jobs))

    def _submitted_by_code(self) -> Iterator[Entry]:
        ids = self.batch.jobs.order_by("id").values_list("id", flat=True)
        with transaction.atomic():  # A cursor outside one would not pass a connection pooler.
            ordered = array("q", ids.iterator(sql.CHUNK))
        for some in sql.chunks(ordered):
            for id, job in zip(some, _jobs(some), strict=True):
                entry = self._entry(KeptRow([], id), id, job)
                if job:
                    first = next(references.find(job.args), None)
                    entry.row.document = first["name"] if first else ""
                    entry.values = job.args
                    if job.priority != DEFAULT_PRIORITY:
                        entry.values["job.priority"] = job.priority
                    if job.group:
                        entry.values["job.group"] = job.group
                yield entry

    def _entry(self, row: KeptRow, id: int, job: Any) -> Entry:
        if job is None:
            return Entry(row, id, state="deleted")
        if job.type not in self._specs:
            known = JobType.objects.filter(name=job.type).defer("learned").first()
            self._specs[job.type] = spec = known.spec if known else None
            self._unambiguous[job.type] = literals.unambiguous_arguments(spec) if spec else set()
        row.literals = literals.among(job.args, self._unambiguous[job.type]) or None
        error = job.reason if job.state in (State.CANCELLED, State.REJECTED) else job.error
        return Entry(row, id, job.type, job.state, job.result, error)


def _jobs(ids: list[int]) -> Iterator[Any]:
    """The job for each id, or `None`, with few large values in memory at a time."""
    for part in _by_size(ids):
        rows = Job.objects.filter(paging.among(part)).values_list(*_FIELDS, named=True)
        yield from map({job.id: job for job in rows}.get, part)


def _by_size(ids: list[int]) -> Iterator[list[int]]:
    sizes = dict(Job.objects.filter(paging.among(ids)).values_list("id", records.STORED_BYTES))
    start = total = 0
    for end, id in enumerate(ids, 1):
        total += sizes.get(id, 0)
        if total > _BYTES_AT_ONCE or end == len(ids):
            yield ids[start:end]
            start, total = end, 0
