"""How JSON names a stored file: `{"$file": ID, "name": NAME, "size": BYTES}`."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any, TypeGuard

from typing_extensions import TypedDict

from shunter import limits
from shunter.errors import InvalidInput
from shunter.parsing.units import format_bytes
from shunter.parsing.wording import quote

Reference = TypedDict("Reference", {"$file": str, "name": str, "size": int})

# Looking for this spares all JSON without files from being walked.
MARK = b'"$file"'
TEXT_MARK = MARK.decode()

SCHEMA = {
    "type": "object",
    "format": "file",
    "properties": {
        "$file": {"type": "string"},
        "name": {"type": "string"},
        "size": {"type": "integer"},
    },
    "required": ["$file", "name", "size"],
    "additionalProperties": False,
}

CHUNK = 256 * limits.KIB

# Control characters, marks that reorder text, surrogates, and what Windows forbids.
_UNSAFE = re.compile(r'[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff<>:"|?*]')


def is_reference(value: object) -> TypeGuard[Reference]:
    return (
        isinstance(value, dict)
        and value.keys() == {"$file", "name", "size"}
        and isinstance(value["$file"], str)
        and isinstance(value["name"], str)
        and isinstance(value["size"], int | float)
    )


def find(value: Any) -> Iterator[Reference]:
    """Every reference in a JSON value, in order."""
    ahead = [value]
    while ahead:
        item = ahead.pop()
        if is_reference(item):
            yield item
        elif isinstance(item, dict):
            ahead += reversed(item.values())
        elif isinstance(item, list):
            ahead += reversed(item)


def is_id(text: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{32}", text))


def safe_name(name: str) -> str:
    """A name that any system can save, and that leads out of no folder."""
    last = _UNSAFE.sub("_", re.split(r"[/\\]", name)[-1]).lstrip(" ")
    if len(last.encode()) > limits.NAME_LENGTH:
        suffix = PurePosixPath(last).suffix[:20]
        start = last.encode()[: limits.NAME_LENGTH - len(suffix.encode())]
        last = start.decode(errors="ignore") + suffix
    return last.rstrip(". ") or "file"


def check_size(name: str, size: int) -> None:
    if size > limits.FILE_BYTES:
        raise InvalidInput(
            f"{quote(name)} is over the limit of {format_bytes(limits.FILE_BYTES)} for one file. "
            "Split or compress it."
        )
