"""What every format is read into, and how the header is found."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import msgspec

MOST_COLUMNS = 1_000
HEADER_WITHIN = 50  # rows

# A row's number as its author sees it, and its cells or else why it has none.
Line = tuple[int, list[Any] | str]
# The column names to expect, as `key` spells them, and how strongly each marks a header.
Vocabulary = Mapping[str, int]


class Special(NamedTuple):
    """A spreadsheet's cell that is neither text nor a plain number."""

    kind: str  # "time" for a date, a time or a duration; or "error"
    text: str


@dataclass
class Table:
    format: str
    columns: list[str]
    lines: Callable[[], Iterator[Line]]  # each call starts again; empty rows are left out
    most_rows: int  # an upper bound that is cheap to know
    separator: str = ""
    encoding: str = ""
    sheet: str = ""
    sheets: list[str] = field(default_factory=list)
    pads_numbers: bool = False  # some number format shows leading zeros
    notes: list[str] = field(default_factory=list)

    @property
    def is_json(self) -> bool:
        return self.format.startswith("JSON")


class Header(NamedTuple):
    score: int = 0
    number: int = 0
    names: list[str] = []
    notes: list[str] = []


def key(name: str) -> str:
    """A column's name without what people vary: letter case, spaces and hyphens."""
    return "_".join(name.casefold().replace("-", " ").replace("\ufeff", "").split())


def find_header(rows: Iterable[list[Any]], vocabulary: Vocabulary) -> Header:
    """The first of the top rows that has the most expected names, else the first with any cell."""
    best = Header(score=-1)
    filled = 0
    for number, cells in enumerate(islice(rows, HEADER_WITHIN), 1):
        names = [as_text(cell).strip() for cell in cells[: MOST_COLUMNS + 1]]
        if not any(names):
            continue
        score = sum(vocabulary.get(name, 0) for name in set(map(key, names)))
        if score > best.score:
            notes = [f"The header is row {number}. What stands above it is not read."]
            best = Header(score, number, names, notes if filled else [])
        filled += 1
    return best


def as_text(cell: object) -> str:
    """Any cell or JSON value, as someone would type it."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, Special):
        return cell.text
    return "" if cell is None or cell is msgspec.UNSET else msgspec.json.encode(cell).decode()
