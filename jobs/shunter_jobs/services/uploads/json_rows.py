"""JSON and JSON Lines: an object for each job. The columns are all the keys that occur."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from shunter import limits
from shunter.errors import InvalidInput
from shunter.parsing.wording import shorten
from shunter.sdk import arguments
from shunter_jobs.services.uploads.table import MOST_COLUMNS, BadLine, Line, Table

MOST_CELLS = 50_000_000

Items = Callable[[], Iterator[tuple[int, Any]]]


def read(path: Path, start: str) -> Table:
    if start not in "[{":
        raise InvalidInput(f"JSON starts with [ or {{, and this file with {start!r}. Remove that.")
    by_line = start == "{" and not _is_one_value_on_many_lines(path)
    items = partial(_text_lines, path) if by_line else _whole_file(path, start)
    columns: dict[str, Any] = {}
    count = 0
    for count, (_, text) in enumerate(items(), 1):
        with suppress(msgspec.DecodeError, RecursionError):
            columns.update(_keys_only.decode(text))
        if len(columns) > MOST_COLUMNS or count > limits.BATCH_JOBS:
            break
    if count * len(columns) > MOST_CELLS:
        raise InvalidInput(f"The file's rows times its keys exceed {MOST_CELLS:,}. Split it.")
    if count and not columns:
        number, text = next(items())
        if isinstance(fault := _object(text), str):
            raise InvalidInput(f"Row {number}: {fault}")
    names = list(columns)
    return Table("JSON Lines" if by_line else "JSON", names, partial(_lines, items, names), count)


_keys_only = msgspec.json.Decoder(dict[str, msgspec.Raw])


def _is_one_value_on_many_lines(path: Path) -> bool:
    _, first = next(_text_lines(path))
    return first.strip() == "{"


def _text_lines(path: Path) -> Iterator[tuple[int, str]]:
    with path.open(encoding="utf-8") as file:
        yield from ((number, line) for number, line in enumerate(file, 1) if line.strip())


def _whole_file(path: Path, start: str) -> Items:
    data = path.read_bytes()
    # Finding the items of a list takes memory for each, however small it is.
    if data.count(b",") > 20 * limits.BATCH_JOBS:
        raise InvalidInput("The file has too many values for one JSON list. Use JSON Lines.")
    try:
        items = msgspec.json.decode(
            data if start == "[" else b"[%b]" % data, type=list[msgspec.Raw]
        )
    except (msgspec.DecodeError, RecursionError) as error:
        _, _, position = str(error).rpartition("(byte ")
        offset = position.rstrip(")")
        line = data.count(b"\n", 0, int(offset) if offset.isdecimal() else None) + 1
        raise InvalidInput(f"Line {line}: {_malformed(error)}") from None
    return lambda: enumerate(items, 1)


def _lines(items: Items, names: list[str]) -> Iterator[Line]:
    for number, text in items():
        found = _object(text)
        if isinstance(found, str):
            written = shorten(text if isinstance(text, str) else str(text, "utf-8"), 10_000)
            yield number, BadLine(found, [*[msgspec.UNSET] * len(names), written.strip()])
        else:
            yield number, [found.get(name, msgspec.UNSET) for name in names]


def _object(text: str | msgspec.Raw) -> dict[str, Any] | str:
    try:
        value = msgspec.json.decode(text)
        if not isinstance(value, dict):
            return 'it is not an object. Write each job like {"name": "value"}.'
        if arguments.may_be_deep(text.encode() if isinstance(text, str) else text):
            arguments.check_value(value)
    except (msgspec.DecodeError, RecursionError) as error:
        return _malformed(error)
    except InvalidInput as error:
        return str(error)
    return value


def _malformed(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return f"it is nested deeper than the limit of {limits.NESTING_DEPTH} levels."
    cause = shorten(str(error).removeprefix("JSON is malformed: ").partition(" (byte")[0], 100)
    return f"it is not JSON ({cause}). JSON has no comments, NaN or commas after the last item."
