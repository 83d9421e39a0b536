"""Check a whole upload without storing a job, and say how it was read."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import msgspec

from shunter.errors import InvalidInput
from shunter.parsing.wording import quote, shorten
from shunter_jobs.queries import access, catalog
from shunter_jobs.services.uploads import archive, columns, footers, literals
from shunter_jobs.services.uploads.columns import MissingColumns
from shunter_jobs.services.uploads.contents import Choices, Contents
from shunter_jobs.services.uploads.documents import Documents
from shunter_jobs.services.uploads.kept_rows import KeptRow
from shunter_jobs.services.uploads.lookalikes import AmbiguousColumns
from shunter_jobs.services.uploads.report import Column, Problem, Sample, UploadReport
from shunter_jobs.services.uploads.rows import Faults, Row, RowJob, RowReader, TypeReader
from shunter_jobs.services.uploads.spool import Spool
from shunter_jobs.services.uploads.table import DOCUMENTS, BadLine, Special, Table, as_text

MOST_PROBLEMS = 1_000  # that are listed; all are counted
SAMPLES = 10


class Unusable(InvalidInput):
    """A fault of the whole upload. `report` has what was known of it by then."""

    def __init__(self, message: str, report: UploadReport) -> None:
        super().__init__(message)
        self.report = report


@dataclass
class Checked:
    name: str
    report: UploadReport
    columns: list[str]
    rows: Spool[Row]
    documents: Documents
    is_export: bool
    digest: str  # of the jobs, however they were written


@contextmanager
def check(file: IO[bytes], name: str, user: access.User, choices: Choices) -> Iterator[Checked]:
    """`file` is a table, a document or a ZIP. The faults of single rows are in the report."""
    report, name = UploadReport(), tidy_name(name)
    with TemporaryDirectory(prefix="shunter-upload-") as folder:
        try:
            chosen = catalog.find(choices.type, user) if choices.type else None
            specs = [chosen] if chosen else [each.spec for each in access.types_of(user)]
            files = archive.unpack(file, name)
            table, documents = Contents(files, user, specs, choices, Path(folder), report).open()
            if next(table.lines(), None) is None and (table.is_json or len(table.columns) != 1):
                raise _no_rows()
            reader = RowReader(table, documents, user, chosen)
            spool = Spool(Path(folder, "rows"), Row)
            checked = _Pass(table, reader, spool, report).run(name, documents)
        except InvalidInput as error:
            if isinstance(error, AmbiguousColumns):
                for column in report.columns:
                    column.role = "ambiguous" if column.name in error.names else column.role
            if isinstance(error, MissingColumns) and report.format == DOCUMENTS:
                given = " ".join(f"{name}=VALUE" for name in error.names)
                raise Unusable(f"{choices.type} needs more arguments: {given}.", report) from error
            raise Unusable(str(error), report) from error
        yield checked


def tidy_name(name: str) -> str:
    return shorten("".join(filter(str.isprintable, name)).strip(), 200) or "Upload"


def count_job(report: UploadReport, number: int, job: RowJob) -> None:
    report.jobs += 1
    report.types[job.type] = report.types.get(job.type, 0) + 1
    if report.jobs <= SAMPLES:
        args, options = msgspec.json.decode(job.arguments), msgspec.to_builtins(job.options)
        report.samples.append(Sample(row=number, type=job.type, args=args, options=options))


def _no_rows() -> InvalidInput:
    return InvalidInput("The file has no rows of jobs. Put a header first, then one job a row.")


class _Pass:
    """One reading of every row."""

    def __init__(
        self, table: Table, reader: RowReader, spool: Spool[Row], report: UploadReport
    ) -> None:
        self._table, self._reader, self._spool, self._report = table, reader, spool, report
        self._exported = reader.exported
        self._kept = [at for at in range(len(table.columns)) if at not in self._exported.all]
        self._unnamed = [at for at, name in enumerate(table.columns) if not name]

    def run(self, name: str, documents: Documents) -> Checked:
        table, report, notes = self._table, self._report, self._reader.notes
        digest = hashlib.sha256()
        for (number, cells), problem in footers.lines_with_problems(table):
            notes.clear()
            if problem or isinstance(cells, BadLine):
                line = cells if isinstance(cells, BadLine) else BadLine(problem, cells)
                if problem:  # In an export it would no longer stand out.
                    texts = zip(table.columns, map(as_text, line.cells), strict=False)
                    notes.doubts = dict(islice((each for each in texts if all(each)), 1))
                self._skip(number, line.cells, {"": problem or line.problem}, is_ragged=not problem)
                continue
            found = self._reader.read(cells)
            if isinstance(found, dict):
                self._skip(number, cells, found)
                continue
            count_job(report, number, found)
            if notes.warnings:
                _list(report.warnings, number, notes.warnings)
            digest.update(msgspec.json.encode(found))
            self._spool.append(Row(number, self._as_written(cells, 0), found, notes.job_id))
        if not report.jobs + report.bad_rows:
            raise _no_rows()
        self._describe(documents)
        names = [table.columns[at] for at in self._kept]
        is_export = self._exported.job_id is not None
        return Checked(name, report, names, self._spool, documents, is_export, digest.hexdigest())

    def _skip(self, number: int, cells: list[Any], faults: Faults, is_ragged: bool = False) -> None:
        table, exported = self._table, self._exported
        self._report.bad_rows += 1
        reason = " ".join(map(str, _list(self._report.problems, number, faults)))
        width = len(table.columns)
        cells, beyond = (cells + [""] * width)[:width], cells[width:]
        kept = self._as_written(cells, reason)
        kept.extra = tuple(columns.trimmed([*(cells[at] for at in exported.extra), *beyond]))
        kept.doubts = dict(self._reader.notes.doubts)
        if is_ragged and not kept.extra:  # In an export, the cells that it lacks look empty.
            lacking = self._kept[len(columns.trimmed(kept.cells)) :]
            kept.doubts = {name: "" for at in lacking if (name := table.columns[at])}
        # A skipped row has no job from which the export could tell these.
        if exported.literals is not None:
            kept.literals = literals.carried(cells[exported.literals])
        elif table.is_json:
            kept.literals = literals.among(dict(zip(table.columns, cells, strict=True)))
        self._spool.append(Row(number, kept, None, None))

    def _as_written(self, cells: list[Any], outcome: int | str) -> KeptRow:
        notes = self._reader.notes
        if notes.respelled:
            cells = [notes.respelled.get(at, cell) for at, cell in enumerate(cells)]
        for at in self._unnamed:
            if cells[at] != "":
                self._reader.cells.remarks[at, "has values but no name, and is not used."] = None
        if self._exported.all:
            cells = [cells[at] for at in self._kept]
        if self._table.separator and not self._table.has_values:
            return KeptRow(cells, outcome, document=notes.document)
        plain, formatted = list(cells), {}
        for at, cell in enumerate(cells):
            if type(cell) is Special:
                plain[at] = cell.text
                if cell.format is not None:
                    formatted[at] = cell
            elif cell is msgspec.UNSET:
                plain[at] = None
        return KeptRow(plain, outcome, formatted or None, notes.document)

    def _describe(self, documents: Documents) -> None:
        table, reader, report = self._table, self._reader, self._report
        roles = dict.fromkeys(self._exported.all, "earlier outcome") | {reader.type_at: "type"}
        readers = [each for each in reader.types.values() if isinstance(each, TypeReader)]
        for each in readers:
            roles |= dict.fromkeys(each.roles.options.values(), "option")
        for each in readers:
            roles |= dict.fromkeys(each.roles.arguments.values(), "argument")
        headings = [*table.headings, *table.columns[len(table.headings) :]]
        report.columns = [
            Column(name=shorten(name, 200), role=roles.get(at, "unused"))
            for at, name in enumerate(headings)
            if name
        ]
        report.notes = list(table.notes)
        unused = [quote(column.name) for column in report.columns if column.role == "unused"]
        if unused and readers:
            report.notes.append(f"Kept only for the export: {shorten(', '.join(unused), 300)}.")
        for at, remark in reader.cells.remarks:
            name = table.columns[at]
            report.notes.append(f"Column {quote(name) if name else at + 1} {remark}")
        if report.table and (unnamed := documents.unused()):
            paths = shorten(", ".join(quote(each.path) for each in unnamed[:20]), 300)
            report.notes.append(f"No row uses {len(unnamed):,} of the files: {paths}.")


def _list(listed: list[Problem], number: int, messages: Faults) -> list[Problem]:
    problems = [Problem(row=number, column=name, message=text) for name, text in messages.items()]
    listed += problems[: MOST_PROBLEMS - len(listed)]
    return problems
