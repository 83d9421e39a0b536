"""A batch as a table: the rows that it was made from, each with its outcome so far."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

from django.http import FileResponse

from shunter.errors import InvalidInput
from shunter_jobs.models import Batch
from shunter_jobs.services.uploads import columns, kept_rows, writing
from shunter_jobs.services.uploads.outcomes import Entry, Outcomes
from shunter_jobs.services.uploads.spool import Spool
from shunter_jobs.services.uploads.table import MOST_COLUMNS, as_text, key

MOST_RESULT_FIELDS = 200  # with columns of their own; `result` always has them all


def export(batch: Batch, format: str) -> FileResponse:
    outcomes = Outcomes(batch)
    return writing.download(f"batch-{batch.pk}", format, write(outcomes, outcomes, format))


def write(outcomes: Outcomes, entries: Iterable[Entry], format: str) -> IO[bytes]:
    """A temporary file with these entries of `outcomes`."""
    # The header depends on every row, and a running batch would differ on a second reading.
    with TemporaryDirectory(prefix="shunter-export-") as folder:
        spool = Spool(Path(folder, "rows"), Entry)
        layout = _Layout(kept_rows.columns_of(outcomes.batch))
        for entry in entries:
            layout.observe(entry)
            spool.append(entry)
        header = layout.settle(outcomes.argument_names())
        rows = (layout.row(entry, format == "xlsx") for chunk in spool.chunks() for entry in chunk)
        return writing.table_file(format, header, rows)


class _Layout:
    def __init__(self, original: list[str] | None) -> None:
        self._original = original
        self._inputs: dict[str, None] = {}
        self._fields: dict[str, None] = {}
        self._extra = 0
        keys = list(map(key, original or ()))
        self._type_at = keys.index("type") if "type" in keys else None
        self._names_types = False  # rather than holding the user's own data
        self._adds_type = True
        self._adds_literals = self._adds_doubts = self._adds_files = False

    def observe(self, entry: Entry) -> None:
        if self._type_at is not None and entry.id and entry.row.cells:
            self._names_types |= as_text(entry.row.cells[self._type_at]).strip() == entry.type
        self._adds_literals |= bool(entry.row.literals)
        self._adds_doubts |= bool(entry.row.doubts)
        self._adds_files |= bool(entry.files)
        self._extra = max(self._extra, len(entry.row.extra))
        if not entry.values.keys() <= self._inputs.keys():
            self._inputs |= dict.fromkeys(entry.values)
            if len(self._inputs) > MOST_COLUMNS:
                raise InvalidInput(
                    f"The jobs have more than {MOST_COLUMNS:,} different arguments, too many for "
                    "a table. Read their results through the API."
                )
        if isinstance(entry.result, dict) and not entry.result.keys() <= self._fields.keys():
            found = self._fields | dict.fromkeys(entry.result)
            self._fields = dict.fromkeys(islice(found, MOST_RESULT_FIELDS))

    def settle(self, argument_names: Iterable[str]) -> list[str]:
        """The header. An added column takes no name that the file or an argument has."""
        inputs = list(self._inputs) if self._original is None else self._original
        arguments, keys = set(map(key, argument_names)), set(map(key, inputs))
        self._adds_type = not (
            (self._names_types and "type" not in arguments) or "job.type" in keys
        )
        prefix = "job." if (keys | arguments) & set(columns.OUTCOMES) else ""
        return [
            *inputs,
            *(f"{writing.EXTRA}.{number}" for number in range(1, self._extra + 1)),
            writing.EXPORT_MARK,
            *["job.type"] * self._adds_type,
            *[writing.LITERALS] * self._adds_literals,
            *[writing.DOUBTS] * self._adds_doubts,
            *(prefix + name for name in columns.OUTCOMES),
            *[writing.FILES] * self._adds_files,
            *(f"{prefix}result.{name}" for name in self._fields),
        ]

    def row(self, entry: Entry, is_workbook: bool) -> list[Any]:
        kept = entry.row
        if self._original is None:
            inputs = [entry.values.get(name) for name in self._inputs]
        else:
            inputs = kept.cells or [None] * len(self._original)
        fields = entry.result if isinstance(entry.result, dict) else {}
        files = ["\n".join(entry.files)] * self._adds_files
        outcome = [entry.state, entry.result, entry.error, *files, *map(fields.get, self._fields)]
        if is_workbook:
            outcome = [_cut(cell) for cell in outcome]
            for at, cell in (kept.formatted or {}).items():
                inputs[at] = cell
        return [
            *inputs,
            *kept.extra,
            *[None] * (self._extra - len(kept.extra)),
            entry.id,
            *[entry.type] * self._adds_type,
            *[kept.literals or None] * self._adds_literals,
            *[kept.doubts or None] * self._adds_doubts,
            *outcome,
        ]


def _cut(cell: Any) -> Any:
    if not isinstance(cell, str | list | dict):
        return cell
    text = as_text(cell)
    if len(text) <= writing.CELL_LENGTH:
        return text
    return f"{text[: writing.CELL_LENGTH - 100]}… (cut short; the CSV export has all of it)"
