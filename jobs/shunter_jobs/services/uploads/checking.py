"""Check a whole file without storing a job, and say how it was read."""

import hashlib
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol

import msgspec
from msgspec import Struct

from shunter.errors import InvalidInput
from shunter.limits import UPLOAD_BYTES
from shunter.parsing.units import format_bytes
from shunter.parsing.wording import quote, shorten
from shunter_jobs.queries import access, catalog
from shunter_jobs.services.uploads import columns, reading, writing
from shunter_jobs.services.uploads.report import Column, Problem, Sample, UploadReport
from shunter_jobs.services.uploads.rows import Faults, RowJob, RowReader, TypeReader
from shunter_jobs.services.uploads.spool import Spool
from shunter_jobs.services.uploads.table import Special, Table, as_text

MOST_PROBLEMS = 1_000  # that are listed; all are counted
SAMPLES = 10
TOO_LARGE = f"The file is over the limit of {format_bytes(UPLOAD_BYTES)}. Split it."

_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)
_FIGURE = re.compile(r"-?\d[\d., ]*")


class Readable(Protocol):
    def read(self, size: int = ..., /) -> bytes: ...


@dataclass(frozen=True)
class Choices:
    """What the file itself may leave open."""

    type: str = ""
    sheet: str = ""
    encoding: str = ""


class Row(Struct, array_like=True, gc=False):
    cells: list[Any]
    job: RowJob | None
    fault: str


@dataclass
class Checked:
    name: str
    report: UploadReport
    columns: list[str]
    rows: Spool[Row]
    digest: str  # of the jobs, however they were written


@contextmanager
def check(
    file: Readable, name: str, user: access.User, choices: Choices, size: int
) -> Iterator[Checked]:
    """A fault of the whole file raises `InvalidInput`. Those of single rows are in the report."""
    chosen = catalog.find(choices.type, user) if choices.type else None
    specs = [chosen] if chosen else [each.spec for each in access.types_of(user)]
    with TemporaryDirectory(prefix="shunter-upload-") as folder:
        path = Path(folder, "file")
        _copy(file, path, size)
        vocabulary = columns.vocabulary(specs)
        table = reading.open_table(path, name, vocabulary, choices.sheet, choices.encoding)
        if next(table.lines(), None) is None and (table.is_json or len(table.columns) != 1):
            raise _no_rows()
        spool = Spool(Path(folder, "rows"), Row)
        yield _Pass(table, RowReader(table, user, chosen), spool).run(tidy_name(name))


def tidy_name(name: str) -> str:
    return shorten("".join(filter(str.isprintable, name)).strip(), 200) or "Upload"


def _copy(file: Readable, path: Path, size: int) -> None:
    if size > UPLOAD_BYTES:
        raise InvalidInput(TOO_LARGE)
    with path.open("wb") as copy:
        shutil.copyfileobj(file, copy)
        if copy.tell() != size:  # Half a CSV file is still a valid one.
            raise InvalidInput("Only a part of the file arrived. Send it again.")


def _no_rows() -> InvalidInput:
    return InvalidInput("The file has no rows of jobs. Put a header first, then one job a row.")


class _Pass:
    def __init__(self, table: Table, reader: RowReader, spool: Spool[Row]) -> None:
        self._table, self._reader, self._spool = table, reader, spool
        self._blanks_at = columns.blanks_column(table.columns)
        dropped = {*reader.outcomes, self._blanks_at}
        self._kept = [at for at in range(len(table.columns)) if at not in dropped]
        # A skipped row has no job to tell the export what its empty cells stand for.
        self._keeps_blanks = table.is_json or self._blanks_at is not None
        self._unnamed = [at for at, name in enumerate(table.columns) if not name]
        self._report = UploadReport(
            format=table.format,
            separator=table.separator,
            encoding=table.encoding,
            sheet=table.sheet,
            sheets=table.sheets,
        )

    def run(self, name: str) -> Checked:
        table, report = self._table, self._report
        digest = hashlib.sha256()
        for line, following in pairwise(chain(table.lines(), [None])):
            assert line is not None
            number, cells = line
            if isinstance(cells, str):
                self._refuse(number, [], {"": cells})
                continue
            found = self._not_a_job(cells, is_last=following is None) or self._reader.read(cells)
            if isinstance(found, dict):
                self._refuse(number, cells, found)
                continue
            report.jobs += 1
            report.types[found.type] = report.types.get(found.type, 0) + 1
            digest.update(msgspec.json.encode(found))
            self._spool.append(Row(self._as_written(cells), found, ""))
            if report.jobs <= SAMPLES:
                report.samples.append(_sample(number, found))
        if not report.jobs + report.bad_rows:
            raise _no_rows()
        self._describe()
        names = [table.columns[at] for at in self._kept] + [writing.BLANKS] * self._keeps_blanks
        return Checked(name, report, names, self._spool, digest.hexdigest())

    def _not_a_job(self, cells: list[Any], *, is_last: bool) -> Faults:
        if len(cells) < 2 or self._table.is_json:
            return {}
        if cells == self._table.columns:
            return {"": "it repeats the header. Remove it."}
        if is_last:
            label, *rest = [text for cell in cells if (text := as_text(cell).strip())] or [""]
            if _TOTAL.fullmatch(label) and rest and all(map(_FIGURE.fullmatch, rest)):
                return {
                    "": "it looks like a row of totals. Remove it, or move it up if it is a job."
                }
        return {}

    def _refuse(self, number: int, cells: list[Any], faults: Faults) -> None:
        report = self._report
        report.bad_rows += 1
        problems = [Problem(row=number, column=name, message=text) for name, text in faults.items()]
        report.problems += problems[: MOST_PROBLEMS - len(report.problems)]
        self._spool.append(
            Row(
                cells and self._as_written(cells, self._blanks(cells)),
                None,
                " ".join(map(str, problems)),
            )
        )

    def _blanks(self, cells: list[Any]) -> str:
        if self._blanks_at is not None:
            return as_text(cells[self._blanks_at])
        if not self._table.is_json:
            return ""
        blanks = writing.blanks_among(dict(zip(self._table.columns, cells, strict=True)))
        return as_text(blanks) if blanks else ""

    def _as_written(self, cells: list[Any], blanks: str = "") -> list[Any]:
        if respelled := self._reader.cells.respelled:
            cells = [respelled.pop(at, cell) for at, cell in enumerate(cells)]
        for at in self._unnamed:
            if cells[at] != "":
                self._reader.cells.remarks[at, "has values but no name, and is not used."] = None
        if self._reader.outcomes or self._keeps_blanks:
            cells = [cells[at] for at in self._kept] + [blanks] * self._keeps_blanks
        if self._table.separator:
            return cells
        return [
            None if cell is msgspec.UNSET else cell.text if type(cell) is Special else cell
            for cell in cells
        ]

    def _describe(self) -> None:
        table, reader, report = self._table, self._reader, self._report
        roles = dict.fromkeys(reader.outcomes, "earlier outcome") | {reader.type_at: "type"}
        readers = [each for each in reader.types.values() if isinstance(each, TypeReader)]
        for each in readers:
            roles |= dict.fromkeys(each.roles.options.values(), "option")
        for each in readers:
            roles |= dict.fromkeys(each.roles.arguments.values(), "argument")
        report.columns = [
            Column(name=shorten(name, 200), role=roles.get(at, "unused"))
            for at, name in enumerate(table.columns)
            if name
        ]
        report.notes = list(table.notes)
        unused = [quote(column.name) for column in report.columns if column.role == "unused"]
        if unused and readers:
            report.notes.append(f"Kept only for the export: {shorten(', '.join(unused), 300)}.")
        for at, remark in reader.cells.remarks:
            name = table.columns[at]
            report.notes.append(f"Column {quote(name) if name else at + 1} {remark}")


def _sample(number: int, job: RowJob) -> Sample:
    args, options = msgspec.json.decode(job.arguments), msgspec.to_builtins(job.options)
    return Sample(row=number, type=job.type, args=args, options=options)
