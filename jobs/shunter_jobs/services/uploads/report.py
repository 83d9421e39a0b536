"""How an upload was read, for the preview page and the API alike."""

from dataclasses import dataclass, field
from typing import Any

from shunter.parsing.wording import quote


@dataclass
class Problem:
    row: int
    column: str  # empty for the whole row
    message: str

    def __str__(self) -> str:
        column = f", column {quote(self.column)}" if self.column else ""
        return f"Row {self.row}{column}: {self.message}"


@dataclass
class Column:
    name: str
    role: str  # argument, option, type, unused, earlier outcome or ambiguous


@dataclass
class Sample:
    row: int
    type: str
    args: dict[str, Any]
    options: dict[str, Any]


@dataclass
class UploadReport:
    """`problems` and `warnings` list the first thousand. A row with a warning still makes a job.

    `left_out` counts the rows that had run already, in `earlier_batches`. `repeated` says that all
    had, in `batch`. `table` is the file that lists the jobs, and `documents` counts the others.
    """

    format: str = ""
    separator: str = ""
    encoding: str = ""
    sheet: str = ""
    sheets: list[str] = field(default_factory=list)
    table: str = ""
    tables: list[str] = field(default_factory=list)
    documents: int = 0
    jobs: int = 0
    bad_rows: int = 0
    left_out: int = 0
    earlier_batches: list[int] = field(default_factory=list)
    types: dict[str, int] = field(default_factory=dict)
    columns: list[Column] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    batch: int | None = None
    repeated: bool = False
