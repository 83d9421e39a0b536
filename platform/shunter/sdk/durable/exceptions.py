"""What a step raised, kept so that a replay takes the same `except`."""

import sys
from contextlib import suppress
from functools import reduce
from typing import Any

import msgspec

from shunter import limits
from shunter.errors import InvalidInput
from shunter.parsing.wording import storable
from shunter.protocol.references import MARK
from shunter.sdk import arguments

_VALUE_BYTES = 16 * limits.KIB
_OF_OS_ERRORS = ("errno", "strerror", "filename")


class _Raised(msgspec.Struct):
    classes: list[tuple[str, str]]  # its own and its bases, each as a module and a name
    args: list[Any]
    attributes: dict[str, Any]


def describe(error: Exception) -> str:
    return storable(f"{type(error).__name__}: {error}".removesuffix(": "), limits.ERROR_LENGTH)


def encode(error: Exception) -> bytes:
    attributes = dict(vars(error))
    if isinstance(error, OSError):
        attributes |= {name: value for name in _OF_OS_ERRORS if (value := getattr(error, name))}
    raised = _Raised(
        [(each.__module__, each.__qualname__) for each in type(error).__mro__],
        list(error.args) if _is_plain(list(error.args)) else [describe(error).partition(": ")[2]],
        {name: value for name, value in attributes.items() if _is_plain(value)},
    )
    return msgspec.json.encode(raised)


def decode(data: msgspec.Raw) -> Exception:
    """Of the nearest class that can be found again. Its `__init__` may take anything."""
    raised = msgspec.json.decode(data, type=_Raised)
    for module, name in raised.classes:
        with suppress(Exception):
            kind: Any = reduce(getattr, name.split("."), sys.modules[module])
            if issubclass(kind, Exception):
                error: Exception = kind.__new__(kind)
                error.args = tuple(raised.args)
                for attribute, value in raised.attributes.items():
                    setattr(error, attribute, value)
                return error
    return Exception(*raised.args)


def _is_plain(value: object) -> bool:
    try:
        data, is_plain = arguments.encode_and_compare(value)
    except InvalidInput:
        return False
    return is_plain and len(data) <= _VALUE_BYTES and MARK not in data
