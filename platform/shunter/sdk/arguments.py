"""Turn arguments and results into JSON that can be stored and says what was given."""

import msgspec

from shunter import limits
from shunter.errors import InvalidInput
from shunter.parsing.units import format_bytes
from shunter.parsing.wording import shorten
from shunter.protocol.references import MARK
from shunter.sdk.json_form import json_form, too_deep
from shunter.sdk.sending import Sender


def encode_result(value: object) -> bytes:
    """It stores the files that the value names."""
    if value is None:
        return b"null"
    try:
        data = encode(value)
        check_size(data, limits.RESULT_BYTES)
        if MARK in data:
            data = Sender().send(data)
            check_size(data, limits.RESULT_BYTES)
    except InvalidInput as error:
        raise InvalidInput(f"The result cannot be stored: {error}") from None
    return data


def encode(value: object, *, for_job: bool = False) -> bytes:
    return encode_and_compare(value, for_job=for_job)[0]


def encode_and_compare(value: object, *, for_job: bool = False) -> tuple[bytes, bool]:
    """The JSON, and whether the value was plain JSON already."""
    try:
        form = json_form(value, for_job=for_job)
        return msgspec.json.encode(form), form is value
    except InvalidInput:
        raise
    except UnicodeEncodeError:
        raise InvalidInput("it has text with a lone surrogate, which is not Unicode.") from None
    except RecursionError:
        raise too_deep() from None
    except (TypeError, ValueError, OverflowError, msgspec.EncodeError) as error:
        raise InvalidInput(f"it is not JSON ({shorten(str(error), 120)}).") from None


def check_size(data: bytes | msgspec.Raw, limit: int) -> None:
    if len(data) > limit:
        raise InvalidInput(
            f"at {len(data):,} bytes it is over the limit of {format_bytes(limit)}. "
            "Put large data in a shunter.File."
        )


def check_value(value: object) -> None:
    """Refuse a value that was read from JSON but that Shunter cannot hold."""
    json_form(value)


def may_be_deep(data: bytes | msgspec.Raw) -> bool:
    """A quick test that spares nearly all arguments the walk of `check_value`."""
    if len(data) <= 2 * limits.NESTING_DEPTH:
        return False
    text = bytes(data)
    return text.count(b"[") + text.count(b"{") > limits.NESTING_DEPTH
