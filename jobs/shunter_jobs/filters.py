"""Choosing jobs and paging through them, alike for the API, the command line and the pages."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any, TypeVar

from django.db.models import Count, Max, Min, Model, Q, QuerySet, TextField
from django.db.models.functions import Cast, Now
from msgspec import Struct, json, structs

from shunter.backend import parse_id
from shunter.errors import InvalidInput, NotFound
from shunter.options import check_name, parse_when
from shunter.spec import When
from shunter.states import State
from shunter.wording import nearest, quote
from shunter_jobs import access
from shunter_jobs.models import Job

M = TypeVar("M", bound=Model)

MOST_IDS = 10_000
MOST_SEARCHED = 50_000  # jobs for one page, since no index serves a search


class Window(Struct, frozen=True):
    """The stretch of history that one page looks at."""

    floor: int = 0  # its lowest id
    has_older: bool = False  # jobs below it could match

    def narrow(self, jobs: QuerySet[Job]) -> QuerySet[Job]:
        return jobs.filter(id__gte=self.floor) if self.floor else jobs

    def onward(self, following: str | None) -> tuple[str | None, bool]:
        """The cursor that follows a page, and whether the window cut that page short."""
        partial = self.has_older and following is None
        return str(self.floor) if partial else following, partial


class JobFilter(Struct, frozen=True, kw_only=True):
    """A job must match every field that is given."""

    ids: tuple[int, ...] = ()
    state: tuple[State, ...] = ()
    type: str | None = None
    batch: int | None = None
    parent: int | None = None  # the job that submitted them
    group: str | None = None
    since: When | None = None  # submitted since then, or in that many seconds past
    search: str | None = None  # an id, or text in the type, arguments or error

    def jobs(self, user: access.User) -> QuerySet[Job]:
        """Those that match, of the jobs that the user may see."""
        conditions: dict[str, object] = {
            "id__in": self.ids or None,
            "state__in": self.state or None,
            "type": self.type,
            "batch": self.batch,
            "parent": self.parent,
            "group": self.group,
        }
        if isinstance(self.since, datetime):
            conditions["created_at__gte"] = access.localize(self.since, user)
        elif self.since is not None:
            conditions["created_at__gte"] = Now() - timedelta(seconds=self.since)
        given = {name: value for name, value in conditions.items() if value is not None}
        jobs = access.jobs_of(user).filter(**given)
        return _search(jobs, self.search) if self.search else jobs

    @property
    def is_indexed(self) -> bool:
        return not (self.search or self.group or self.since is not None)

    def window(self, user: access.User, cursor: str | None) -> Window:
        """What no index serves is looked for in a stretch of the jobs that match the rest."""
        if self.is_indexed:
            return Window()
        dated = structs.replace(self, search=None, group=None)
        indexed = beyond(structs.replace(dated, since=None).jobs(user), cursor)
        window = indexed[:MOST_SEARCHED].aggregate(floor=Min("id", default=0), size=Count("id"))
        floor: int = window["floor"]
        is_full = window["size"] == MOST_SEARCHED
        return Window(floor, is_full and dated.jobs(user).filter(id=floor).exists())


def newest_id(user: access.User) -> int:
    """A confirmation carries it, to spare the jobs that are submitted while it is being read."""
    return int(access.jobs_of(user).aggregate(id=Max("id", default=0))["id"])


def parse_filter(raw: Mapping[str, Any]) -> JobFilter:
    """From a query string or JSON. Blank values and other names are passed over.

    `ids` and `state` take several values: repeated, in a list, or between commas.
    """
    parsed: dict[str, Any] = {}
    for name, parse in _PARSERS.items():
        many = name in ("ids", "state")
        value = raw.getlist(name) if many and hasattr(raw, "getlist") else raw.get(name)
        try:
            if many:
                parsed[name] = tuple(map(parse, _several(value)))
            elif value is not None and str(value).strip():
                parsed[name] = parse(value)
        except InvalidInput as error:
            raise InvalidInput(f"Filter {name!r}: {error}") from None
    return JobFilter(**parsed)


def beyond(rows: QuerySet[M], cursor: str | None, *, newest_first: bool = True) -> QuerySet[M]:
    """In order of id, from just past a cursor."""
    rows = rows.order_by("-pk" if newest_first else "pk")
    if not cursor:
        return rows
    try:
        last = parse_id("cursor", cursor)
    except NotFound:
        raise InvalidInput(
            f"{quote(cursor)} is not a cursor. Use the last page's `next`."
        ) from None
    return rows.filter(pk__lt=last) if newest_first else rows.filter(pk__gt=last)


def page(
    rows: QuerySet[M], cursor: str | None, limit: int, *, newest_first: bool = True
) -> tuple[list[M], str | None]:
    """One page, and the cursor of the next if there is one."""
    found = list(beyond(rows, cursor, newest_first=newest_first)[: limit + 1])
    return found[:limit], str(found[limit - 1].pk) if len(found) > limit else None


def _search(jobs: QuerySet[Job], text: str) -> QuerySet[Job]:
    match = Q(type__icontains=text) | Q(args_text__icontains=text) | Q(error__icontains=text)
    if (as_stored := json.encode(text).decode()[1:-1]) != text:
        match |= Q(args_text__icontains=as_stored)
    if (digits := text.removeprefix("#")).isdecimal() and len(digits) < 19:
        match |= Q(id=int(digits))
    return jobs.alias(args_text=Cast("args", TextField())).filter(match)


def _several(value: object) -> list[str]:
    items: Iterable[object] = value if isinstance(value, list | tuple) else [value]
    words = [
        word for item in items if item is not None for word in str(item).replace(",", " ").split()
    ]
    if len(words) > MOST_IDS:
        raise InvalidInput(f"it takes at most {MOST_IDS:,} values.")
    return words


def _state(text: str) -> State:
    try:
        return State(text.lower())
    except ValueError:
        hint = nearest(text, map(str, State)) or f" The states are {', '.join(State)}."
        raise InvalidInput(f"{quote(text)} is not a state.{hint}") from None


_PARSERS: dict[str, Any] = {
    "ids": lambda value: parse_id("job", value),
    "state": _state,
    "type": check_name,
    "batch": lambda value: parse_id("batch", value),
    "parent": lambda value: parse_id("job", value),
    "group": check_name,
    "since": parse_when,
    "search": lambda value: check_name(" ".join(str(value).split())),
}
