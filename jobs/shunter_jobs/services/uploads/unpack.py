"""A program that writes each visible sheet of a workbook as JSON lines.

The parser holds a sheet as a full grid and aborts when memory runs out, so a small file with two
cells far apart could end the site's process. Here it ends only this one.
"""

import re
import resource
import sys
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any

import msgspec
from python_calamine import (
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from shunter_jobs.services.uploads.cell_styles import CellStyles, Format, Position, may_pad, shown

UNPACKED_BYTES = 512 * 2**20
MOST_CELLS = 10_000_000  # from the first to the last used one, over all sheets
MOST_SHEETS = 200
MEMORY = 1536 * 2**20
CPU_SECONDS = 120

TOO_MANY_CELLS = (
    f"The workbook spans more than {MOST_CELLS:,} cells. "
    "Delete stray cells far from the table, or split it."
)

_FORMULA_WITHOUT_VALUE = re.compile(
    rb"<(?:/(?:[\w.-]+:)?f\s*|(?:[\w.-]+:)?f(?:\s[^<>]*)?/)>\s*"  # the end of a formula
    rb"</?(?P<prefix>[\w.-]+:|)(?:c\s*>|v\s*/>|v\s*>\s*</)"  # then no value, or an empty one
)
_TEXT_CELL = re.compile(rb"""\st\s*=\s*["']str["']""")
_LONGEST_CELL = 2**16
_DAY = timedelta(days=1)
_FIRST_SERIAL = 61  # Spreadsheets count a 29 February 1900, so earlier numbers are a day off.


class Sheet(msgspec.Struct):
    name: str
    path: str
    height: int


class Contents(msgspec.Struct):
    refusal: str = ""
    sheets: list[Sheet] = []


def unpack(path: Path) -> Contents:
    with zipfile.ZipFile(path) as archive:
        parts = archive.infolist()
        if sum(part.file_size for part in parts) > UNPACKED_BYTES:
            limit = f"{UNPACKED_BYTES // 2**20} MiB"
            return Contents(f"The workbook unpacks to more than {limit}. Split it, or save as CSV.")
        if "xl/workbook.xml" not in archive.namelist():
            return Contents("The file is an archive, but no .xlsx workbook. Save it as one.")
        if any(_lacks_values(archive, part) for part in parts if "worksheets/" in part.filename):
            return Contents(
                "The workbook has formulas that were never calculated. "
                "Open it in a spreadsheet program, and save it again."
            )
        return _write_sheets(path, CellStyles(archive))


def _write_sheets(path: Path, styles: CellStyles) -> Contents:
    contents = Contents()
    with path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
    if len(book.sheets_metadata) > MOST_SHEETS:
        return Contents(f"The workbook has more than {MOST_SHEETS} sheets. Copy the jobs out.")
    cells = 0
    for index, about in enumerate(book.sheets_metadata):
        if about.typ == SheetTypeEnum.WorkSheet and about.visible == SheetVisibleEnum.Visible:
            sheet = book.get_sheet_by_index(index, load_merged_cells=True, load_hyperlinks=True)
            if sheet.end is None:
                continue
            if (cells := cells + (sheet.end[0] + 1) * sheet.width) > MOST_CELLS:
                return Contents(TOO_MANY_CELLS)
            target = path.with_name(f"sheet-{index}")
            _write(sheet, styles, target)
            contents.sheets.append(Sheet(about.name, str(target), sheet.height))
    return contents


def _lacks_values(archive: zipfile.ZipFile, part: zipfile.ZipInfo) -> bool:
    with archive.open(part) as file:
        block = b""
        while more := file.read(2**22):
            block = block[-_LONGEST_CELL:] + more
            for match in _FORMULA_WITHOUT_VALUE.finditer(block):
                # A formula whose value is empty text looks alike, but its cell says t="str".
                cell = block.rfind(b"<%bc" % match["prefix"], 0, match.start())
                if cell >= 0 and not _TEXT_CELL.search(block, cell, match.start()):
                    return True
    return False


def _write(sheet: CalamineSheet, styles: CellStyles, target: Path) -> None:
    _, left = sheet.start or (0, 0)
    links = _links(sheet) | styles.link_formulas(sheet.name)
    formatted = styles.formats(sheet.name)
    upcoming = next(formatted, None)
    merged: dict[int, list[tuple[int, int]]] = {}
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
        if 0 <= column - left < sheet.width:
            merged.setdefault(top, []).append((column - left, bottom))
    spanning: dict[int, tuple[Any, int]] = {}
    rows: Iterator[list[Any]] = sheet.iter_rows(preserve_errors=True)
    with target.open("wb") as file:
        for index, row in enumerate(rows):
            formats: dict[int, Format] = {}
            while upcoming and upcoming[0][0] <= index:
                (number, column), format = upcoming
                if number == index:
                    formats[column - left] = format
                upcoming = next(formatted, None)
            cells = [
                cell if type(cell) is str else _plain(cell, formats.get(at))
                for at, cell in enumerate(row)
            ]
            for at, cell in enumerate(cells if links else ()):
                if cell and type(cell) is str and (index, at + left) in links:
                    cells[at] = ["link", cell, links[index, at + left]]
            # A cell that is merged downwards speaks for each row beside it.
            if spanning and any(cell != "" for cell in cells):
                spanning = {at: span for at, span in spanning.items() if span[1] >= index}
                for column, (value, _) in spanning.items():
                    cells[column] = value
            for column, bottom in merged.get(index, ()):
                spanning[column] = cells[column], bottom
            file.write(msgspec.json.encode(cells) + b"\n")


def _links(sheet: CalamineSheet) -> dict[Position, str]:
    last_row, last_column = sheet.end or (0, 0)
    found = {}
    for link in sheet.hyperlinks:
        if link.target:
            (top, left), (bottom, right) = link.range
            for row in range(top, min(bottom, last_row) + 1):
                for column in range(left, min(right, last_column) + 1):
                    found[row, column] = "#".join(filter(None, (link.target, link.location)))
    return found


def _plain(cell: object, format: Format | None) -> object:
    """A list stands for a `Special`."""
    if isinstance(cell, int | float) and not isinstance(cell, bool):
        number = int(cell) if cell == int(cell) and abs(cell) < 1e15 else cell
        if format is None:
            return number
        if text := shown(number, format):
            return ["number", text, number, format]
        return ["padded" if may_pad(format) else "number", str(number), number, format]
    if isinstance(cell, date):
        moment = cell if isinstance(cell, datetime) else datetime.combine(cell, time())
        serial = (moment - datetime.combine(date(1899, 12, 30), time())) / _DAY
        return ["time", str(cell), serial, format if serial >= _FIRST_SERIAL else None]
    if isinstance(cell, time):
        since_midnight = datetime.combine(date.min, cell) - datetime.combine(date.min, time())
        return ["time", str(cell), since_midnight / _DAY, format]
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(abs(cell.total_seconds()), 60)
        sign = "-" if cell < timedelta() else ""
        text = f"{sign}{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:02g}"
        return ["time", text, cell / _DAY, format]
    if isinstance(cell, CellError):
        return ["error", cell.value]
    return cell


if __name__ == "__main__":
    for kind, most in (
        (resource.RLIMIT_CORE, 0),
        (resource.RLIMIT_CPU, CPU_SECONDS),
        (resource.RLIMIT_AS, MEMORY),
    ):
        with suppress(ValueError):  # A lower limit is in force, or this system has none.
            resource.setrlimit(kind, (most, most))
    sys.stdout.buffer.write(msgspec.json.encode(unpack(Path(sys.argv[1]))))
