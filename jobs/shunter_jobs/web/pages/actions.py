"""Cancelling, retrying and changing the jobs that a filter chooses. A GET says how many."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from django.contrib import messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from msgspec import structs

from shunter import limits
from shunter.parsing.wording import counted
from shunter_jobs.models import Job
from shunter_jobs.queries import access, filters, paging
from shunter_jobs.services import control
from shunter_jobs.web.pages import listing
from shunter_jobs.web.pages.decorators import page
from shunter_jobs.web.pages.option_form import ChangeForm

SAMPLE = 5


@dataclass(frozen=True)
class Action:
    name: str
    verb: str
    done: str
    explanation: str
    most_counted: int = limits.BATCH_JOBS


CANCEL = Action(
    "cancel",
    "Cancel",
    "Cancelled",
    "Waiting jobs will not run, and running ones are stopped. Finished jobs are left alone.",
)
RETRY = Action(
    "retry",
    "Retry",
    "Retried",
    "Failed and cancelled jobs run again, with the same arguments, if you may still submit "
    "their type. Others are left alone.",
    listing.MOST_COUNTED,  # Unlike waiting jobs, failed ones pile up for ever.
)
CHANGE = Action("change", "Change", "Changed", "Only jobs that are still waiting can be changed.")


@page
def cancel(request: HttpRequest) -> HttpResponse:
    if request.method == "POST":
        if root := _chosen(request).whole_tree:  # also what it has submitted meanwhile
            return _perform(request, CANCEL, lambda _: control.cancel_tree(root, request.user))
        return _perform(request, CANCEL, lambda jobs: control.cancel(jobs, request.user))
    return _confirm(request, CANCEL)


@page
def retry(request: HttpRequest) -> HttpResponse:
    if request.method == "POST":
        act = partial(control.retry, user=request.user, start_over="start_over" in request.POST)
        return _perform(request, RETRY, act)
    return _confirm(request, RETRY)


@page
def change(request: HttpRequest) -> HttpResponse:
    form = ChangeForm(request.user, request.POST if request.method == "POST" else None)
    if not form.is_valid():
        return _confirm(request, CHANGE, form)
    return _perform(request, CHANGE, lambda jobs: control.change(jobs, form.options, request.user))


def _confirm(request: HttpRequest, action: Action, form: ChangeForm | None = None) -> HttpResponse:
    chosen, newest = _chosen(request), filters.newest_id()
    count, sample = 0, list[int]()
    # An index gives the jobs of one state, but not those of several, without reading others.
    for state in control.APPLIES_TO[action.name]:
        if state in (chosen.state or [state]):
            jobs = structs.replace(chosen, state=(state,)).jobs(request.user).filter(id__lte=newest)
            jobs = access.retryable(request.user, jobs) if action is RETRY else jobs
            count += listing.Tally.of(jobs, action.most_counted + 1).count
            sample += paging.beyond(jobs, None).values_list("id", flat=True)[:SAMPLE]
    tally = listing.Tally(min(count, action.most_counted), count > action.most_counted)
    rows, _ = listing.page(Job.objects.filter(id__in=sample), None, limit=SAMPLE)
    context = {
        "action": action,
        "tally": tally,
        "rows": rows,
        "others": tally.count - len(rows),
        "newest": newest,
        "form": form,
        "may_start_over": action is RETRY
        and Job.objects.filter(id__in=sample, saved_seconds__isnull=False).exists(),
        "back": _back(request),
    }
    return render(request, "shunter/jobs/confirm.html", context)


def _perform(
    request: HttpRequest, action: Action, act: Callable[[QuerySet[Job]], int]
) -> HttpResponse:
    newest = filters.confirmed_id(request.POST)
    count = act(_chosen(request).jobs(request.user).filter(id__lte=newest))
    if count:
        messages.success(request, f"{action.done} {counted(count, 'job')}.")
    else:
        messages.warning(request, f"Nothing was {action.done.lower()}. {action.explanation}")
    return redirect(_back(request))


def _chosen(request: HttpRequest) -> filters.JobFilter:
    """With no row ticked, a list that was itself of given `ids` names them as `among`."""
    query = request.GET.copy()
    query.setlistdefault("ids", query.getlist("among"))
    return filters.parse_filter(query)


def _back(request: HttpRequest) -> str:
    url = request.GET.get("next", "")
    is_ours = (
        url.startswith("/") and url.isprintable() and url_has_allowed_host_and_scheme(url, None)
    )
    return url if is_ours else reverse("shunter:jobs")
