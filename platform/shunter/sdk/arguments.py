"""Turn arguments and results into JSON that can be stored and says what was given."""

import math
from collections.abc import Iterator
from typing import Any

import msgspec

from shunter import limits
from shunter.errors import InvalidInput
from shunter.parsing.units import format_bytes
from shunter.parsing.wording import quote, shorten
from shunter.protocol.references import MARK
from shunter.sdk.file import File
from shunter.sdk.sending import Sender


def encode_result(value: object) -> bytes:
    """It stores the files that the value names."""
    if value is None:
        return b"null"
    try:
        data = encode(value)
        check_size(data, limits.RESULT_BYTES)
        check_value(value)
        if MARK in data:
            data = Sender().send(data)
            check_size(data, limits.RESULT_BYTES)
    except InvalidInput as error:
        raise InvalidInput(f"The result cannot be stored: {error}") from None
    return data


def encode(value: object) -> bytes:
    """JSON, in which NaN would be `null`: `check_value` tells."""
    try:
        return _encoder.encode(value)
    except InvalidInput:
        raise
    except UnicodeEncodeError:
        raise InvalidInput("it has text with a lone surrogate, which is not Unicode.") from None
    except RecursionError:
        raise _too_deep() from None
    except (TypeError, ValueError, OverflowError, msgspec.EncodeError) as error:
        raise InvalidInput(f"it is not JSON ({shorten(str(error), 120)}).") from None


def check_size(data: bytes | msgspec.Raw, limit: int) -> None:
    if len(data) > limit:
        raise InvalidInput(
            f"at {len(data):,} bytes it is over the limit of {format_bytes(limit)}. "
            "Put large data in a shunter.File."
        )


def check_value(value: object) -> None:
    """Refuse what `encode` takes but JSON or its readers cannot hold."""
    level = [value]
    for _ in range(limits.NESTING_DEPTH + 1):
        below: list[object] = []
        for item in level:
            if type(item) not in _PLAIN:
                item = msgspec.to_builtins(item, enc_hook=_simplify)
            if isinstance(item, float):
                if not math.isfinite(item):
                    raise InvalidInput(f"JSON has no {item}. Use None or text.")
            elif isinstance(item, dict):
                _check_keys(item)
                below.extend(item.values())
            elif isinstance(item, list | tuple):
                below.extend(item)
        if not below:
            return
        level = below
    raise _too_deep()


def may_be_deep(data: bytes | msgspec.Raw) -> bool:
    """A quick test that spares nearly all arguments the walk of `check_value`."""
    if len(data) <= 2 * limits.NESTING_DEPTH:
        return False
    text = bytes(data)
    return text.count(b"[") + text.count(b"{") > limits.NESTING_DEPTH


def _check_keys(mapping: dict[object, object]) -> None:
    for key in mapping:
        if type(key) is not str:
            if len(msgspec.json.decode(encode(dict.fromkeys(mapping)))) < len(mapping):
                raise InvalidInput(f"two keys are the same as text, in a dict with {quote(key)}.")
            return


def _simplify(value: Any) -> object:
    if isinstance(value, File):
        return value.reference()
    if value is None or type(value) in (list, tuple, dict):  # Only a key of these kinds gets here.
        raise InvalidInput(f"{quote(value)} cannot be the key of a dict. Use text or a number.")
    for plain in (str, int, float):
        if isinstance(value, plain):
            return plain(value)
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays.
        return value.tolist()
    if not isinstance(value, Iterator):  # It may never end.
        from pydantic_core import PydanticSerializationError, to_jsonable_python

        try:
            return to_jsonable_python(
                value, by_alias=True, round_trip=True, fallback=_file_in_model
            )
        except PydanticSerializationError:
            pass
    raise _not_json(value)


def _file_in_model(value: object) -> object:
    if isinstance(value, File):
        return value.reference()
    raise _not_json(value)


def _not_json(value: object) -> InvalidInput:
    return InvalidInput(
        f"a value of type {type(value).__name__} is not JSON. "
        "Use text, numbers, lists, dicts or a pydantic model."
    )


def _too_deep() -> InvalidInput:
    return InvalidInput(f"it is nested deeper than the limit of {limits.NESTING_DEPTH} levels.")


_PLAIN = frozenset({str, int, float, bool, type(None), list, tuple, dict})
_encoder = msgspec.json.Encoder(enc_hook=_simplify)
