"""Check and read arguments by their JSON Schema, where the job's code is not at hand."""

from collections.abc import Callable, Mapping
from datetime import datetime, time, timedelta
from functools import lru_cache
from typing import Any

import jsonschema_rs
import msgspec

from shunter.errors import InvalidInput
from shunter.parsing import typed_text, zoned_times
from shunter.parsing.wording import nearest, quote, shorten
from shunter.protocol.spec import Options, TypeSpec

_MOST_PROBLEMS = 20
_MOST_CACHED = 1_000


class InvalidArguments(InvalidInput):
    """`problems` has a message for each argument at fault. The name "" stands for them all."""

    def __init__(self, type_name: str, problems: dict[str, str]) -> None:
        super().__init__(type_name, problems)
        self.type_name = type_name
        self.problems = problems

    def __str__(self) -> str:
        return " ".join(
            f"Argument {quote(name)} of {self.type_name}: {problem}"
            if name
            else f"The input of {self.type_name} is refused: {problem}"
            for name, problem in list(self.problems.items())[:5]
        )


MISSING = "it is required."


def unexpected(name: str, known: Mapping[str, object]) -> str:
    hint = nearest(name, known)
    if not hint and name in Options.__struct_fields__:
        return f"it is an option, not an argument. Give it as a flag, or as .options({name}=...)."
    hint = hint or f" It takes {shorten(', '.join(known), 200) or 'none'}."
    return f"there is no such argument.{hint}"


def check_arguments(spec: TypeSpec, value: object) -> None:
    validator = _prepared(spec).validator
    try:
        if validator.is_valid(value):
            return
        errors = list(zip(range(_MOST_PROBLEMS), validator.iter_errors(value), strict=False))
    except ValueError as error:
        raise InvalidArguments(spec.name, {"": f"it is not JSON ({error})."}) from None
    known = spec.schema.get("properties", {})
    problems: dict[str, str] = {}
    kinds = jsonschema_rs.ValidationErrorKind
    for _, fault in errors:
        name, *inner = fault.instance_path or [""]
        if not name and isinstance(fault.kind, kinds.Required):
            problems[str(fault.kind.property)] = MISSING
        elif not name and isinstance(value, dict) and (extra := value.keys() - known):
            problems |= {key: unexpected(key, known) for key in sorted(extra)[:_MOST_PROBLEMS]}
        else:
            place = f"at {shorten('.'.join(map(str, inner)))}, " if inner else ""
            problems.setdefault(str(name), f"{place}{_explain(fault)}.")
    raise InvalidArguments(spec.name, problems)


def check_schema(spec: TypeSpec) -> None:
    """Refuse a type whose schema cannot be used."""
    _prepared(spec)
    if not all(isinstance(each, dict) for each in spec.schema.get("properties", {}).values()):
        raise InvalidInput(f"The schema of {spec.name} must describe each argument by an object.")


def from_text(spec: TypeSpec, texts: Mapping[str, str]) -> dict[str, Any]:
    """The values that typed text stands for. `check_arguments` is still to be called.

    Blank text is empty text where the argument takes text, and otherwise says nothing.
    """
    readers = _prepared(spec).readers
    arguments = {}
    problems = {}
    for name, text in texts.items():
        read = readers.get(name, typed_text.untyped)
        try:
            value = read(text)
        except InvalidInput as error:
            problems[name] = str(error)
            continue
        if value is not msgspec.UNSET:
            arguments[name] = value
    if problems:
        raise InvalidArguments(spec.name, problems)
    return arguments


def _explain(fault: jsonschema_rs.ValidationError) -> str:
    if isinstance(fault.kind, jsonschema_rs.ValidationErrorKind.AnyOf) and fault.kind.context[0]:
        fault = fault.kind.context[0][0]
    if isinstance(fault.instance, str) and fault.message.endswith('is not of type "object"'):
        return f"{quote(fault.instance)} is text, where it takes an object or a stored file"
    message = " ".join(fault.message.split())
    # The message begins with the value, which may be huge, and ends with the rule.
    return message if len(message) <= 200 else f"{message[:60]}…{message[-120:]}"


class _Prepared:
    def __init__(self, spec: TypeSpec) -> None:
        self.schema = spec.schema  # Holding it keeps its id from being reused.
        try:
            self.validator = _compile(msgspec.json.encode(spec.schema))
        except (ValueError, RecursionError, jsonschema_rs.ReferencingError) as error:
            cause = shorten(str(error).partition("\n")[0], 200)
            raise InvalidInput(f"The schema of {spec.name} is not valid: {cause}") from None
        required = spec.schema.get("required", ())
        self.readers = {
            name: typed_text.reader(schema, spec.schema, required=name in required)
            for name, schema in spec.schema.get("properties", {}).items()
        }


_cache: dict[int, _Prepared] = {}


def _prepared(spec: TypeSpec) -> _Prepared:
    prepared = _cache.get(id(spec.schema))
    if prepared is None:
        if len(_cache) >= _MOST_CACHED:
            _cache.clear()
        prepared = _cache[id(spec.schema)] = _Prepared(spec)
    return prepared


@lru_cache(_MOST_CACHED)
def _compile(schema: bytes) -> jsonschema_rs.Validator:
    return jsonschema_rs.validator_for(
        msgspec.json.decode(schema), validate_formats=True, formats=_FORMATS, offline=True
    )


def _format(kind: type) -> Callable[[str], bool]:
    def matches(text: str) -> bool:
        try:
            if kind is datetime and zoned_times.has_suffix(text):
                zoned_times.parse(text)
            else:
                msgspec.convert(text, kind)
        except (msgspec.ValidationError, UnicodeError, InvalidInput):
            return False
        return True

    return matches


# Python's times may lack a zone, and its durations have fractions. JSON Schema's may not.
_FORMATS = {
    "date-time": _format(datetime),
    "time": _format(time),
    "duration": _format(timedelta),
}
