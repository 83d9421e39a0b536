from collections.abc import Iterable
from typing import Any

import msgspec
from django.contrib.postgres.lookups import DataContains
from django.db import models

# A foreign key on a table that is written once for each job. Checking the constraint would cost
# as much as the write, and only Shunter's own statements fill these columns.
UNCHECKED: dict[str, Any] = {"db_constraint": False, "db_index": False}


class JsonText(models.Field):
    """JSON kept as it was written. `jsonb` reorders keys, rewrites numbers and refuses NUL."""

    def get_internal_type(self) -> str:
        return "TextField"

    def from_db_value(self, value: str | None, *_: Any) -> Any:
        return None if value is None else msgspec.json.decode(value)

    def get_prep_value(self, value: Any) -> str | None:
        return None if value is None else msgspec.json.encode(value).decode()


class IdRanges(models.Field):
    """A set of ids as a list of `range`s, so that a million consecutive ones take a few bytes."""

    def db_type(self, connection: Any) -> str:
        return "int8multirange"

    def from_db_value(self, value: Any, *_: Any) -> list[range] | None:
        return None if value is None else [range(each.lower, each.upper) for each in value]

    def get_prep_value(self, value: Any) -> str | None:
        if value is None:
            return None
        return "{" + ",".join(f"[{each.start},{each.stop})" for each in value) + "}"

    @staticmethod
    def of(ids: Iterable[int]) -> list[range]:
        ranges: list[range] = []
        for id in sorted(ids):
            start = ranges.pop().start if ranges and ranges[-1].stop >= id else id
            ranges.append(range(start, id + 1))
        return ranges


IdRanges.register_lookup(DataContains)
