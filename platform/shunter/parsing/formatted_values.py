"""Rewrite the parts of a JSON value to which its schema gives a format, such as files or times."""

from collections.abc import Callable
from datetime import datetime, tzinfo
from typing import Any

import msgspec

from shunter.parsing.typed_text import Schema, alternatives, takes_file


def with_files(value: Any, schema: object, root: Schema, find: Callable[[str], object]) -> Any:
    """Text stands for a path wherever the schema wants a file. `find` gives that file."""
    return _rewrite(
        value, schema, root, lambda text, part: find(text) if takes_file(part, root) else text
    )


def with_zone(value: Any, schema: object, root: Schema, zone: tzinfo) -> Any:
    """A date and time that names no zone gets `zone`, unless its argument forbids one."""

    def localize(text: str, part: object) -> str:
        forms = [form for form in alternatives(part, root) if form.get("type") == "string"]
        if {form.get("format") for form in forms} != {"date-time"} or forms[0].get("x-naive"):
            return text
        try:
            moment = msgspec.convert(text, datetime)
        except msgspec.ValidationError:  # The check of the arguments will name it.
            return text
        return text if moment.tzinfo else moment.replace(tzinfo=zone).isoformat()

    return _rewrite(value, schema, root, localize)


def uses_format(schema: object, root: Schema, format: str) -> bool:
    """Whether any part of a value may have it. A quick test, which may say so needlessly."""
    written = msgspec.json.encode(schema)
    if b'"$ref"' in written:
        written += msgspec.json.encode(root.get("$defs"))
    return b'"format":"%b"' % format.encode() in written


def _rewrite(
    value: Any, schema: object, root: Schema, change: Callable[[str, object], object]
) -> Any:
    if isinstance(value, str):
        return change(value, schema)
    for form in alternatives(schema, root):
        if isinstance(value, list) and form.get("type") == "array":
            fixed, rest = dict(enumerate(form.get("prefixItems", ()))), form.get("items")
            return [
                _rewrite(each, fixed.get(at, rest), root, change) for at, each in enumerate(value)
            ]
        if isinstance(value, dict) and form.get("type") == "object":
            known, rest = form.get("properties", {}), form.get("additionalProperties")
            return {
                key: _rewrite(each, known.get(key, rest), root, change)
                for key, each in value.items()
            }
    return value
