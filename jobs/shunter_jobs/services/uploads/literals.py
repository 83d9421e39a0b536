"""Values that a cell alone cannot show: null, empty text, and text that reads as JSON, like "7".

An export lists them in a column of its own, so that uploading it again gives the same jobs.
"""

from collections.abc import Container
from typing import Any

import msgspec

from shunter.parsing import typed_text
from shunter.protocol.spec import TypeSpec
from shunter_jobs.services.uploads.table import as_text

Literals = dict[str, str | None]


def among(values: dict[str, Any], always_text: Container[str] = ()) -> Literals:
    return {
        name: value
        for name, value in values.items()
        if value is None
        or (
            isinstance(value, str)
            and (
                not value.strip()
                or (name not in always_text and typed_text.untyped(value) != value)
            )
        )
    }


def unambiguous_arguments(spec: TypeSpec) -> set[str]:
    """Those whose schema settles whether a cell is text."""
    found = set()
    for name, schema in spec.schema.get("properties", {}).items():
        forms = typed_text.alternatives(schema, spec.schema)
        kinds = {form.get("type") for form in forms} - {"null"}
        is_decimal = any(form.get("format") == "decimal" for form in forms)
        if is_decimal or kinds == {"string"} or kinds.isdisjoint({"string", None}):
            found.add(name)
    return found


def carried(cell: Any) -> Literals | None:
    """What such a column of an export holds, or `None` if it was tampered with."""
    try:
        return msgspec.json.decode(as_text(cell).strip() or "{}", type=Literals)
    except msgspec.DecodeError:
        return None
