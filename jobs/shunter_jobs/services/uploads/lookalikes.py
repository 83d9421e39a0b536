"""Columns that are named like an option, but may hold the user's own data."""

from collections import defaultdict
from functools import cached_property
from typing import Any

from shunter.errors import InvalidInput
from shunter.parsing.wording import quote
from shunter.protocol.options import OPTION_NAMES
from shunter_jobs.services.uploads.cells import Cells
from shunter_jobs.services.uploads.table import BadLine, Doubtful, RowNotes, Table, as_text, key

ALWAYS_OPTIONS = {"priority", "deadline", "urgent", "start_at", "idempotency_key", "limit_key"}
# Taking such a column for the option would cancel, reject or hold up its jobs.
EVERYDAY_WORDS = {"after", "expires", "group", "memory", "rate", "size", "unique"}

_MOST_TRIED = 1_000  # different values of one column


class AmbiguousColumns(InvalidInput):
    def __init__(self, names: list[str]) -> None:
        self.names = names
        listed, options, data = (
            ", ".join(map(spell, names))
            for spell in (quote, lambda name: f"job.{key(name)}", "#{}".format)
        )
        super().__init__(
            f"{listed} could be the job's option or your own data. "
            f"Write {options} for the option, or {data} for data."
        )


class OptionLookalikes:
    def __init__(self, table: Table, type_at: int | None) -> None:
        self._table, self._type_at = table, type_at
        self._positions = [
            at
            for at, name in enumerate(table.columns)
            if key(name) in OPTION_NAMES and key(name) not in ALWAYS_OPTIONS
        ]

    def holding_data(self, type_name: str, free: set[int]) -> set[int]:
        """Those among the `free` columns with no valid value for their option in a type's rows."""
        data, ambiguous = set(), []
        for at in filter(free.__contains__, self._positions):
            name = self._table.columns[at]
            cells = self._values[type_name, at].values()
            convert = Cells(self._table, RowNotes()).option(key(name), at)
            if cells and not any(_is_valid(convert, cell) for cell in cells):
                data.add(at)
            elif cells and key(name) in EVERYDAY_WORDS:
                ambiguous.append(name)
        if ambiguous:
            raise AmbiguousColumns(ambiguous)
        return data

    @cached_property
    def _values(self) -> dict[tuple[str, int], dict[str, Any]]:
        """The first different cells of each such column, by the type that their rows name."""
        found: dict[tuple[str, int], dict[str, Any]] = defaultdict(dict)
        for _, cells in self._table.lines():
            if isinstance(cells, BadLine) or len(found) > 100 * _MOST_TRIED:
                continue
            type_name = "" if self._type_at is None else as_text(cells[self._type_at]).strip()
            for at in self._positions:
                if text := as_text(cells[at]).strip():
                    seen = found[type_name, at]
                    if len(seen) < _MOST_TRIED:
                        seen[text[:200]] = cells[at]
        return found


def _is_valid(convert: Any, cell: Any) -> bool:
    try:
        convert(cell)
    except InvalidInput as error:
        return isinstance(error, Doubtful)  # One of its meanings may be valid.
    return True
