"""The JSON form of Python values. What that form would lose is refused by name."""

import dataclasses
import math
from collections import deque
from collections.abc import Iterator
from datetime import datetime, time, timedelta
from operator import is_
from typing import Any

import msgspec

from shunter import limits
from shunter.errors import InvalidInput
from shunter.parsing import zoned_times
from shunter.parsing.wording import quote
from shunter.sdk import dataframes
from shunter.sdk.file import File

_SCALARS = frozenset({str, int, bool, type(None)})
_TEXT = frozenset({str})


def json_form(value: Any, *, for_job: bool = False, depth: int = 0) -> Any:
    """The value as dicts, lists and scalars. One that is plain JSON already is returned itself.

    With `for_job`, times name their zones and sets are sorted, so that they are alike in every
    process.
    """
    kind = type(value)
    if kind in _SCALARS:
        return value
    if kind is float:
        if not math.isfinite(value):
            raise InvalidInput(f"JSON has no {value}. Use None or text.")
        return value
    if depth >= limits.NESTING_DEPTH and isinstance(value, dict | list | tuple | set | frozenset):
        raise too_deep()
    if kind is list:
        kinds = set(map(type, value))
        # A sum is finite only if all its terms are.
        if kinds <= _SCALARS or (kinds == {float} and math.isfinite(sum(value))):
            return value
        items = [json_form(each, for_job=for_job, depth=depth + 1) for each in value]
        return value if all(map(is_, items, value)) else items
    if kind is dict:
        keyed_by_text = _TEXT.issuperset(map(type, value))
        if keyed_by_text and _SCALARS.issuperset(map(type, value.values())):
            return value
        keys = value if keyed_by_text else _keys(value, for_job)
        given = list(value.values())
        items = json_form(given, for_job=for_job, depth=depth)
        return value if keyed_by_text and items is given else dict(zip(keys, items, strict=True))
    if isinstance(value, set | frozenset):
        items = json_form(list(value), for_job=for_job, depth=depth)
        return _sorted(items) if for_job else items
    return json_form(_simpler(value, for_job), for_job=for_job, depth=depth)


def too_deep() -> InvalidInput:
    return InvalidInput(f"it is nested deeper than the limit of {limits.NESTING_DEPTH} levels.")


def attributes(value: Any) -> dict[str, Any] | None:
    """The fields of a pydantic model or a dataclass, by the names that they have in JSON."""
    fields = getattr(type(value), "__pydantic_fields__", {})
    if dataclasses.is_dataclass(type(value)):
        found = {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    elif hasattr(type(value), "model_extra"):
        found = vars(value) | (value.model_extra or {})
    else:
        return None
    aliases = {name: field.serialization_alias for name, field in fields.items()}
    return {aliases.get(name) or name: each for name, each in found.items()}


def _keys(mapping: dict[Any, Any], for_job: bool) -> list[str]:
    keys = []
    for key in mapping:
        form = json_form(key, for_job=for_job)
        if isinstance(form, list | dict | None):
            raise InvalidInput(f"{quote(key)} cannot be the key of a dict. Use text or a number.")
        keys.append(form if isinstance(form, str) else msgspec.json.encode(form).decode())
    if len(set(keys)) < len(keys):
        odd = next(key for key in mapping if type(key) is not str)
        raise InvalidInput(f"two keys are the same as text, in a dict with {quote(odd)}.")
    return keys


def _sorted(items: list[Any]) -> list[Any]:
    try:
        return sorted(items)
    except TypeError:
        return sorted(items, key=msgspec.json.encode)


def _simpler(value: Any, for_job: bool) -> object:
    """One step towards JSON."""
    if isinstance(value, File):
        return value.reference()
    if (native := dataframes.to_python(value)) is not value:
        return native
    if isinstance(value, dict):
        # An OrderedDict has an order of its own, and `items` may leave values out (QueryDict).
        return {key: dict.__getitem__(value, key) for key in value}
    if isinstance(value, list | tuple | deque):
        return list(value)
    if isinstance(value, datetime):
        return _iso(value) + (zoned_times.suffix(value) if for_job else "")
    if isinstance(value, time) and value.tzinfo and value.utcoffset() is None:
        raise InvalidInput(f"a time of day cannot keep the zone {value.tzinfo}. Use a datetime.")
    if isinstance(value, timedelta) and getattr(value, "nanoseconds", None):
        raise InvalidInput(f"{quote(value)} has nanoseconds. Round it, or use a number.")
    if isinstance(value, msgspec.Raw):
        return msgspec.json.decode(value)
    if dataclasses.is_dataclass(type(value)):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    return msgspec.to_builtins(value, enc_hook=lambda other: _unknown_to_msgspec(other, for_job))


def _unknown_to_msgspec(value: Any, for_job: bool) -> object:
    for base, plain in ((str, str.__str__), (int, int.__int__), (float, float.__float__)):
        if isinstance(value, base):
            return plain(value)  # type: ignore[arg-type]
    if isinstance(value, File) or dataframes.to_python(value) is not value:  # Inside a Struct.
        return json_form(value, for_job=for_job)
    if isinstance(value, Iterator):  # It may never end.
        raise _not_json(value)
    from pydantic_core import PydanticSerializationError, to_jsonable_python

    try:
        written = to_jsonable_python(value, by_alias=True, round_trip=True, fallback=_in_model)
    except PydanticSerializationError:
        raise _not_json(value) from None
    return _completed(written, value, for_job)


def _in_model(value: object) -> object:
    if isinstance(value, File) or dataframes.to_python(value) is not value:
        return json_form(value)
    raise _not_json(value)


def _completed(written: Any, value: Any, for_job: bool) -> Any:
    """What pydantic wrote for a model, with what it leaves out unasked put back or refused."""
    if getattr(type(value), "__pydantic_root_model__", False):
        value = value.root
    if written is None and isinstance(value, float):
        json_form(value)
    elif isinstance(written, str) and isinstance(value, datetime):
        # Unless the model has a format of its own.
        if written.replace("Z", "+00:00") == datetime.isoformat(value):
            return json_form(value, for_job=for_job)
    elif isinstance(written, dict) and isinstance(value, dict):
        if not {str}.issuperset(map(type, value)) and len(written) < len(value):
            _keys(value, for_job)
        if len(written) == len(value):
            return {
                _completed(key, old_key, for_job): _completed(each, old, for_job)
                for (key, each), (old_key, old) in zip(written.items(), value.items(), strict=True)
            }
    elif isinstance(written, dict) and (fields := attributes(value)):
        return {key: _completed(each, fields.get(key), for_job) for key, each in written.items()}
    elif isinstance(written, list) and isinstance(value, list | tuple | deque | set | frozenset):
        if len(written) == len(value):
            written = [_completed(*pair, for_job) for pair in zip(written, value, strict=True)]
        return _sorted(written) if for_job and isinstance(value, set | frozenset) else written
    return written


def _iso(moment: datetime) -> str:
    text = moment.isoformat()
    return f"{text[:-6]}Z" if text.endswith("+00:00") else text


def _not_json(value: object) -> InvalidInput:
    return InvalidInput(
        f"a value of type {type(value).__name__} is not JSON. "
        "Convert it to text, numbers, lists, dicts or a pydantic model, or put it in a File."
    )
