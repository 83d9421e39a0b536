"""What typed text stands for, given the JSON Schema of the argument that it is meant for."""

from collections.abc import Callable
from contextlib import suppress
from datetime import time, timedelta
from decimal import Decimal
from typing import Any

import msgspec

from shunter.errors import InvalidInput
from shunter.parsing import values, zoned_times
from shunter.parsing.wording import quote, shorten

Schema = dict[str, Any]
Reader = Callable[[str], object]


def reader(schema: object, root: Schema, *, required: bool) -> Reader:
    """A function from text to a JSON value, or to `msgspec.UNSET` when the text says nothing."""
    forms = alternatives(schema, root)
    nullable = any(form.get("type") == "null" for form in forms)
    readers = [_plain_reader(form, root) for form in forms if form.get("type") != "null"]
    if _decimal_text in readers:
        readers = [_decimal_text]  # As a float it would lose digits.
    if str in readers:
        # Text stays as typed, unless it is exactly how JSON writes another allowed value.
        readers = [*(_exactly(read) for read in readers if read is not str), str]
    blank: object = None if nullable and required else msgspec.UNSET
    if readers == [str] and not nullable:
        return str

    def read(text: str) -> object:
        if not text.strip():
            return blank
        if nullable and text == "null" and str not in readers:
            return None
        for attempt in readers[:-1]:
            with suppress(InvalidInput):
                return attempt(text)
        return (readers[-1] if readers else values.parse_json)(text)

    return read


def alternatives(schema: object, root: Schema, depth: int = 0) -> list[Schema]:
    """The plain forms that a value may take, with references and unions resolved."""
    if not isinstance(schema, dict) or depth > 8:
        return [{}]
    if "$ref" in schema:
        target = root.get("$defs", {}).get(schema["$ref"].removeprefix("#/$defs/"))
        return alternatives(target, root, depth + 1)
    if branches := schema.get("anyOf") or schema.get("oneOf"):
        return [form for branch in branches for form in alternatives(branch, root, depth + 1)]
    if isinstance(schema.get("type"), list):
        return [{**schema, "type": kind} for kind in schema["type"]]
    return [schema]


def takes_file(schema: object, root: Schema) -> bool:
    """Whether it takes a file, and nothing else but null."""
    return {form.get("format") for form in _values(schema, root)} == {"file"}


def takes_files(schema: object, root: Schema) -> bool:
    return {takes_file(form.get("items"), root) for form in _values(schema, root)} == {True}


def _values(schema: object, root: Schema) -> list[Schema]:
    return [form for form in alternatives(schema, root) if form.get("type") != "null"]


def untyped(text: str) -> object:
    """With no annotation to go by: JSON where nothing is lost, so "7" is 7 and "007" is text."""
    with suppress(InvalidInput):
        return (
            values.parse_json(text)
            if text.startswith(("[", "{"))
            else _exactly(values.parse_json)(text)
        )
    return text


def _plain_reader(form: Schema, root: Schema) -> Reader:
    if choices := form.get("enum") or ([form["const"]] if "const" in form else None):
        return _choice(choices)
    match form.get("type"):
        case "string":
            return _BY_FORMAT.get(form.get("format", ""), str)
        case "object" if form.get("format") == "file":
            return _file
        case "array":
            return _array(form.get("items"), root)
        case kind:
            return _BY_TYPE.get(str(kind), untyped)


def _exactly(read: Reader) -> Reader:
    def checked(text: str) -> object:
        value = read(text)
        if isinstance(value, list | dict):
            return values.parse_json(text)
        if isinstance(value, str) or msgspec.json.encode(value).decode() != text:
            raise InvalidInput(f"{quote(text)} is text.")
        return value

    return checked


def _choice(choices: list[object]) -> Reader:
    exact = {str(choice): choice for choice in choices}
    folded = {name.casefold(): choice for name, choice in exact.items()}

    def read(text: str) -> object:
        if text in exact:
            return exact[text]
        if len(folded) == len(exact) and (word := text.strip().casefold()) in folded:
            return folded[word]
        raise InvalidInput(f"{quote(text)} is not one of {shorten(', '.join(exact), 200)}.")

    return read


def _array(items: object, root: Schema) -> Reader:
    def read(text: str) -> object:
        if text.lstrip().startswith("["):
            return values.parse_json(text)
        if any(form.get("type") == "array" for form in alternatives(items, root)):
            raise InvalidInput(f"{quote(text)} is not a list of lists. Write it as JSON.")
        read_item = reader(items, root, required=False)
        return [read_item(item.strip()) for item in text.split(",") if item.strip()]

    return read


def _file(text: str) -> object:
    if text.lstrip().startswith("{"):
        return values.parse_json(text)
    raise InvalidInput(
        f"{quote(text)} is not a stored file. Send the file with the type's form, "
        "`shunter submit`, Python or `POST files`."
    )


def _decimal_text(text: str) -> str:
    values.parse_number(text)
    return format(Decimal(text), "f")


def _integer(text: str) -> int:
    with suppress(InvalidInput):
        number = Decimal(_decimal_text(text))
        if number == int(number):  # Spreadsheets write 3 as 3.0.
            return int(number)
    raise InvalidInput(f"{quote(text)} is not a whole number.")


def _date(text: str) -> str:
    moment = values.parse_datetime(text)
    if moment.time() != time():
        raise InvalidInput(f"{quote(text)} has a time of day. Give the date alone.")
    return moment.date().isoformat()


def _date_time(text: str) -> str:
    if not zoned_times.has_suffix(text.strip()):
        return values.parse_datetime(text).isoformat()
    moment = zoned_times.parse(text.strip())
    return moment.isoformat() + zoned_times.suffix(moment)


def _time(text: str) -> str:
    try:
        return values.parse_datetime(f"2000-01-01 {text}").timetz().isoformat()
    except InvalidInput:
        raise InvalidInput(f"{quote(text)} is not a time of day. Write it like 09:30.") from None


def _duration(text: str) -> object:
    if text.startswith(("P", "-P")):
        return text
    return msgspec.to_builtins(timedelta(seconds=values.parse_duration(text)))


_BY_TYPE: dict[str, Reader] = {
    "integer": _integer,
    "number": values.parse_number,
    "boolean": values.parse_switch,
    "object": values.parse_json,
}
_BY_FORMAT: dict[str, Reader] = {
    "date": _date,
    "date-time": _date_time,
    "decimal": _decimal_text,
    "duration": _duration,
    "time": _time,
    "uuid": str.strip,
}
