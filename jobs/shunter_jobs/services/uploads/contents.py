"""What an upload holds: a table of jobs, documents that are a job each, or a table of documents."""

import re
import shutil
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from shunter.errors import InvalidInput
from shunter.limits import UPLOAD_BYTES
from shunter.parsing.units import format_bytes
from shunter.parsing.wording import quote, shorten
from shunter.protocol.spec import TypeSpec
from shunter_jobs.queries import access
from shunter_jobs.services.uploads import columns, reading
from shunter_jobs.services.uploads.documents import Document, Documents, file_arguments
from shunter_jobs.services.uploads.report import Column, UploadReport
from shunter_jobs.services.uploads.table import (
    DOCUMENTS,
    HEADER_WITHIN,
    BadLine,
    Table,
    as_text,
    key,
)
from shunter_jobs.services.uploads.workbook import SheetNeeded

NO_TABLE = "none"
TOO_LARGE = f"The file is over the limit of {format_bytes(UPLOAD_BYTES)}. Split it."

_TABLE_SUFFIXES = {".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".ndjson"}
_MOST_CANDIDATES = 5  # files that are opened to see whether they are the table
_FEW = 3


@dataclass(frozen=True)
class Choices:
    """What the upload itself may leave open."""

    type: str = ""
    sheet: str = ""
    encoding: str = ""
    table: str = ""  # the path of the file that lists the jobs, or NO_TABLE
    columns: dict[str, str] = field(default_factory=dict)  # by heading, the name to read it as
    arguments: dict[str, Any] = field(default_factory=dict)  # for rows that do not give them
    options: dict[str, str] = field(default_factory=dict)  # likewise, as typed


@dataclass
class Contents:
    """It fills in `report` as it learns, so that a refusal can offer the right choices."""

    files: list[Document]
    user: access.User
    specs: list[TypeSpec]
    choices: Choices
    scratch: Path
    report: UploadReport

    def open(self) -> tuple[Table, Documents]:
        listing = self._find_table()
        folder = listing.path.rpartition("/")[0] if listing else ""
        others = (each for each in self.files if each is not listing)
        documents = Documents(others, self.user, folder)
        self.report.documents = len(documents)
        table = self._open_table(listing, documents) if listing else self._row_for_each(documents)
        options = {f"job.{name}": text for name, text in self.choices.options.items()}
        return columns.with_values(table, self.choices.arguments, options, self.specs), documents

    def _row_for_each(self, documents: Documents) -> Table:
        if not self.choices.type:
            raise InvalidInput(f"Choose a job type for the {len(documents):,} files.")
        [spec] = self.specs
        if not (names := self._open_file_arguments()):
            raise InvalidInput(
                f"{spec.name} has no argument left to take the {len(documents):,} files. "
                "Choose a type that takes a file, or upload one table of jobs."
            )
        self.report.format = DOCUMENTS
        tables = self.report.tables
        is_stray = len(tables) == 1 < len(documents) and not self.choices.table
        notes = [f"{quote(tables[0])} names no other file, so it is a job too."] if is_stray else []
        return Table(
            DOCUMENTS,
            names[:1],
            lambda: ((number, [each.path]) for number, each in enumerate(documents, 1)),
            len(documents),
            notes=notes,
        )

    def _open_table(self, listing: Document, documents: Documents) -> Table:
        report = self.report
        report.table = listing.path
        try:
            table = self._read(listing, self.choices)
        except SheetNeeded as error:
            report.sheets = error.sheets
            raise
        report.format, report.separator = table.format, table.separator
        report.encoding, report.sheet, report.sheets = table.encoding, table.sheet, table.sheets
        report.columns = [Column(shorten(name, 200), "unused") for name in table.columns if name]
        table.columns = columns.renamed(table.columns, self.choices.columns)
        keys = set(map(key, table.columns))
        wanted = self._open_file_arguments() if self.choices.type else []
        if wanted and keys.isdisjoint(map(key, wanted)):
            naming = _columns_naming(table, documents)
            if len(naming) == 1 and not table.columns[naming[0]].startswith("#"):
                heading, table.columns[naming[0]] = table.columns[naming[0]], wanted[0]
                table.notes.append(f"Column {quote(heading)} names files, so it is {wanted[0]!r}.")
        return table

    def _find_table(self) -> Document | None:
        everything = Documents(self.files, self.user)
        tables = [each for each in everything if each.suffix in _TABLE_SUFFIXES]
        self.report.tables = [each.path for each in tables[:100]]
        if self.choices.table == NO_TABLE:
            return None
        if self.choices.table:
            if len(found := everything.named(self.choices.table)) != 1:
                raise InvalidInput(f"No one file is called {quote(self.choices.table)}.")
            return found[0]
        if len(self.files) == 1:
            return self.files[0] if self._is_table(self.files[0]) else None
        listings = [
            each
            for each in _candidates(tables, everything)
            if (table := self._glance_at(each)) and _columns_naming(table, everything)
        ]
        if len(listings) > 1:
            raise InvalidInput(
                f"Both {quote(listings[0].path)} and {quote(listings[1].path)} name other files. "
                "Choose the table of jobs, or none."
            )
        if not listings and len(tables) == 1 and self._has_file_column(tables[0]):
            return tables[0]
        return listings[0] if listings else None

    def _is_table(self, only: Document) -> bool:
        """For a type that takes a file, the only file may as well be its document."""
        if not (self.choices.type and (names := file_arguments(self.specs[0]))):
            return True
        is_optional = names[0] not in self.specs[0].schema.get("required", ())
        if only.suffix in _TABLE_SUFFIXES:
            return is_optional or self._has_file_column(only)
        if only.suffix not in ("", ".txt") or not (table := self._glance_at(only)):
            return False
        # Prose may have an argument's name between commas somewhere, but hardly at its start.
        wanted = columns.argument_names(self.specs[0]) if is_optional else names
        is_tabular = (not table.notes or table.format == "xlsx") and bool(_top_rows(table))
        return is_tabular and not set(map(key, wanted)).isdisjoint(map(key, table.columns))

    def _has_file_column(self, document: Document) -> bool:
        wanted = {key(name) for spec in self.specs for name in file_arguments(spec)}
        table = self._glance_at(document)
        return table is not None and not wanted.isdisjoint(map(key, table.columns))

    def _glance_at(self, document: Document, **choices: Any) -> Table | None:
        """A table whose sheet or encoding is in doubt must be asked about, not run as a job."""
        try:
            return self._read(document, replace(self.choices, **choices))
        except SheetNeeded as error:
            return None if choices else self._glance_at(document, sheet=error.sheets[0])
        except InvalidInput:  # This encoding has a character for every byte.
            retry = not choices and document.suffix != ".xlsx"
            return self._glance_at(document, encoding="mac_roman") if retry else None

    def _read(self, document: Document, choices: Choices) -> Table:
        if document.size > UPLOAD_BYTES:
            raise InvalidInput(TOO_LARGE)
        path = Path(mkdtemp(dir=self.scratch), "file")
        with document.open() as source, path.open("wb") as copy:
            shutil.copyfileobj(source, copy)
        vocabulary = columns.vocabulary(self.specs, choices.columns)
        return reading.open_table(path, document.path, vocabulary, choices.sheet, choices.encoding)

    def _open_file_arguments(self) -> list[str]:
        return [
            name for name in file_arguments(self.specs[0]) if name not in self.choices.arguments
        ]


def _candidates(tables: list[Document], everything: Documents) -> list[Document]:
    """Those that stand out by their kind and depth, or that mention another file at their top."""
    alike = Counter((each.suffix, each.path.count("/")) for each in tables)

    def is_likely(document: Document) -> bool:
        if alike[document.suffix, document.path.count("/")] <= _FEW:
            return True
        with document.open() as file:
            words = re.split(r'[,;|"\t\r\n]+', file.read(1_024).decode(errors="ignore"))
        return any(everything.named(word) not in ([], [document]) for word in words if "." in word)

    return list(islice(filter(is_likely, tables), _MOST_CANDIDATES))


def _columns_naming(table: Table, documents: Documents) -> list[int]:
    cells = ((at, cell) for row in _top_rows(table) for at, cell in enumerate(row))
    return sorted({at for at, cell in cells if documents.named(as_text(cell))})


def _top_rows(table: Table) -> list[list[Any]]:
    try:
        top = [cells for _, cells in islice(table.lines(), HEADER_WITHIN)]
    except InvalidInput:
        return []
    return [cells for cells in top if not isinstance(cells, BadLine)]
