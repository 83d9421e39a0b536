"""The list of batches, and one batch's page."""

from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_safe

from shunter_jobs.models import Batch
from shunter_jobs.queries import access, filters, paging, records, retention
from shunter_jobs.queries.batch_forecast import expected_finish
from shunter_jobs.services import notifications
from shunter_jobs.services.files import uses
from shunter_jobs.store import trees
from shunter_jobs.web.pages import listing
from shunter_jobs.web.pages.decorators import page, render_live
from shunter_jobs.web.pages.progress import DescendantProgress, Progress, refresh_period

PAGE = 20
MOST_COUNTED = 200_000  # jobs, for one page of the list


@page
@require_safe
def batch_list(request: HttpRequest) -> HttpResponse:
    own = access.batches_of(request.user).select_related("owner")
    batches, following = paging.page(own, request.GET.get("cursor"), PAGE)
    counted = {
        each["id"]: Progress(each["counts"]) for each in records.batch_records(_countable(batches))
    }
    walked = trees.of_batches(counted, listing.MOST_DESCENDANTS)
    below = {id: DescendantProgress(each) for id, each in walked.items()}
    rows = [(each, counted.get(each.pk), below.get(each.pk)) for each in batches]
    context = {"rows": rows, "following": following}
    return render_live(request, "batches/list", context)


@page
@require_safe
def batch(request: HttpRequest, id: int) -> HttpResponse:
    batch = records.one_batch(id, request.user)
    progress = Progress(records.batch_records([batch])[0]["counts"])
    descendants = trees.of_batches([batch.pk]).get(batch.pk)
    is_over = not progress.left and (descendants is None or descendants.finished)
    if is_over:
        notifications.seen(request.user, batch_id=batch.pk)
    chosen = filters.parse_filter({"batch": id, "state": request.GET.getlist("state")})
    rows, following = listing.page(
        chosen.jobs(request.user), request.GET.get("cursor"), newest_first=False
    )
    context = {
        "batch": batch,
        "has_result_files": uses.has_result_files(batch),
        "progress": progress,
        "expected": expected_finish(batch, progress.counts),
        "every": None if is_over else refresh_period(batch.total, descendants),
        "descendants": descendants and DescendantProgress(descendants),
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
