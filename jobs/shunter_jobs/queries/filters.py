"""Choosing jobs, alike for the API, the command line and the pages."""

import json
import re
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from functools import reduce
from operator import and_
from typing import Any

from django.db.models import Count, F, Max, Min, Q, QuerySet, TextField
from django.db.models.functions import Cast, Now
from django.db.models.lookups import GreaterThanOrEqual
from msgspec import Struct

from shunter import limits
from shunter.client.backend import parse_id
from shunter.errors import InvalidInput
from shunter.parsing.values import parse_when
from shunter.parsing.wording import nearest, quote
from shunter.protocol.options import check_name
from shunter.protocol.spec import When
from shunter.protocol.states import State
from shunter_jobs.models import Job
from shunter_jobs.queries import access
from shunter_jobs.queries.paging import along, among, beyond
from shunter_jobs.store import trees

# Where no one index serves a filter, a page looks along the best, as far as either of these goes.
WINDOW_IDS = 50_000
WINDOW_ENTRIES = 2_000

# `name=value`, perhaps as the first of a nested record or of a list.
_ARGUMENT = re.compile(r"(?:[^=]+=\[*\{)*([^=]+)=\[*(.*)")


class Window(Struct, frozen=True):
    """The stretch of history that one page looks at."""

    order: tuple[Any, ...] = ()  # that of the index to read
    floor: int = 0  # its lowest id
    has_older: bool = False  # jobs below it could match

    def narrow(self, jobs: QuerySet[Any]) -> QuerySet[Any]:
        return (jobs.filter(id__gte=self.floor) if self.floor else jobs).order_by(*self.order)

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
    tree: int | None = None  # that job and its descendants
    group: str | None = None
    since: When | None = None  # submitted since then, or in that many seconds past
    search: str | None = None  # an id, or words in the type, arguments or error

    def jobs(self, user: access.User) -> QuerySet[Job]:
        """Those that match, of the jobs that the user may see."""
        rest = {
            "id__in": self.ids,
            "state__in": () if self._indexed_state else self.state,
            "group": self.group,
        }
        given = {name: value for name, value in rest.items() if value}
        jobs = reduce(and_, self._indexes(user)).filter(self._recent(user), **given)
        if self.tree is not None:
            jobs = jobs.filter(among(trees.members([self.tree])))
        return _search(jobs, self.search) if self.search else jobs

    @property
    def whole_tree(self) -> int | None:
        """Its first job, if a tree is all that is asked for."""
        return self.tree if self == JobFilter(tree=self.tree) else None

    @property
    def is_search(self) -> bool:
        """Whether it asks for something that is in no index."""
        return bool(self.search or self.group or self.since is not None)

    def window(self, user: access.User, cursor: str | None) -> Window:
        """All of history if one index serves the filter."""
        if self.ids or self.tree is not None:
            return Window()
        indexes = self._indexes(user)
        if self.batch is not None or self.parent is not None:
            indexes = indexes[-1:]
        if len(indexes) == 1 and not self.is_search:
            return Window(tuple(indexes[0].query.order_by))
        floors = [_floor(beyond(index, cursor)) for index in indexes]
        floor = min(floors)
        best = indexes[floors.index(floor)]
        older = Job.objects.filter(self._recent(user), id__in=beyond(best, str(floor or ""))[:1])
        return Window(tuple(best.query.order_by), floor, floor > 0 and older.exists())

    @property
    def _indexed_state(self) -> str | None:
        is_indexed = len(self.state) == 1 and self.state[0] != State.SUCCEEDED
        return self.state[0].value if is_indexed else None

    def _indexes(self, user: access.User) -> list[QuerySet[Job]]:
        """For each index that applies, the jobs that it gives. The narrowest is usually last."""
        visible, state = access.jobs_of(user), self._indexed_state
        found = [] if self.type is None else [along(Job.objects.all(), "type", self.type)]
        if not access.is_operator(user):
            found.append(visible.filter(state=state) if state else visible)
        elif state:
            found.append(along(visible, "state", state))
        for column, id in (("parent_id", self.parent), ("batch_id", self.batch)):
            if id is not None:
                found.append(along(Job.objects.all(), column, id))
        return found or [visible]

    def _recent(self, user: access.User) -> Q:
        if self.since is None:
            return Q()
        if isinstance(self.since, datetime):
            start: Any = access.localize(self.since, user)
        else:
            start = Now() - timedelta(seconds=self.since)
        # Given the bare column, Postgres takes it to be unrelated to the id, and sorts the window.
        return Q(GreaterThanOrEqual(F("created_at") + timedelta(), start))


def newest_id() -> int:
    """A confirmation carries it, to spare the jobs that are submitted while it is being read."""
    return int(Job.objects.aggregate(id=Max("id", default=0))["id"])


def confirmed_id(form: Mapping[str, Any]) -> int:
    """The `newest_id` that a confirmation has sent back."""
    if "newest" not in form:
        raise InvalidInput("This form is incomplete. Choose the jobs again.")
    return parse_id("job", form["newest"])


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


def _floor(newest_first: QuerySet[Job]) -> int:
    entries = newest_first[:WINDOW_ENTRIES].aggregate(n=Count("id"), low=Min("id"), top=Max("id"))
    if entries["n"] < WINDOW_ENTRIES:
        return 0
    return int(max(min(entries["low"], entries["top"] - WINDOW_IDS + 1), 0))


def _search(jobs: QuerySet[Job], text: str) -> QuerySet[Job]:
    # The list prints commas and brackets that are not stored.
    match = reduce(and_, (_has_word(word.strip(",[]{}") or word) for word in text.split()))
    if (digits := text.removeprefix("#")).isdecimal() and len(digits) < 19:
        match |= Q(id=int(digits))
    return jobs.alias(args_text=Cast("args", TextField())).filter(match)


def _has_word(word: str) -> Q:
    match = Q(type__icontains=word) | Q(error__icontains=word)
    for spelling in {word, *_in_json(word)}:
        match |= Q(args_text__icontains=spelling)
    if argument := _ARGUMENT.fullmatch(word):
        name, value = ("|".join(map(re.escape, _in_json(part))) for part in argument.groups())
        text = rf'("|\{{[^{{}}]*"name":\s*")({value})'  # or a file's name
        match |= Q(args_text__iregex=rf'"({name})"\s*:[\s[]*({text}|({value})[]\s,}}])')
    return match


def _in_json(text: str) -> set[str]:
    """Arguments are stored as they were sent, with or without escapes for what is not ASCII."""
    return {json.dumps(text, ensure_ascii=each)[1:-1] for each in (False, True)}


def _several(value: object) -> list[str]:
    items: Iterable[object] = value if isinstance(value, list | tuple) else [value]
    words = [
        word for item in items if item is not None for word in str(item).replace(",", " ").split()
    ]
    if len(words) > limits.IDS_AT_ONCE:
        raise InvalidInput(f"it takes at most {limits.IDS_AT_ONCE:,} values.")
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
    "tree": lambda value: parse_id("job", value),
    "group": check_name,
    "since": parse_when,
    "search": lambda value: check_name(" ".join(str(value).split())),
}
