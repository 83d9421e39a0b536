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
from datetime import date, time, timedelta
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

UNPACKED_BYTES = 512 * 2**20
MOST_CELLS = 10_000_000  # from the first to the last used one, over all sheets
MOST_SHEETS = 200
MEMORY = 1536 * 2**20
CPU_SECONDS = 120

TOO_MANY_CELLS = (
    f"The workbook spans more than {MOST_CELLS:,} cells. "
    "Delete stray cells far from the table, or split it."
)

_PADDED_FORMAT = re.compile(rb'formatCode="(?:\[[^]"]*]|[^["#.,])*?00[^".,]*"')
_FORMULA_WITHOUT_VALUE = re.compile(
    rb"<(?:/(?:[\w.-]+:)?f\s*|(?:[\w.-]+:)?f(?:\s[^<>]*)?/)>\s*"  # the end of a formula
    rb"</?(?P<prefix>[\w.-]+:|)(?:c\s*>|v\s*/>|v\s*>\s*</)"  # then no value, or an empty one
)
_TEXT_CELL = re.compile(rb"""\st\s*=\s*["']str["']""")
_LONGEST_CELL = 2**16


class Sheet(msgspec.Struct):
    name: str
    path: str
    height: int


class Contents(msgspec.Struct):
    refusal: str = ""
    sheets: list[Sheet] = []
    pads_numbers: bool = False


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
        styles = archive.read("xl/styles.xml") if "xl/styles.xml" in archive.namelist() else b""
    contents = Contents(pads_numbers=bool(_PADDED_FORMAT.search(styles)))
    with path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
    if len(book.sheets_metadata) > MOST_SHEETS:
        return Contents(f"The workbook has more than {MOST_SHEETS} sheets. Copy the jobs out.")
    cells = 0
    for index, about in enumerate(book.sheets_metadata):
        if about.typ == SheetTypeEnum.WorkSheet and about.visible == SheetVisibleEnum.Visible:
            sheet = book.get_sheet_by_index(index, load_merged_cells=True)
            if sheet.end is None:
                continue
            if (cells := cells + (sheet.end[0] + 1) * sheet.width) > MOST_CELLS:
                return Contents(TOO_MANY_CELLS)
            target = path.with_name(f"sheet-{index}")
            _write(sheet, target)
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


def _write(sheet: CalamineSheet, target: Path) -> None:
    _, left = sheet.start or (0, 0)
    merged: dict[int, list[tuple[int, int]]] = {}
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
        if 0 <= column - left < sheet.width:
            merged.setdefault(top, []).append((column - left, bottom))
    spanning: dict[int, tuple[Any, int]] = {}
    rows: Iterator[list[Any]] = sheet.iter_rows(preserve_errors=True)
    with target.open("wb") as file:
        for index, row in enumerate(rows):
            cells = [cell if type(cell) is str else _plain(cell) for cell in row]
            # A cell that is merged downwards speaks for each row beside it.
            if spanning and any(cell != "" for cell in cells):
                spanning = {at: span for at, span in spanning.items() if span[1] >= index}
                for column, (value, _) in spanning.items():
                    cells[column] = value
            for column, bottom in merged.get(index, ()):
                spanning[column] = cells[column], bottom
            file.write(msgspec.json.encode(cells) + b"\n")


def _plain(cell: object) -> object:
    """A list stands for a `Special`."""
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() and abs(cell) < 1e15 else cell
    if isinstance(cell, date | time):
        return ["time", str(cell)]
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(abs(cell.total_seconds()), 60)
        sign = "-" if cell < timedelta() else ""
        return ["time", f"{sign}{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:02g}"]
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
