"""From a cell to the value of an argument or an option. `UNSET` is a cell that says nothing."""

import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from msgspec import UNSET

from shunter.errors import InvalidInput
from shunter.parsing import typed_text
from shunter.parsing.values import parse_datetime
from shunter.parsing.wording import quote
from shunter.protocol.options import InvalidOptions, parse_options
from shunter.protocol.spec import TypeSpec
from shunter_jobs.services.doubtful_times import TIME_OPTIONS
from shunter_jobs.services.uploads.notation import Notation
from shunter_jobs.services.uploads.table import Doubtful, RowNotes, Special, Table, as_text

Converter = Callable[[Any], Any]

_WHOLE_OPTIONS = ("priority", "retries", "concurrency")
_NUMBER_OPTIONS = ("cpus", "size", "estimate", "timeout", *_WHOLE_OPTIONS)
_PLAIN_NUMBER = re.compile(r"-?\d{1,15}(\.(\d\d?|\d{4,17}))?", re.ASCII)
_SERIAL_DATE = re.compile(r"[45]\d{4}([.,]\d+)?")
_URL_NAME = re.compile(r"(^|_)(ur[il]|link|href|website)s?($|_)", re.IGNORECASE)
_REMEMBERED = 1_024  # values of one column
_AS_TEXT = "Format the column as text, and enter it again."


class Cells:
    """Makes the converters for one table's columns, and collects remarks on them."""

    def __init__(self, table: Table, row: RowNotes) -> None:
        self._table, self._row = table, row
        self._notation = Notation(table, row)
        self.remarks: dict[tuple[int, str], None] = {}

    def argument(self, spec: TypeSpec, name: str, column: int) -> Converter:
        schema = spec.schema.get("properties", {}).get(name, {})
        required = name in spec.schema.get("required", ())
        read = typed_text.reader(schema, spec.schema, required=required)
        forms = typed_text.alternatives(schema, spec.schema)
        kinds = {_kind(form) for form in forms} - {"null"}
        blank = None if required and any(_kind(form) == "null" for form in forms) else UNSET
        takes_url = bool(_URL_NAME.search(name)) or any(
            form.get("format") == "uri" for form in forms
        )
        remembered = lru_cache(_REMEMBERED)(read)
        from_text = self._text_reader(read, kinds, column)
        from_json = _json_converter(from_text, kinds) if self._table.is_json else None

        def convert(cell: Any) -> Any:
            if type(cell) is Special:
                if cell.kind == "given":
                    return cell.value
                if cell.kind == "link":
                    cell = self._address(cell, column) if takes_url else self._label(cell, column)
            if from_json:
                return from_json(cell)
            if type(cell) is str:
                return from_text(cell) if cell and not cell.isspace() else blank
            if type(cell) is int and kinds == {"integer"} and abs(cell) < 1e15:
                return cell
            if type(cell) in (int, float) and kinds == {"number"}:
                return float(cell)
            return remembered(self._spelled(cell, kinds, column))

        return convert

    def option(self, name: str, column: int) -> Converter:
        def parse(value: object) -> Any:
            if name in TIME_OPTIONS:
                value = self._moment(value, column)
            elif name in _NUMBER_OPTIONS and isinstance(value, str):
                value = self._notation.number(value, column, whole=name in _WHOLE_OPTIONS)
            try:
                parsed = getattr(parse_options({name: value}), name)
            except InvalidOptions as error:
                raise InvalidInput(error.problems[name]) from None
            return UNSET if parsed is None else parsed

        remembered = lru_cache(_REMEMBERED, typed=True)(parse)

        def convert(cell: Any) -> Any:
            if isinstance(cell, Special):
                cell = cell.value if cell.kind in ("number", "padded") else _unless_error(cell)
            if isinstance(cell, list | dict):
                return parse(cell)
            if type(cell) is str and cell[-4:-3] == ".":  # Each row may need it respelled.
                return parse(cell)
            return UNSET if cell is UNSET else remembered(cell)

        return convert

    def _text_reader(self, read: Converter, kinds: set[str], column: int) -> Converter:
        def text(cell: str) -> Any:
            if cell[0] == " " or cell[-1] == " ":
                self.remarks[column, "has spaces around some text. They are kept."] = None
            return read(cell)

        def number(cell: str) -> Any:
            if match := _PLAIN_NUMBER.fullmatch(cell):  # Nearly all are, and `read` is slow.
                if kinds == {"number"}:
                    return float(cell)
                if "integer" in kinds and not match[1]:
                    return int(cell)
                return read(cell)
            if cell.endswith("%"):  # As a spreadsheet saves a percentage.
                hundredths = self._notation.number(cell[:-1], column, whole=False)
                with suppress(ArithmeticError):
                    return read(f"{Decimal(hundredths).scaleb(-2)}")
            return read(self._notation.number(cell, column, whole=kinds == {"integer"}))

        def date(cell: str) -> Any:
            return read(self._notation.date(cell, column))

        if kinds & {"string", "any"}:
            return text
        if kinds <= {"integer", "number", "decimal"}:
            return number
        return lru_cache(_REMEMBERED)(date if kinds <= {"date", "date-time"} else read)

    def _spelled(self, cell: Any, kinds: set[str], column: int) -> str:
        """The text for a spreadsheet's number, date or truth value."""
        if isinstance(cell, Special):
            text = _unless_error(cell)
            if cell.kind == "time":
                if "string" in kinds:
                    remark = "takes text, so its dates are given like 2027-01-31."
                    self.remarks[column, remark] = None
                return text
            if "string" in kinds and cell.kind == "padded":
                raise Doubtful(f"{text} is a number that may be shown with zeros. {_AS_TEXT}")
            is_padded = text.startswith("0") and text.isdecimal()
            if text != str(cell.value) and (kinds == {"string"} or ("any" in kinds and is_padded)):
                return text
            cell = cell.value
        if isinstance(cell, bool) or cell is None or kinds == {"number"}:
            return as_text(cell)
        if abs(cell) >= 1e15:
            raise Doubtful(f"a spreadsheet keeps only 15 digits of {cell:.0f}. {_AS_TEXT}")
        return f"{cell:.15g}"

    def _address(self, link: Special, column: int) -> str:
        """A spreadsheet keeps a cell's old link when another address is typed over it."""
        text, address = link.text.strip(), str(link.value)
        if text.lower().startswith(("http://", "https://")) and not text.endswith(("...", "…")):
            if (
                address
                and unquote(text).rstrip("/").lower() != unquote(address).rstrip("/").lower()
            ):
                raise Doubtful(
                    f"it shows {quote(text)}, but links to {quote(address)}. "
                    "Remove the link, or correct it."
                )
            return text
        if not address:
            raise Doubtful("a formula computes its link. Put the address itself in the cell.")
        self._row.respelled[column] = address
        self.remarks[column, "has links. Their addresses are used, and not their text."] = None
        return address

    def _label(self, link: Special, column: int) -> str:
        self.remarks[column, "has links. Their text is used, as it takes no URL."] = None
        return link.text

    def _moment(self, value: object, column: int) -> object:
        if not self._table.is_json and _SERIAL_DATE.fullmatch(as_text(value).strip()):
            raise Doubtful(
                f"{quote(value)} could be a spreadsheet's date or a number of seconds. "
                "Write a time like 2027-01-31 09:00, or a duration like 12h."
            )
        if not isinstance(value, str):
            return value
        text = value
        if text[4:5] != "-":
            text = self._notation.date(self._notation.number(text, column, whole=False), column)
        if text[4:5] == "-":
            with suppress(InvalidInput):  # Spares the slow attempt to read it as a duration.
                return parse_datetime(text)
        return text


def _kind(form: dict[str, Any]) -> str:
    if "enum" in form or "const" in form:
        return "choice"
    if form.get("format") in ("date", "date-time", "decimal", "duration", "time", "uuid"):
        return str(form["format"])
    return str(form.get("type", "any"))


def _json_converter(from_text: Converter, kinds: set[str]) -> Converter:
    """JSON says what each value is. Only text where none can go is read as if typed."""
    takes_text = bool(kinds & {"string", "any"})

    def convert(cell: Any) -> Any:
        if type(cell) is str and not takes_text:
            return from_text(cell)
        if type(cell) is float and kinds == {"integer"} and cell.is_integer() and abs(cell) < 1e15:
            return int(cell)
        return cell

    return convert


def _unless_error(cell: Special) -> str:
    if cell.kind == "error":
        raise Doubtful(f"it shows the error {cell.text}. Mend its formula.")
    return cell.text
