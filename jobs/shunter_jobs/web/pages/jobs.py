"""The list of jobs, and one job's page, log and result."""

import re
from typing import Any

import msgspec
from django.db.models import Exists, OuterRef
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.http import content_disposition_header, urlencode
from django.views.decorators.http import require_safe

from shunter.errors import NotFound
from shunter.protocol.states import WAITING, State
from shunter_jobs.models import Job, OwnedType
from shunter_jobs.queries import access, filters, records, retention
from shunter_jobs.queries.why import answers
from shunter_jobs.services import notifications
from shunter_jobs.store import lookups, trees
from shunter_jobs.web.pages import graph, listing, steps, story
from shunter_jobs.web.pages.decorators import page, render_live
from shunter_jobs.web.pages.progress import DescendantProgress, refresh_period

PERIODS = {
    "": "Any time",
    "1h": "Last hour",
    "1d": "Last day",
    "7d": "Last week",
    "30d": "Last month",
}
ATTEMPTS_SHOWN = 20
CHILDREN_SHOWN = 10
LOG_PIECES_SHOWN = 500
LOG_SHOWN = 50_000  # characters

_KEPT = [name for name in filters.JobFilter.__struct_fields__ if name != "ids"]
_TERMINAL_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


@page
@require_safe
def job_list(request: HttpRequest) -> HttpResponse:
    chosen = filters.parse_filter(request.GET)
    if match := re.fullmatch(r"#([0-9]{1,18})", chosen.search or ""):
        return redirect("shunter:job", int(match[1]))
    found = listing.listing(chosen, request.user, request.GET.get("cursor"))
    since = request.GET.get("since", "")
    context = {
        "rows": found.rows,
        "following": found.following,
        "partial": found.partial,
        "tabs": [(state.value, found.counts.get(state)) for state in State],
        "chosen": chosen,
        "filtered": chosen != filters.JobFilter(),
        "kept": [(name, value) for name in _KEPT for value in request.GET.getlist(name)],
        "types": lambda: _type_names(request.user, found.rows),  # A refresh does not show them.
        "periods": {since: f"Since {since}", **PERIODS} if since not in PERIODS else PERIODS,
    }
    return render_live(request, "jobs/list", context)


@page
@require_safe
def job(request: HttpRequest, id: int) -> HttpResponse:
    job = records.load_job(id, request.user)
    relatives = lookups.relatives(job)
    descendants = trees.of_jobs([job.pk]).get(job.pk) if relatives.has_children else None
    is_over = job.is_final and (descendants is None or descendants.finished)
    if is_over:
        notifications.seen(request.user, job_id=job.pk)
    answer = answers([job])[job.pk]
    ended = job.attempts.filter(number__lte=job.attempts_ended).select_related("worker")
    has_log = Exists(job.log.filter(attempt=OuterRef("number")))
    attempts = list(ended.annotate(has_log=has_log).order_by("-number")[:ATTEMPTS_SHOWN])
    children, more_children = _children(job, request) if descendants else ([], None)
    context = {
        "job": job,
        "answer": answer,
        "every": None if is_over else refresh_period(0, descendants),
        "descendants": descendants and DescendantProgress(descendants),
        "is_waiting": job.state in WAITING,
        "this_job": urlencode({"ids": str(job.pk), "next": request.path}),
        "tree": urlencode({"tree": str(job.pk), "next": request.path}),
        "attempts": attempts,
        "timeline": story.timeline(job, attempts[::-1], answer),
        "options": story.options(job),
        "log": _log_tail(job, job.attempts_ended + bool(answer.grant)),
        "graph": graph.around(job, request.user) if relatives.has_dependencies else None,
        "journal": steps.journal(job, request.GET.get("steps")) if relatives.has_steps else None,
        "children": children,
        "more_children": more_children,
        "may_resubmit": access.types_of(request.user).filter(name=job.type).exists(),
        "goes_at": retention.goes_at(job),
    }
    return render_live(request, "jobs/job", context)


@page
@require_safe
def log(request: HttpRequest, id: int, attempt: int) -> HttpResponse:
    pieces = records.load_job(id, request.user).log.filter(attempt=attempt).order_by("position")
    text = "".join(pieces.values_list("text", flat=True))
    return _download(text, "text/plain; charset=utf-8", f"job-{id}-attempt-{attempt}.log")


@page
@require_safe
def result(request: HttpRequest, id: int) -> HttpResponse:
    job = records.load_job(id, request.user)
    if job.state != State.SUCCEEDED:
        raise NotFound(f"{job} has no result: its state is {job.state}.")
    return _download(msgspec.json.encode(job.result), "application/json", f"job-{id}.json")


def _type_names(user: access.User, rows: list[listing.Row]) -> list[str]:
    """Those that the user may submit, or has jobs of."""
    allowed = access.types_of(user).filter(is_alias=False).order_by().values_list("name", flat=True)
    owned = (
        OwnedType.objects.all()
        if access.is_operator(user)
        else OwnedType.objects.filter(owner=user)
    )
    return sorted({*allowed.union(owned.values_list("type")), *(row.job.type for row in rows)})


def _children(job: Job, request: HttpRequest) -> tuple[list[listing.Row], str | None]:
    jobs = filters.JobFilter(parent=job.pk).jobs(None)
    return listing.page(jobs, request.GET.get("cursor"), newest_first=False, limit=CHILDREN_SHOWN)


def _log_tail(job: Job, attempt: int) -> dict[str, Any]:
    newest_first = job.log.filter(attempt=attempt).order_by("-position")
    pieces = list(newest_first.values_list("text", flat=True)[:LOG_PIECES_SHOWN])
    text = _TERMINAL_COLOUR.sub("", "".join(reversed(pieces)))
    cut = len(pieces) == LOG_PIECES_SHOWN or len(text) > LOG_SHOWN
    return {"attempt": attempt, "text": text[-LOG_SHOWN:], "cut": cut}


def _download(content: str | bytes, content_type: str, name: str) -> HttpResponse:
    disposition = content_disposition_header(as_attachment=True, filename=name)
    return HttpResponse(content, content_type, headers={"Content-Disposition": disposition})
