from typing import Any

import msgspec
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
