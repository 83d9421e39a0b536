"""A job function's parameters: their schema, and their values to and from JSON."""

import inspect
import re
import typing
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache, cached_property, partial
from typing import Any, NotRequired

import msgspec
import pydantic
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import SchemaValidator, core_schema
from typing_extensions import TypedDict

from shunter import limits
from shunter.errors import InvalidInput
from shunter.parsing import zoned_times
from shunter.parsing.wording import shorten
from shunter.protocol import schemas
from shunter.protocol.references import MARK
from shunter.protocol.schemas import InvalidArguments
from shunter.protocol.spec import TypeSpec
from shunter.sdk import arguments
from shunter.sdk.json_form import attributes

_ZONED_TIME = re.compile(rb'\[(?<=[\dZ]\[)[\w/+=-]+\]"')


class Signature:
    def __init__(self, name: str, function: Callable[..., object], chunked: bool = False) -> None:
        """That of a `chunked` function describes one job, which gives one item of each list."""
        self._name = name
        parameters = inspect.signature(function).parameters.values()
        named = {each.name: each for each in parameters if each.kind != each.VAR_KEYWORD}
        self._positional = [
            each.name for each in parameters if each.kind == each.POSITIONAL_OR_KEYWORD
        ]
        self.defaults = {n: p.default for n, p in named.items() if p.default is not p.empty}
        try:
            adapter = _adapter(function, named, more=len(named) < len(parameters), chunked=chunked)
            self.schema = adapter.json_schema(schema_generator=_SchemaWriter)
        except (NameError, TypeError, pydantic.PydanticUserError) as error:
            cause = shorten(str(error).partition("\n")[0].partition(". ")[0], 200)
            raise InvalidInput(
                f"The annotations of {name} cannot describe JSON: {cause}. Use types such as "
                "str, int, date, list, dict or a pydantic model, imported at run time."
            ) from None
        self._validator = adapter.validator
        self._core_schema = adapter.core_schema
        self.schema.pop("title", None)
        for each in named.values():
            if each.default is not each.empty:
                with suppress(InvalidInput):  # The default applies even if it cannot be shown.
                    data = arguments.encode(each.default)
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
        data, is_plain = self._encode(given)
        arriving = self.decode(data)
        if is_plain and _equal(arriving, given):
            return data
        self._check_conversions(given, data, arriving)
        if is_plain:
            return data
        exact, _ = self._encode(given, for_job=True)
        if exact != data:
            self.decode(exact)
        return exact

    def decode(self, data: bytes | msgspec.Raw) -> dict[str, Any]:
        text = bytes(data)
        validator = self._zone_validator if _ZONED_TIME.search(text) else self._validator
        try:
            decoded: dict[str, Any] = validator.validate_json(text)
        except pydantic.ValidationError as error:
            raise self._invalid(error) from None
        return decoded

    @cached_property
    def _zone_validator(self) -> SchemaValidator:
        # A model's own, prebuilt validator would not know of zones.
        return SchemaValidator(_with_zones(self._core_schema), _use_prebuilt=False)

    def _encode(self, given: Mapping[str, object], *, for_job: bool = False) -> tuple[bytes, bool]:
        try:
            data, is_plain = arguments.encode_and_compare(given, for_job=for_job)
            arguments.check_size(data, limits.ARGUMENTS_BYTES)
        except InvalidInput as error:
            self._check_each(given)
            raise InvalidArguments(self._name, {"": str(error)}) from None
        return data, is_plain

    def _check_each(self, given: Mapping[str, object]) -> None:
        for name, value in given.items():
            try:
                arguments.encode(value, for_job=True)
            except InvalidInput as error:
                raise InvalidArguments(self._name, {str(name): str(error)}) from None

    def _check_conversions(
        self, given: Mapping[str, object], data: bytes, arriving: dict[str, Any]
    ) -> None:
        """Allow only the changes that the annotations ask for, as from text to a date."""
        changed = [name for name, value in given.items() if not _alike(value, arriving[name])]
        if not changed:
            return
        sent = msgspec.json.decode(data)
        schemas.check_arguments(TypeSpec(name=self._name, schema=self.schema), sent)
        meant = cache(partial(self._meant, given))
        for name in changed:
            value = given[name]
            if _is_rounded(value, arriving[name]) or not (
                _alike(value, sent[name]) or _alike(meant()[name], arriving[name])
            ):
                problem = (
                    f"this {type(value).__name__} would reach the job changed, as JSON cannot "
                    "hold it. Annotate the argument with its full type, or convert it first."
                )
                raise InvalidArguments(self._name, {name: problem})

    def _meant(self, given: Mapping[str, object]) -> Any:
        """What the annotations make of the values themselves, without JSON in between."""
        try:
            return self._zone_validator.validate_python(given)
        except pydantic.ValidationError as error:
            raise self._invalid(error) from None
        except (TypeError, ValueError):  # A value that only claims its type, as pandas' NaT does.
            return dict(given)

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

    def datetime_schema(self, schema: core_schema.DatetimeSchema) -> JsonSchemaValue:
        """Marked if it takes no zone, so that typed text is not given the user's."""
        written = super().datetime_schema(schema)
        return written | {"x-naive": True} if schema.get("tz_constraint") == "naive" else written

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        return value


def _adapter(
    function: Callable[..., object],
    parameters: dict[str, inspect.Parameter],
    *,
    more: bool,
    chunked: bool,
) -> pydantic.TypeAdapter[Any]:
    if chunked and more:
        raise InvalidInput("A chunked function cannot take **kwargs. Name each argument.")
    # Only the parameters are resolved: a return type may be imported for type checkers alone.
    written = {name: each.annotation for name, each in parameters.items()}
    holder = type("Holder", (), {"__annotations__": written})
    scope = getattr(inspect.unwrap(function), "__globals__", {})
    fields: dict[str, Any] = {}
    for name, hint in typing.get_type_hints(holder, scope, scope, include_extras=True).items():
        each = parameters[name]
        kind = Any if hint is each.empty else _item_of(name, hint) if chunked else hint
        fields[name] = kind if each.default is each.empty else NotRequired[kind]
    shape = TypedDict("Arguments", fields)  # type: ignore[misc]
    config = pydantic.ConfigDict(
        extra="allow" if more else "forbid", ser_json_bytes="base64", val_json_bytes="base64"
    )
    return pydantic.TypeAdapter(pydantic.with_config(config)(shape))


def _item_of(name: str, hint: Any) -> Any:
    if hint is not Any and (typing.get_origin(hint) or hint) not in (list, Sequence):
        raise InvalidInput(
            f"A chunked function gets a list for each argument. Annotate {name} as list[...]."
        )
    return next(iter(typing.get_args(hint)), Any)


def _with_zones(schema: Any) -> Any:
    """A copy of pydantic's schema in which every time may name its zone."""
    if type(schema) in (list, tuple):
        return type(schema)(map(_with_zones, schema))
    if type(schema) is not dict:
        return schema
    if schema.get("type") == "datetime":
        inner: Any = {**schema, "strict": False}
        ref = inner.pop("ref", None)
        return core_schema.no_info_before_validator_function(_read_zone, inner, ref=ref)
    kept = ("default",) if schema.get("type") == "default" else ()
    return {key: each if key in kept else _with_zones(each) for key, each in schema.items()}


def _read_zone(value: object) -> object:
    is_zoned = isinstance(value, str) and zoned_times.has_suffix(value)
    return zoned_times.parse(str(value)) if is_zoned else value


def _equal(one: object, other: object) -> bool:
    try:
        return bool(one == other)
    except (TypeError, ValueError):  # Arrays compare element by element.
        return False


def _alike(given: Any, arriving: Any) -> bool:
    """Equal, but for plain tuples that became lists."""
    if isinstance(given, list | tuple) and isinstance(arriving, list | tuple):
        if hasattr(given, "_fields") and type(given) is not type(arriving):
            return False
        return len(given) == len(arriving) and all(map(_alike, given, arriving))
    if isinstance(given, dict) and isinstance(arriving, dict):
        return _alike(list(given.items()), list(arriving.items()))
    if isinstance(given, set | frozenset) and isinstance(arriving, set | frozenset):
        return given == arriving or _alike(
            sorted(given, key=arguments.encode), sorted(arriving, key=arguments.encode)
        )
    if getattr(given, "ndim", 0) and type(given) is not type(arriving):  # An array became a list.
        return False
    if type(given) is type(arriving) and (fields := attributes(given)) is not None:
        private = [getattr(each, "__pydantic_private__", None) for each in (given, arriving)]
        return _equal(given, arriving) or (
            _alike(fields, attributes(arriving)) and _equal(*private)
        )
    if isinstance(given, datetime) and isinstance(arriving, datetime):
        # In an hour that its zone repeats or skips, a time equals none of any other zone.
        return given.isoformat() == arriving.isoformat()
    return _equal(given, arriving)


def _is_rounded(given: Any, arriving: Any) -> bool:
    """Whether a whole number became a float that is too short for it."""
    if isinstance(given, dict):
        fields = arriving if isinstance(arriving, dict) else attributes(arriving) or {}
        return any(_is_rounded(each, fields.get(key)) for key, each in given.items())
    if isinstance(given, list | tuple) and isinstance(arriving, list | tuple):
        return any(map(_is_rounded, given, arriving))
    return isinstance(given, int) and type(arriving) is float and given != arriving == float(given)
