"""The list of batches, and one batch's page."""

from datetime import datetime

from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_safe

from shunter.protocol.states import FINAL, UNFINISHED, State
from shunter_jobs.models import Batch
from shunter_jobs.queries import access, filters, paging, records, retention
from shunter_jobs.services import notifications
from shunter_jobs.web.pages import listing
from shunter_jobs.web.pages.decorators import page, render_live

PAGE = 20
MOST_COUNTED = 200_000  # jobs, for one page of the list
JOBS_A_SECOND = 50_000  # A large batch takes long to count, so its page is refreshed less often.
LAST_JOBS = 20

_BAR_ORDER = (State.SUCCEEDED, State.FAILED, State.CANCELLED, State.RUNNING)


class Progress:
    def __init__(self, record: records.BatchRecord) -> None:
        self.counts = record["counts"]
        self.finished = record["finished"]
        total = max(sum(self.counts.values()), 1)
        self.left = sum(self.counts[state] for state in UNFINISHED)
        self.ended = sum(self.counts[state] for state in FINAL)
        self.percent = 100 * self.ended // total
        self.bar = [
            (state.value, f"{100 * self.counts[state] / total:.2f}")
            for state in _BAR_ORDER
            if self.counts[state]
        ]


@page
@require_safe
def batch_list(request: HttpRequest) -> HttpResponse:
    own = access.batches_of(request.user).select_related("owner")
    batches, following = paging.page(own, request.GET.get("cursor"), PAGE)
    counted = {each["id"]: Progress(each) for each in records.batch_records(_countable(batches))}
    context = {"rows": [(each, counted.get(each.pk)) for each in batches], "following": following}
    return render_live(request, "batches/list", context)


@page
@require_safe
def batch(request: HttpRequest, id: int) -> HttpResponse:
    batch = records.one_batch(id, request.user)
    progress = Progress(records.batch_records([batch])[0])
    if progress.finished:
        notifications.seen(request.user, batch_id=batch.pk)
    chosen = filters.parse_filter({"batch": id, "state": request.GET.getlist("state")})
    rows, following = listing.page(
        chosen.jobs(request.user), request.GET.get("cursor"), newest_first=False
    )
    context = {
        "batch": batch,
        "progress": progress,
        "expected": _expected_finish(batch) if progress.left else None,
        "every": 2 + batch.total // JOBS_A_SECOND,
        "rows": rows,
        "following": following,
        "chosen": chosen,
        "tabs": [(state, f"{count:,}") for state, count in progress.counts.items() if count],
        "goes_at": retention.goes_at(batch),
    }
    return render_live(request, "batches/batch", context)


def _countable(batches: list[Batch]) -> list[Batch]:
    """As many as the budget allows, those under way first."""
    chosen, budget = [], MOST_COUNTED
    for each in sorted(batches, key=lambda each: (each.finished_at is not None, each.total)):
        if each.total <= budget:
            chosen.append(each)
            budget -= each.total
    return chosen


def _expected_finish(batch: Batch) -> datetime | None:
    """Equal jobs run in order, so the last ones stand for the batch."""
    unfinished = records.members(batch).filter(state__in=UNFINISHED)
    rows, _ = listing.page(unfinished, None, limit=LAST_JOBS)
    finishes = [row.answer.finish for row in rows if row.answer.finish]
    return max(finishes) if rows and len(finishes) == len(rows) else None
