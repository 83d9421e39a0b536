"""CSV and TSV. The separator is the one under which the header has the most expected names."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

from shunter import limits
from shunter.errors import InvalidInput
from shunter.parsing.units import format_bytes
from shunter.parsing.wording import counted
from shunter_jobs.services.uploads.table import (
    MOST_COLUMNS,
    BadLine,
    Header,
    Line,
    Table,
    Vocabulary,
    find_header,
    key,
)
from shunter_jobs.services.uploads.writing import EXPORT_MARK, unescape

# A file of one column has no separator, and its cells may hold any of the others.
_NONE = "\x1f"
SEPARATORS = {_NONE: "", ",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}

csv.field_size_limit(max(csv.field_size_limit(), 2 * limits.ARGUMENTS_BYTES))


def read(path: Path, vocabulary: Vocabulary, most_rows: int) -> Table:
    headers = {each: find_header(_top(path, each, True), vocabulary) for each in SEPARATORS}
    separator = max(headers, key=lambda each: (headers[each].score, len(headers[each].names)))
    header = headers[separator]
    names = list(header.names)
    while names and not names[-1]:
        names.pop()
    # Spaces after a separator belong to the text, unless the header has them too.
    as_written = next(islice(_top(path, separator, False), max(header.number - 1, 0), None), [])
    spaced = min(len(names), len(as_written)) > 1 and as_written[1].startswith(" ")
    return Table(
        "TSV" if separator == "\t" else "CSV",
        names,
        partial(_lines, path, separator, spaced, header._replace(names=names)),
        most_rows,
        separator=SEPARATORS[separator],
        notes=list(header.notes),
    )


def _top(path: Path, separator: str, spaced: bool) -> Iterator[list[str]]:
    with path.open(encoding="utf-8", newline="") as file, suppress(csv.Error):
        yield from csv.reader(file, delimiter=separator, skipinitialspace=spaced)


def _lines(path: Path, separator: str, spaced: bool, header: Header) -> Iterator[Line]:
    width, number = len(header.names), header.number
    exported = EXPORT_MARK in map(key, header.names)
    with path.open(encoding="utf-8", newline="") as file:
        for _ in islice(csv.reader(file, delimiter=separator, skipinitialspace=True), number):
            pass
        rows = csv.reader(file, delimiter=separator, skipinitialspace=spaced, strict=True)
        try:
            for number, cells in enumerate(rows, header.number + 1):
                if not "".join(cells).strip():
                    continue
                if exported:
                    cells = list(map(unescape, cells))
                if len(cells) != width:
                    if len(cells) < width or "".join(cells[width:]).strip():
                        yield number, BadLine(_ragged(len(cells), width), cells[:MOST_COLUMNS])
                        continue
                    del cells[width:]
                yield number, cells
        except csv.Error as error:
            raise InvalidInput(_unreadable(number + 1, error)) from None


def _ragged(count: int, width: int) -> str:
    fix = "Put quotes around text that holds the separator."
    if count < width:
        fix = "Give each column a cell, even an empty one."
    return f"it has {counted(count, 'cell')}, and the header has {width}. {fix}"


def _unreadable(number: int, error: csv.Error) -> str:
    if "limit" in str(error):
        limit = format_bytes(limits.ARGUMENTS_BYTES)
        return f"Row {number} has a cell of more than {limit}, or a quote that is never closed."
    return (
        f'Row {number} has a quote (") that is not closed at the end of its cell. '
        "Put quotes around the whole cell, and double those inside it."
    )
