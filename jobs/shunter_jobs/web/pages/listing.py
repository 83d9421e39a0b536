"""Lists of jobs whose cost does not grow with the history."""

from dataclasses import dataclass
from typing import Any

from django.db.models import Count, OuterRef, Q, QuerySet, Subquery
from msgspec import structs

from shunter.protocol.states import State
from shunter_jobs.models import Job
from shunter_jobs.queries import access, filters, paging, previews
from shunter_jobs.queries.filters import JobFilter
from shunter_jobs.queries.why import Answer, answers
from shunter_jobs.store import trees
from shunter_jobs.web.pages.progress import DescendantProgress

PAGE = 50
MOST_COUNTED = 1_000
MOST_DESCENDANTS = 20_000  # that are read for all the rows of a page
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
    result: Any  # its start
    descendants: DescendantProgress | None


@dataclass(frozen=True)
class Listing:
    rows: list[Row]
    following: str | None  # the cursor of the next page
    counts: dict[str, Tally]
    partial: bool = False  # older jobs were not searched


def listing(chosen: JobFilter, user: access.User, cursor: str | None) -> Listing:
    """A page of jobs, newest first, with a count for each state under the other filters."""
    window = chosen.window(user, cursor)
    rows, following = page(window.narrow(chosen.jobs(user)), cursor)
    following, partial = window.onward(following)
    return Listing(rows, following, {} if chosen.is_search else _counts(chosen, user), partial)


def _counts(chosen: JobFilter, user: access.User) -> dict[str, Tally]:
    if chosen.tree is not None:
        whole = structs.replace(chosen, state=()).jobs(user).order_by()
        found = dict(whole.values_list("state").annotate(Count("id")))
        return {state.value: Tally(found.get(state, 0)) for state in State}
    if chosen.type is None:
        return {
            state.value: Tally.of(structs.replace(chosen, state=(state,)).jobs(user), MOST_COUNTED)
            for state in State
        }
    # No index has both type and state, so only the type's newest jobs are counted.
    any_state = structs.replace(chosen, state=())
    window = any_state.window(user, None)
    jobs = paging.beyond(window.narrow(any_state.jobs(user)), None)[: filters.WINDOW_ENTRIES]
    counts = jobs.aggregate(**{state.value: Count("id", filter=Q(state=state)) for state in State})
    cut = window.has_older or sum(counts.values()) == filters.WINDOW_ENTRIES
    return {
        state: Tally(min(count, MOST_COUNTED), cut or count > MOST_COUNTED)
        for state, count in counts.items()
        if count or not cut
    }


def page(
    jobs: QuerySet[Job], cursor: str | None, *, newest_first: bool = True, limit: int = PAGE
) -> tuple[list[Row], str | None]:
    light: QuerySet[Any] = jobs.select_related("owner").defer("args", "result")
    children = paging.along(Job.objects.all(), "parent_id", OuterRef("id"))
    found, following = paging.page(
        light.annotate(
            args_start=previews.start_of("args", PREVIEW),
            result_start=previews.start_of("result", PREVIEW),
            first_child=Subquery(children.values("id")[:1]),
        ),
        cursor,
        limit,
        newest_first=newest_first,
    )
    for job in found:
        job.args = previews.parse_start(job.args_start)
    explained = answers(found)
    walked = trees.of_jobs([job.pk for job in found if job.first_child], MOST_DESCENDANTS)
    below = {id: DescendantProgress(each) for id, each in walked.items()}
    return [
        Row(job, explained[job.pk], previews.parse_start(job.result_start), below.get(job.pk))
        for job in found
    ], following
