"""A job function's parameters: their schema, and their values to and from JSON."""

import dataclasses
import inspect
import typing
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime, timezone
from typing import Any, NotRequired

import msgspec
import pydantic
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema
from typing_extensions import TypedDict

from shunter import limits
from shunter.errors import InvalidInput
from shunter.parsing.wording import shorten
from shunter.protocol import schemas
from shunter.protocol.references import MARK
from shunter.protocol.schemas import InvalidArguments
from shunter.protocol.spec import TypeSpec
from shunter.sdk import arguments


class Signature:
    def __init__(self, name: str, function: Callable[..., object]) -> None:
        self._name = name
        parameters = inspect.signature(function).parameters.values()
        named = {each.name: each for each in parameters if each.kind != each.VAR_KEYWORD}
        self._positional = [
            each.name for each in parameters if each.kind == each.POSITIONAL_OR_KEYWORD
        ]
        try:
            adapter = _adapter(function, named, more=len(named) < len(parameters))
            self.schema = adapter.json_schema(schema_generator=_SchemaWriter)
        except (NameError, TypeError, pydantic.PydanticUserError) as error:
            cause = shorten(str(error).partition("\n")[0].partition(". ")[0], 200)
            raise InvalidInput(
                f"The annotations of {name} cannot describe JSON: {cause}. Use types such as "
                "str, int, date, list, dict or a pydantic model, imported at run time."
            ) from None
        self._validator = adapter.validator
        self.schema.pop("title", None)
        for each in named.values():
            if each.default is not each.empty:
                with suppress(InvalidInput):  # The default applies even if it cannot be shown.
                    data = arguments.encode(each.default)
                    arguments.check_value(each.default)
                    if MARK not in data and len(data) <= limits.ARGUMENTS_BYTES:
                        described = self.schema.get("properties", {}).get(each.name, {})
                        described["default"] = msgspec.json.decode(data)

    def bind(self, args: tuple[object, ...], kwargs: dict[str, object]) -> dict[str, object]:
        if len(args) > len(self._positional):
            problem = f"it takes {len(self._positional)} by position, and was given {len(args)}."
            raise InvalidArguments(self._name, {"": problem})
        given = dict(zip(self._positional, args, strict=False))
        if twice := given.keys() & kwargs:
            raise InvalidArguments(self._name, dict.fromkeys(twice, "it is given twice."))
        return given | kwargs

    def encode(self, given: Mapping[str, object]) -> bytes:
        """JSON from which the job gets what was given, or else an error."""
        try:
            data = arguments.encode(given)
        except InvalidInput as error:
            self._check_each(given)
            raise InvalidArguments(self._name, {"": str(error)}) from None
        try:
            arguments.check_size(data, limits.ARGUMENTS_BYTES)
            if arguments.may_be_deep(data):
                arguments.check_value(given)
        except InvalidInput as error:
            raise InvalidArguments(self._name, {"": str(error)}) from None
        try:
            arriving = self.decode(data)
        except InvalidArguments:
            self._check_each(given)
            raise
        if not _equal(arriving, given):
            self._check_conversions(given, data, arriving)
        return data

    def decode(self, data: bytes | msgspec.Raw) -> dict[str, Any]:
        try:
            decoded: dict[str, Any] = self._validator.validate_json(bytes(data))
        except pydantic.ValidationError as error:
            raise self._invalid(error) from None
        return decoded

    def _check_each(self, given: Mapping[str, object]) -> None:
        for name, value in given.items():
            try:
                arguments.encode(value)
                arguments.check_value(value)
            except InvalidInput as error:
                raise InvalidArguments(self._name, {str(name): str(error)}) from None

    def _check_conversions(
        self, given: Mapping[str, object], data: bytes, arriving: dict[str, Any]
    ) -> None:
        """Allow only the changes that the annotations ask for, as from text to a date."""
        self._check_each(given)
        sent = msgspec.json.decode(data)
        schemas.check_arguments(TypeSpec(name=self._name, schema=self.schema), sent)
        try:
            meant = self._validator.validate_python(given)
        except pydantic.ValidationError as error:
            raise self._invalid(error) from None
        for name, value in given.items():
            if not (_alike(value, sent[name]) or _alike(meant[name], arriving[name])):
                problem = (
                    f"this {type(value).__name__} would reach the job changed, as JSON cannot "
                    "hold it. Annotate the argument with its full type, or convert it first."
                )
                raise InvalidArguments(self._name, {name: problem})

    def _invalid(self, error: pydantic.ValidationError) -> InvalidArguments:
        problems: dict[str, str] = {}
        for fault in error.errors(include_url=False, include_input=False)[:20]:
            name, *inner = map(str, fault["loc"] or [""])
            if fault["type"] == "missing" and not inner:
                problem = schemas.MISSING
            elif fault["type"] == "extra_forbidden" and not inner:
                problem = schemas.unexpected(name, self.schema.get("properties", {}))
            else:
                place = f"at {shorten('.'.join(inner))}, " if inner else ""
                message = " ".join(fault["msg"].split()).rstrip(".")
                problem = f"{place}{message[:1].lower()}{shorten(message[1:], 200)}."
            problems.setdefault(name, problem)
        return InvalidArguments(self._name, problems)


class _SchemaWriter(GenerateJsonSchema):
    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        """Marked, so that typed text keeps its digits."""
        written = super().decimal_schema(schema)
        for form in written.get("anyOf", [written]):
            if form.get("type") == "string":
                form["format"] = "decimal"
        return written

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        return value


def _adapter(
    function: Callable[..., object], parameters: dict[str, inspect.Parameter], *, more: bool
) -> pydantic.TypeAdapter[Any]:
    # Only the parameters are resolved: a return type may be imported for type checkers alone.
    written = {name: each.annotation for name, each in parameters.items()}
    holder = type("Holder", (), {"__annotations__": written})
    scope = getattr(inspect.unwrap(function), "__globals__", {})
    fields: dict[str, Any] = {}
    for name, hint in typing.get_type_hints(holder, scope, scope, include_extras=True).items():
        each = parameters[name]
        kind = Any if hint is each.empty else hint
        fields[name] = kind if each.default is each.empty else NotRequired[kind]
    shape = TypedDict("Arguments", fields)  # type: ignore[misc]
    config = pydantic.ConfigDict(
        extra="allow" if more else "forbid", ser_json_bytes="base64", val_json_bytes="base64"
    )
    return pydantic.TypeAdapter(pydantic.with_config(config)(shape))


def _equal(one: object, other: object) -> bool:
    try:
        return bool(one == other)
    except (TypeError, ValueError):  # Arrays compare element by element.
        return False


def _alike(given: object, arriving: object) -> bool:
    """Equal, but for tuples and arrays that became lists."""
    if hasattr(given, "tolist"):
        given = given.tolist()
    if isinstance(given, list | tuple) and isinstance(arriving, list | tuple):
        return len(given) == len(arriving) and all(map(_alike, given, arriving))
    if isinstance(given, dict) and isinstance(arriving, dict):
        keyed = {_by_offset(key): value for key, value in given.items()}
        return keyed.keys() == arriving.keys() and all(
            _alike(value, arriving[key]) for key, value in keyed.items()
        )
    if _equal(given, arriving) or _equal(_by_offset(given), arriving):
        return True
    parts = _parts(given) if type(given) is type(arriving) else None
    return parts is not None and _alike(parts, _parts(arriving))


def _by_offset(value: object) -> object:
    """In an hour that its zone repeats or skips, a time equals none of any other zone."""
    if isinstance(value, datetime) and (offset := value.utcoffset()) is not None:
        return value.replace(tzinfo=timezone(offset))
    if isinstance(value, set | frozenset):
        return set(map(_by_offset, value))
    return value


def _parts(value: object) -> list[object] | None:
    if isinstance(value, pydantic.BaseModel):
        return [vars(value), value.model_extra, value.__pydantic_private__]
    if dataclasses.is_dataclass(value):
        return [getattr(value, each.name, None) for each in dataclasses.fields(value)]
    return None
