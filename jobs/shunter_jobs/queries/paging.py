"""Paging by id, at a cost that depends neither on the size of a table nor on the page's depth."""

from collections.abc import Sequence
from typing import Any, TypeVar

from django.db.models import F, Model, QuerySet, Value
from django.db.models.lookups import Exact

from shunter.client.backend import parse_id
from shunter.errors import InvalidInput, NotFound
from shunter.parsing.wording import quote

M = TypeVar("M", bound=Model)


class _OnlyOneOf(Exact):
    def get_rhs_op(self, connection: Any, rhs: str) -> str:
        return f"= ANY(ARRAY[{rhs}])"


class _AnyOf(Exact):
    def get_rhs_op(self, connection: Any, rhs: str) -> str:
        return f"= ANY({rhs}::bigint[])"


def along(rows: QuerySet[M], column: str, value: object) -> QuerySet[M]:
    """Those with this value, to be paged through the index on the column and the id.

    After a plain `=`, Postgres drops the column from the order. It then likes to walk the primary
    key, expecting the matches to be evenly spread, and reads all history to reach old ones.
    """
    return rows.filter(_OnlyOneOf(F(column), value)).order_by(column)


def among(ids: Sequence[int]) -> Exact:
    """Like `id__in`, but as one parameter: Django and Postgres take long over thousands."""
    return _AnyOf(F("id"), Value(f"{{{','.join(map(str, ids))}}}"))


def beyond(rows: QuerySet[M], cursor: str | None, *, newest_first: bool = True) -> QuerySet[M]:
    """In order of id, from just past a cursor. `rows` has no order but that of `along`."""
    columns = dict.fromkeys(str(name).lstrip("-") for name in (*rows.query.order_by, "pk"))
    rows = rows.order_by(*(f"-{name}" if newest_first else name for name in columns))
    if not cursor:
        return rows
    last = parse_cursor(cursor)
    return rows.filter(pk__lt=last) if newest_first else rows.filter(pk__gt=last)


def parse_cursor(cursor: str) -> int:
    try:
        return parse_id("cursor", cursor)
    except NotFound:
        raise InvalidInput(
            f"{quote(cursor)} is not a cursor. Use the last page's `next`."
        ) from None


def page(
    rows: QuerySet[M], cursor: str | None, limit: int, *, newest_first: bool = True
) -> tuple[list[M], str | None]:
    """One page, and the cursor of the next if there is one."""
    found = list(beyond(rows, cursor, newest_first=newest_first)[: limit + 1])
    return found[:limit], str(found[limit - 1].pk) if len(found) > limit else None
