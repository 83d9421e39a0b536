"""What each column of a file stands for."""

from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

from msgspec import UNSET

from shunter.errors import InvalidInput
from shunter.parsing.wording import nearest, quote, shorten
from shunter.protocol.options import OPTION_NAMES
from shunter.protocol.spec import TypeSpec
from shunter_jobs.services.uploads.lookalikes import EVERYDAY_WORDS
from shunter_jobs.services.uploads.table import (
    BadLine,
    Line,
    Special,
    Table,
    Vocabulary,
    as_text,
    key,
)
from shunter_jobs.services.uploads.writing import DOUBTS, EXPORT_MARK, EXTRA, FILES, LITERALS

OUTCOMES = ("state", "result", "error")

_OPTIONS = {prefix + name: name for name in OPTION_NAMES for prefix in ("", "job.")}
# The other options are too like everyday words for a near miss to mean anything.
_OFTEN_TYPED = ("priority", "deadline", "urgent", "timeout")


class MissingColumns(InvalidInput):
    def __init__(self, message: str, names: list[str]) -> None:
        super().__init__(message)
        self.names = names


@dataclass
class Roles:
    """The position of each argument and option, for one job type."""

    arguments: dict[str, int] = field(default_factory=dict)
    options: dict[str, int] = field(default_factory=dict)


def argument_names(spec: TypeSpec) -> list[str]:
    return list(spec.schema.get("properties", ()))


def vocabulary(specs: Iterable[TypeSpec], headings: Iterable[str]) -> Vocabulary:
    names = [*headings, *(name for spec in specs for name in argument_names(spec))]
    return dict.fromkeys([*_OPTIONS, "type", "job.type"], 1) | dict.fromkeys(map(key, names), 2)


def parse_roles(pairs: Iterable[str]) -> dict[str, str]:
    """From text like `Size=job.size`, by heading, the name to read a column as."""
    roles = {}
    for pair in filter(None, pairs):
        heading, _, name = pair.rpartition("=")
        if not (heading and name.strip()):
            raise InvalidInput(
                f"{quote(pair)} gives no column a role. Write it like Size=job.size, or Size=#."
            )
        roles[heading] = f"#{heading}" if name.startswith("#") else name.strip()
    return roles


def renamed(columns: list[str], roles: dict[str, str]) -> list[str]:
    by_key = {key(heading): name for heading, name in roles.items()}
    if unknown := sorted(by_key.keys() - map(key, columns)):
        hint = nearest(unknown[0], columns)
        raise InvalidInput(f"The file has no column {quote(unknown[0])} to give a role.{hint}")
    return [by_key.get(key(name), name) for name in columns]


def with_values(
    table: Table, arguments: dict[str, Any], options: dict[str, str], specs: Iterable[TypeSpec]
) -> Table:
    """With a column for each value, which fills that column's empty cells."""
    cells = {name: Special("given", as_text(value), value) for name, value in arguments.items()}
    if not (given := cells | options):
        return table
    keys, lines = list(map(key, table.columns)), table.lines
    width = len(keys)
    filling = {}
    not_options = EVERYDAY_WORDS | {key(name) for spec in specs for name in argument_names(spec)}
    for name, cell in given.items():
        bare = name.removeprefix("job.")
        if key(name) in keys or (bare in keys and bare not in not_options):
            filling[keys.index(key(name) if key(name) in keys else bare)] = cell
        else:
            filling[len(table.columns)] = cell
            table.columns.append(name)
    added = [""] * (len(table.columns) - width)

    def filled() -> Iterator[Line]:
        for number, line in lines():
            own = line.cells if isinstance(line, BadLine) else line
            row = [*(own + [""] * width)[:width], *added, *own[width:]]
            for at, cell in filling.items():
                # In JSON, null and empty text are arguments like any other.
                is_literal = table.is_json and isinstance(cell, Special) and row[at] is not UNSET
                if at >= width or not (is_literal or as_text(row[at]).strip()):
                    row[at] = cell
            yield number, line._replace(cells=row) if isinstance(line, BadLine) else row

    table.lines, table.has_values = filled, True
    return table


def type_column(table: Table, chosen: TypeSpec | None, known: Container[str]) -> int | None:
    """Where a type was chosen, a column called `type` that names none of the `known` is data."""
    keys = [key(name) for name in table.columns]
    if "job.type" in keys:
        return keys.index("job.type")
    if "type" not in keys or (chosen and "type" in map(key, argument_names(chosen))):
        return None
    at = keys.index("type")
    names = (as_text(cells[at]) for _, cells in table.lines() if not isinstance(cells, BadLine))
    return at if chosen is None or any(name.strip() in known for name in names) else None


class ExportedColumns:
    """The positions of those that an earlier export added."""

    def __init__(self, columns: list[str]) -> None:
        keys = [key(name) for name in columns]
        keys = keys if EXPORT_MARK in keys else []
        self.job_id, self.literals, self.doubts = (
            keys.index(name) if name in keys else None for name in (EXPORT_MARK, LITERALS, DOUBTS)
        )
        self.extra = [at for at, name in enumerate(keys) if name.startswith(f"{EXTRA}.")]
        prefix = "job." if "job.state" in keys else ""
        added = {EXPORT_MARK, LITERALS, DOUBTS, FILES, *(prefix + name for name in OUTCOMES)}
        self.all = set(self.extra) | {
            at
            for at, name in enumerate(keys)
            if name in added
            or name.startswith("job.result.")
            or (name.startswith("result.") and at > keys.index(EXPORT_MARK))
        }


def trimmed(cells: list[Any]) -> list[str]:
    """As text, without the empty ones at the end."""
    texts = list(map(as_text, cells))
    while texts and not texts[-1].strip():
        texts.pop()
    return texts


def assign(
    columns: list[str],
    spec: TypeSpec,
    taken: set[int | None],
    holding_data: Callable[[set[int]], set[int]],
) -> Roles:
    """Refuses a header that lacks an argument, gives one twice, or seems to misspell one.

    `holding_data` picks, of the columns that are no argument, those only named like an option.
    """
    names = argument_names(spec)
    by_key = {key(name): name for name in names}
    takes_any = spec.schema.get("additionalProperties") is not False
    free = {at for at, column in enumerate(columns) if key(column) not in by_key} - taken
    # Beside `job.size`, a column called Size can only be data.
    keys = set(map(key, columns))
    data = {
        at
        for at in free
        if f"job.{key(columns[at])}" in keys and key(columns[at]) in EVERYDAY_WORDS
    }
    data |= holding_data(free - data)
    roles = Roles()
    unknown = []
    for at, column in enumerate(columns):
        spelled = key(column)
        if at in taken or not spelled or spelled.startswith("#"):
            continue
        if column in names or spelled in by_key:
            places, name = roles.arguments, column if column in names else by_key[spelled]
        elif spelled in _OPTIONS and at not in data:
            places, name = roles.options, _OPTIONS[spelled]
        elif spelled == "job.type":
            raise _twice("the type", column)
        elif spelled.startswith("job."):
            hint = nearest(spelled.removeprefix("job."), OPTION_NAMES)
            raise InvalidInput(f"Column {quote(column)} names no option.{hint}")
        elif takes_any:
            places, name = roles.arguments, column
        else:
            unknown.append(column)
            continue
        if places.setdefault(name, at) != at:
            raise _twice(quote(name), column)
    _check_complete(columns, spec, roles, unknown)
    return roles


def _check_complete(columns: list[str], spec: TypeSpec, roles: Roles, unknown: list[str]) -> None:
    absent = [name for name in argument_names(spec) if name not in roles.arguments]
    likely = [*map(key, absent), *(name for name in _OFTEN_TYPED if name not in roles.options)]
    for column in unknown:
        if key(column) in (*OPTION_NAMES, "type"):
            continue
        if near := get_close_matches(key(column)[:200], likely, n=1, cutoff=0.8):
            raise InvalidInput(
                f"Column {quote(column)} is unknown. Did you mean {near[0]!r}? "
                "Rename it, or put # before its name to leave it out."
            )
    missing = [name for name in absent if name in spec.schema.get("required", ())]
    if missing or 0 < len(unknown) == len(columns):
        wanted = shorten(", ".join(map(quote, missing or absent or ["priority"])), 200)
        found = shorten(", ".join(quote(name) for name in columns if name), 200) or "no name"
        raise MissingColumns(
            f"{spec.name} needs a header row with a column for {wanted}. The file has {found}.",
            missing,
        )


def _twice(meaning: str, column: str) -> InvalidInput:
    return InvalidInput(f"Two columns give {meaning}. Remove or rename {quote(column)}.")
