"""What every format is read into, and how the header is found."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from shunter.errors import InvalidInput

DOCUMENTS = "documents"  # the format of an upload with no table
MOST_COLUMNS = 1_000
HEADER_WITHIN = 50  # rows

# The column names to expect, as `key` spells them, and how strongly each marks a header.
Vocabulary = Mapping[str, int]


class BadLine(NamedTuple):
    """A line that does not fit the header."""

    problem: str
    cells: list[Any] = []


Line = tuple[int, list[Any] | BadLine]  # with the row's number as its author sees it


class Special(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """A cell that is neither plain text nor a plain number.

    time    a date, a time or a duration; `value` is the spreadsheet's number for it
    number  the number `value`, in a format
    padded  the same, where that format may add zeros that `text` lacks
    link    text that links to the address `value`
    error   a formula that failed
    given   the JSON `value`, which was given for all rows
    """

    kind: str
    text: str
    value: Any = None
    format: str | int | None = None


class Doubtful(InvalidInput):
    """A cell that has several meanings, or has lost its value."""


@dataclass
class RowNotes:
    """What reading the current row has found beside its job."""

    job_id: int | None = None  # that an export gave it
    document: str = ""  # the first file that it names
    respelled: dict[int, str] = field(default_factory=dict)  # cells for the export, by position
    doubts: dict[str, str] = field(default_factory=dict)  # the `Doubtful` cells, by column
    warnings: dict[str, str] = field(default_factory=dict)

    def clear(self) -> None:
        self.job_id, self.document = None, ""
        self.respelled, self.doubts, self.warnings = {}, {}, {}


@dataclass
class Table:
    format: str
    columns: list[str]  # the names that they are read by
    lines: Callable[[], Iterator[Line]]  # each call starts again; empty rows are left out
    most_rows: int  # an upper bound that is cheap to know
    separator: str = ""
    encoding: str = ""
    sheet: str = ""
    sheets: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    has_values: bool = False  # some cells were given for all rows
    headings: list[str] = field(init=False)  # the names in the file

    def __post_init__(self) -> None:
        self.headings = list(self.columns)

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
