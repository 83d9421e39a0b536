"""Whether two jobs have equal arguments, as an idempotency key needs to know."""

from collections.abc import Hashable
from contextlib import suppress
from decimal import Decimal
from typing import Any

from shunter.parsing import zoned_times
from shunter.parsing.typed_text import Schema, alternatives


def equal_arguments(schema: Schema, one: object, other: object) -> bool:
    """As Python compares the values that the JSON stands for.

    The order of keys and of sets does not count, nor how a time or a decimal is spelled.
    """
    return one == other or _comparable(one, [schema], schema) == _comparable(
        other, [schema], schema
    )


def _comparable(value: Any, schemas: list[Any], root: Schema) -> Hashable:
    """`schemas` are all those that the value may have to fit."""
    forms = [form for each in schemas for form in alternatives(each, root)]
    if isinstance(value, dict):
        forms = _of_type("object", forms)
        names = [form.get("propertyNames") for form in forms]
        return dict, frozenset(
            (
                _comparable(key, [{"type": "string", **(each or {})} for each in names], root),
                _comparable(item, [_property(form, key) for form in forms], root),
            )
            for key, item in value.items()
        )
    if isinstance(value, list):
        forms = _of_type("array", forms)
        items = (
            _comparable(item, [_item(form, place) for form in forms], root)
            for place, item in enumerate(value)
        )
        is_set = forms and all(form.get("uniqueItems") for form in forms)
        return frozenset(items) if is_set else tuple(items)
    if isinstance(value, str):
        formats = {form.get("format") for form in _of_type("string", forms)}
        with suppress(ValueError, ArithmeticError):
            if formats == {"date-time"}:
                moment = zoned_times.parse(value)
                offset = moment.utcoffset()
                return moment if offset is None else ("UTC", moment.replace(tzinfo=None) - offset)
            if formats == {"decimal"} and Decimal(value).is_finite():
                return Decimal(value)
    return value  # type: ignore[no-any-return]


def _of_type(kind: str, forms: list[Schema]) -> list[Schema]:
    return [form for form in forms if form.get("type", kind) == kind]


def _property(form: Schema, key: str) -> object:
    return form.get("properties", {}).get(key, form.get("additionalProperties"))


def _item(form: Schema, place: int) -> object:
    first = form.get("prefixItems", ())
    return first[place] if place < len(first) else form.get("items")
