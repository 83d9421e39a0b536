"""xlsx. The sheet to read is the one whose header has the expected names."""

import re
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from shunter.errors import InvalidInput
from shunter.parsing.wording import quote, shorten
from shunter_jobs.services.uploads import unpack
from shunter_jobs.services.uploads.table import (
    Header,
    Line,
    Special,
    Table,
    Vocabulary,
    find_header,
)

_row = msgspec.json.Decoder(list[str | int | float | bool | Special | None])


class SheetNeeded(InvalidInput):
    def __init__(self, cause: str, sheets: list[str]) -> None:
        super().__init__(f"{cause} Choose a sheet: {shorten(', '.join(map(quote, sheets)), 300)}.")
        self.sheets = sheets


def read(path: Path, vocabulary: Vocabulary, chosen: str) -> Table:
    contents = _unpacked(path)
    sheets = {sheet.name: sheet for sheet in contents.sheets}
    if not sheets:
        raise InvalidInput("The workbook is empty.")
    headers = {name: find_header(_rows(sheet), vocabulary) for name, sheet in sheets.items()}
    if not chosen:
        chosen, *others = sorted(headers, key=lambda name: -headers[name].score)
        if any(2 * headers[name].score >= headers[chosen].score > 0 for name in others):
            raise SheetNeeded("Several sheets could hold the jobs.", list(sheets))
    elif chosen not in sheets:
        raise SheetNeeded(f"No sheet with cells is called {quote(chosen)}.", list(sheets))
    header = headers[chosen]
    unread = shorten(", ".join(quote(name) for name in sheets if name != chosen), 300)
    return Table(
        "xlsx",
        header.names,
        partial(_lines, sheets[chosen], header),
        sheets[chosen].height,
        sheet=chosen,
        sheets=list(sheets),
        notes=header.notes + ([f"Other sheets are not read: {unread}."] if unread else []),
    )


def _unpacked(path: Path) -> unpack.Contents:
    done = subprocess.run([sys.executable, "-P", "-m", unpack.__name__, path], capture_output=True)
    if done.returncode < 0 or re.search(rb"MemoryError|Cell limit", done.stderr):
        raise InvalidInput(unpack.TOO_MANY_CELLS)
    if done.returncode:
        raise InvalidInput("The workbook is damaged or incomplete. Open it, and save it again.")
    contents = msgspec.json.decode(done.stdout, type=unpack.Contents)
    if contents.refusal:
        raise InvalidInput(contents.refusal)
    return contents


def _rows(sheet: unpack.Sheet) -> Iterator[list[Any]]:
    with Path(sheet.path).open("rb") as file:
        yield from map(_row.decode, file)


def _lines(sheet: unpack.Sheet, header: Header) -> Iterator[Line]:
    for number, cells in islice(enumerate(_rows(sheet), 1), header.number, None):
        if any(not isinstance(cell, str) or cell.strip() for cell in cells):
            yield number, cells
