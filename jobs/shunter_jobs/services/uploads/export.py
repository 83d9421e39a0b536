"""A batch as a table: the rows that it was made from, each with its outcome so far."""

from array import array
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from django.db import transaction
from django.http import FileResponse
from msgspec import Struct

from shunter import limits
from shunter.errors import InvalidInput
from shunter.protocol.spec import DEFAULT_PRIORITY
from shunter.protocol.states import State
from shunter_jobs.models import Batch, Job, JobType, RowChunk
from shunter_jobs.queries import paging, records
from shunter_jobs.services.uploads import columns, writing
from shunter_jobs.services.uploads.accepting import kept_rows
from shunter_jobs.services.uploads.spool import Spool
from shunter_jobs.services.uploads.table import MOST_COLUMNS, as_text, key
from shunter_jobs.store import sql

MOST_RESULT_FIELDS = 200  # with columns of their own; `result` always has them all

_BYTES_AT_ONCE = 8 * limits.MIB


class _Entry(Struct, array_like=True, gc=False):
    inputs: Any  # a file's cells, or values by column
    id: int | None = None
    type: str = ""
    state: str = ""
    result: Any = None
    error: str = ""
    blanks: dict[str, str | None] | str = {}  # a skipped row's are text already


def export(batch: Batch, format: str) -> FileResponse:
    chunks = RowChunk.objects.filter(batch=batch).order_by("id")
    original: list[str] | None = chunks.values_list("columns", flat=True).first()
    if original is None:
        entries = _submitted_by_code(batch)
    else:
        original = [name for name in original if name != writing.BLANKS]
        entries = _uploaded(batch)
    # The header depends on every row, and a running batch would differ on a second reading.
    with TemporaryDirectory(prefix="shunter-export-") as folder:
        spool = Spool(Path(folder, "rows"), _Entry)
        layout = _Layout(original)
        for entry in entries:
            layout.observe(entry)
            spool.append(entry)
        header = layout.settle()
        cut = format == "xlsx"
        rows = (layout.row(entry, cut) for chunk in spool.chunks() for entry in chunk)
        return writing.download(f"batch-{batch.pk}", format, header, rows)


class _Layout:
    def __init__(self, original: list[str] | None) -> None:
        self._original = original
        self._inputs: dict[str, None] = {}
        self._fields: dict[str, None] = {}
        self._types: set[str] = set()
        self._adds_type = True
        self._adds_blanks = False

    def observe(self, entry: _Entry) -> None:
        self._types.add(entry.type)
        self._adds_blanks |= bool(entry.blanks)
        if self._original is None and not entry.inputs.keys() <= self._inputs.keys():
            self._inputs |= dict.fromkeys(entry.inputs)
            if len(self._inputs) > MOST_COLUMNS:
                raise InvalidInput(
                    f"The jobs have more than {MOST_COLUMNS:,} different arguments, too many for "
                    "a table. Read their results through the API."
                )
        if isinstance(entry.result, dict) and not entry.result.keys() <= self._fields.keys():
            found = self._fields | dict.fromkeys(entry.result)
            self._fields = dict.fromkeys(islice(found, MOST_RESULT_FIELDS))

    def settle(self) -> list[str]:
        """The header. An added column takes no name that the file or an argument has."""
        inputs = list(self._inputs) if self._original is None else self._original
        specs = [
            each.spec for each in JobType.objects.filter(name__in=self._types).defer("learned")
        ]
        arguments = {key(name) for spec in specs for name in columns.argument_names(spec)}
        keys = set(map(key, inputs))
        names_type = "type" in keys - arguments and self._original is not None
        self._adds_type = not (names_type or "job.type" in keys)
        prefix = "job." if (keys | arguments) & set(columns.OUTCOMES) else ""
        return [
            *inputs,
            writing.EXPORT_MARK,
            *["job.type"] * self._adds_type,
            *[writing.BLANKS] * self._adds_blanks,
            *(prefix + name for name in columns.OUTCOMES),
            *(f"{prefix}result.{name}" for name in self._fields),
        ]

    def row(self, entry: _Entry, cut: bool) -> list[Any]:
        if self._original is None:
            inputs = [entry.inputs.get(name) for name in self._inputs]
        else:
            inputs = entry.inputs or [None] * len(self._original)
        fields = entry.result if isinstance(entry.result, dict) else {}
        outcome = [entry.state, entry.result, entry.error, *map(fields.get, self._fields)]
        if cut:
            outcome = [_cut(cell) for cell in outcome]
        added = [entry.type] * self._adds_type + [entry.blanks or None] * self._adds_blanks
        return [*inputs, entry.id, *added, *outcome]


def _cut(cell: Any) -> Any:
    if not isinstance(cell, str | list | dict):
        return cell
    text = as_text(cell)
    if len(text) <= writing.CELL_LENGTH:
        return text
    return f"{text[: writing.CELL_LENGTH - 100]}… (cut short; the CSV export has all of it)"


def _uploaded(batch: Batch) -> Iterator[_Entry]:
    chunks = RowChunk.objects.filter(batch=batch).order_by("id")
    in_order = paging.beyond(records.members(batch), None, newest_first=False)
    # Shown only if the file names no types, and then all its jobs have the same.
    usual_type = in_order.values_list("type", flat=True).first() or ""
    for chunk_id in chunks.values_list("id", flat=True):
        chunk = chunks.get(id=chunk_id)
        rows, blanks_at = kept_rows(chunk), columns.blanks_column(chunk.columns)
        jobs = _jobs([link for _, link in rows if isinstance(link, int)])
        for cells, link in rows:
            blanks = cells.pop(blanks_at) if cells and blanks_at is not None else ""
            if isinstance(link, str):
                yield _Entry(cells, None, usual_type, "skipped", None, link, blanks)
                continue
            entry = next(jobs)
            entry.inputs = cells
            yield entry


def _submitted_by_code(batch: Batch) -> Iterator[_Entry]:
    ids = batch.jobs.order_by("id").values_list("id", flat=True)
    with transaction.atomic():  # A cursor outside one would not pass a connection pooler.
        ordered = array("q", ids.iterator(sql.CHUNK))
    for some in sql.chunks(ordered):
        yield from _jobs(some)


def _jobs(ids: list[int]) -> Iterator[_Entry]:
    """One entry for each id, in their order, with few large values in memory at a time."""
    for part in _by_size(ids):
        rows = Job.objects.filter(id__in=part).values_list(
            "id", "type", "state", "result", "error", "reason", "args", "priority", "group"
        )
        found = {row[0]: row for row in rows}
        for id in part:
            if id not in found:
                yield _Entry({}, id, state="deleted")
                continue
            _, type, state, result, error, reason, inputs, priority, group = found[id]
            blanks = writing.blanks_among(inputs)
            if priority != DEFAULT_PRIORITY:
                inputs["job.priority"] = priority
            if group:
                inputs["job.group"] = group
            if state in (State.CANCELLED, State.REJECTED):
                error = reason
            yield _Entry(inputs, id, type, state, result, error, blanks)


def _by_size(ids: list[int]) -> Iterator[list[int]]:
    sizes = dict(
        sql.run(
            """
            SELECT id, octet_length(args) + coalesce(octet_length(result), 0)
            FROM shunter_job WHERE id = ANY(%(ids)s)
            """,
            ids=sql.as_array(ids),
        )
    )
    start = total = 0
    for end, id in enumerate(ids, 1):
        total += sizes.get(id, 0)
        if total > _BYTES_AT_ONCE or end == len(ids):
            yield ids[start:end]
            start, total = end, 0
