"""Stored results as values of the type that their function declares."""

import inspect
import logging
import sys
import typing
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import NoneType, UnionType
from typing import Any

import msgspec
import pydantic

from shunter.client.backend import FileStore
from shunter.parsing.wording import shorten
from shunter.sdk.file import revive

_Read = Callable[[Any, bool], Any]  # a JSON value, and whether files were revived in it
_SCALARS = (str, int, float, bool, NoneType)

logger = logging.getLogger(__name__)


class ResultType:
    def __init__(self, name: str, function: Callable[..., object], chunked: bool) -> None:
        self._name = name
        self._hint = _item_of(_returned(function)) if chunked else _returned(function)
        self._read = None if self._hint in (Any, object) else _reader(self._hint)
        self._has_warned = False

    def read(self, stored: Any, store: FileStore | None) -> Any:
        """Python lets a function break its annotation. Such a result stays JSON."""
        if type(stored) is self._hint and self._hint in _SCALARS:
            return stored
        value = revive(stored, store)
        try:
            return self._read(value, value is not stored) if self._read else value
        except (TypeError, ValueError, msgspec.MsgspecError) as error:
            if not self._has_warned:
                self._has_warned = True
                cause = shorten(" ".join(str(error).split()), 200)
                logger.warning(
                    "A result of %s does not fit its return annotation, so it is given as JSON "
                    "values: %s",
                    *(self._name, cause),
                )
            return value


def _returned(function: Callable[..., object]) -> Any:
    written = inspect.signature(function).return_annotation
    if written is inspect.Signature.empty:
        return Any
    holder = type("Holder", (), {"__annotations__": {"result": written}})
    scope = getattr(inspect.unwrap(function), "__globals__", {})
    try:
        return typing.get_type_hints(holder, scope, scope, include_extras=True)["result"]
    except Exception:  # It is imported for type checkers alone.
        return Any


def _item_of(hint: Any) -> Any:
    """What one job gets from a chunked function's list, where an exception is no result."""
    if _is_array(hint):
        return Any  # a row, or a single number
    item = next(iter(typing.get_args(hint)), Any)
    if typing.get_origin(item) not in (typing.Union, UnionType):
        return item
    results = tuple(
        each
        for each in typing.get_args(item)
        if not (isinstance(each, type) and issubclass(each, BaseException))
    )
    return typing.Union[results] if results else Any  # noqa: UP007


def _reader(hint: Any) -> _Read | None:
    if _is_array(hint):
        return lambda value, _: sys.modules["numpy"].asarray(value)
    config = pydantic.ConfigDict(extra="allow", val_json_bytes="base64")
    with suppress(NameError, TypeError, pydantic.PydanticUserError):
        # In a list, since an adapter takes no settings for a model or a dataclass itself.
        adapter = pydantic.TypeAdapter(list[hint], config=config)
        adapter.rebuild()
        return partial(_validate, adapter)
    with suppress(NameError, TypeError):
        msgspec.json.Decoder(hint)
        return lambda value, _: msgspec.convert(value, hint, str_keys=True, dec_hook=_as_it_is)
    return None


def _validate(adapter: pydantic.TypeAdapter[list[Any]], value: Any, has_files: bool) -> Any:
    if has_files:
        return adapter.validate_python([value], strict=False, by_name=True)[0]
    return adapter.validate_json(msgspec.json.encode([value]), by_name=True)[0]


def _as_it_is(kind: type, value: Any) -> Any:
    return sys.modules["numpy"].asarray(value) if _is_array(kind) else value


def _is_array(hint: Any) -> bool:
    origin = typing.get_origin(hint) or hint
    origin = typing.get_origin(getattr(origin, "__value__", None)) or origin  # `NDArray`, an alias
    return "numpy" in sys.modules and origin is sys.modules["numpy"].ndarray
