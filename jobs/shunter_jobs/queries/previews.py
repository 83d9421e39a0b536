"""Arguments and results in one line. Each may be a megabyte, so only its start is read."""

import json
from typing import Any

from django.db.models import TextField
from django.db.models.functions import Cast, Left
from pydantic_core import from_json


def start_of(column: str, length: int) -> Left:
    return Left(Cast(column, TextField()), length)


def parse_start(start: str | None) -> Any:
    """As much of a JSON value as its start holds."""
    try:
        return from_json(start or "null", allow_partial="trailing-strings")
    except ValueError:  # One job that cannot be previewed must not take a list down.
        return None


def in_a_line(value: Any) -> str:
    """As `rows=120, tags=[a, b], report=june.pdf`."""
    if isinstance(value, dict) and "$file" not in value:
        return ", ".join(f"{name}={_nested(each)}" for name, each in value.items())
    return "" if value is None else _nested(value)


def _nested(value: Any) -> str:
    match value:
        case {"$file": _}:
            return str(value.get("name", "a file"))
        case dict():
            return f"{{{in_a_line(value)}}}"
        case list():
            return f"[{', '.join(map(_nested, value))}]"
        case str():
            return " ".join(value.split())
    return json.dumps(value)
