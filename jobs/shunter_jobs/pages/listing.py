"""Lists of jobs whose cost does not grow with the history."""

from dataclasses import dataclass
from typing import Any

from django.db.models import QuerySet, TextField
from django.db.models.functions import Cast, Left
from msgspec import structs
from pydantic_core import from_json

from shunter.states import State
from shunter_jobs import access, filters
from shunter_jobs.answers import Answer, answers
from shunter_jobs.filters import JobFilter
from shunter_jobs.models import Job

PAGE = 50
MOST_COUNTED = 1_000
PREVIEW = 300  # characters of the arguments and of the result


@dataclass(frozen=True)
class Tally:
    count: int
    capped: bool = False

    @classmethod
    def of(cls, rows: QuerySet[Any], most: int) -> "Tally":
        count = rows.values("pk")[: most + 1].count()
        return cls(min(count, most), count > most)

    def __str__(self) -> str:
        return f"{self.count:,}{'+' if self.capped else ''}"


@dataclass(frozen=True)
class Row:
    job: Job
    answer: Answer
    result: str | None  # its start, as JSON


@dataclass(frozen=True)
class Listing:
    rows: list[Row]
    following: str | None  # the cursor of the next page
    counts: dict[str, Tally]
    partial: bool = False  # older jobs were not searched


def listing(chosen: JobFilter, user: access.User, cursor: str | None) -> Listing:
    """A page of jobs, newest first, with a count for each state under the other filters."""
    any_state = structs.replace(chosen, state=())
    if not (chosen.search or chosen.group or chosen.since is not None):
        jobs = any_state.jobs(user).order_by("-id")
        counts = {state.value: Tally.of(jobs.filter(state=state), MOST_COUNTED) for state in State}
        return Listing(*page(chosen.jobs(user), cursor), counts)

    floor, more = chosen.search_floor(user, cursor)
    rows, following = page(chosen.jobs(user).filter(id__gte=floor), cursor)
    partial = more and not following
    return Listing(rows, str(floor) if partial else following, {}, partial)


def page(
    jobs: QuerySet[Job], cursor: str | None, *, newest_first: bool = True, limit: int = PAGE
) -> tuple[list[Row], str | None]:
    """Arguments and results may each be a megabyte, so only their starts are read."""
    light: QuerySet[Any] = jobs.select_related("owner").defer("args", "result")
    found, following = filters.page(
        light.annotate(args_start=_start_of("args"), result_start=_start_of("result")),
        cursor,
        limit,
        newest_first=newest_first,
    )
    for job in found:
        job.args = from_json(job.args_start, allow_partial="trailing-strings")
    explained = answers(found)
    return [Row(job, explained[job.pk], job.result_start) for job in found], following


def _start_of(column: str) -> Left:
    return Left(Cast(column, TextField()), PREVIEW)
