"""Submit, follow and steer jobs."""

from collections.abc import Callable
from functools import partial

import msgspec
from django.db.models import QuerySet
from django.http import HttpResponse
from ninja import P, QueryEx, Router
from typing_extensions import TypedDict

from shunter.errors import Conflict, InvalidInput
from shunter.protocol.options import parse_options
from shunter.protocol.states import FINAL
from shunter.protocol.traces import carrier_in
from shunter_jobs.models import Job, LogPiece
from shunter_jobs.queries import access, filters, paging, polling, records
from shunter_jobs.queries.records import JobRecord, ResultRecord, WhyRecord
from shunter_jobs.services import control
from shunter_jobs.services.submission import submit
from shunter_jobs.web import long_requests
from shunter_jobs.web.api.bodies import JobChange, JobIds, NewJob, Selection, SelectionChange
from shunter_jobs.web.api.exchange import (
    Count,
    Created,
    Cursor,
    Limit,
    Request,
    StartOver,
    Timeout,
    documented,
    read,
    reply,
)

router = Router(tags=["jobs"])

Several = QueryEx[str, P(description="One or more, between commas.")]
Action = Callable[[QuerySet[Job], access.User], int]

_LOG_PIECES = 200


class JobPage(TypedDict):
    """`partial` says that a search stopped short of older jobs. `next` goes on with those."""

    items: list[JobRecord]
    next: str | None
    partial: bool


class Outcomes(TypedDict):
    items: list[ResultRecord]
    unknown: list[int]


class LogText(TypedDict):
    attempt: int
    text: str


class LogPage(TypedDict):
    """`finished` says that the job has ended and that this is the last of its log."""

    items: list[LogText]
    next: str
    finished: bool


@router.post("/jobs", **documented(Created, NewJob, status=201))
def submit_job(request: Request) -> HttpResponse:
    """Store one job. The same `idempotency_key` option gives the same job again."""
    submission = read(request, NewJob).submission(request.auth)
    submission.trace = carrier_in(request.headers)
    return reply({"id": submit(submission, request.auth)}, 201)


@router.get("/jobs", **documented(JobPage))
def list_jobs(
    request: Request,
    ids: Several = "",
    state: Several = "",
    type: str = "",
    batch: str = "",
    parent: QueryEx[str, P(description="The job that submitted them.")] = "",
    tree: QueryEx[str, P(description="This job and all its descendants.")] = "",
    group: str = "",
    since: QueryEx[str, P(description="Submitted since a time, or within a duration.")] = "",
    search: QueryEx[str, P(description="An id, or text in the type, arguments or error.")] = "",
    cursor: Cursor = "",
    limit: Limit = 100,
) -> HttpResponse:
    """Newest first."""
    if unknown := request.GET.keys() - {*filters.JobFilter.__struct_fields__, "cursor", "limit"}:
        raise InvalidInput(f"There is no filter {min(unknown)[:60]!r}.")
    chosen = filters.parse_filter(request.GET)
    window = chosen.window(request.auth, cursor)
    jobs = window.narrow(chosen.jobs(request.auth))
    items, following = records.job_page(jobs, cursor, limit, request.auth)
    following, partial = window.onward(following)
    return reply(JobPage(items=items, next=following, partial=partial))


@router.post("/jobs/results", **documented(Outcomes, JobIds))
def find_results(request: Request) -> HttpResponse:
    """Those of these jobs that have ended, the earliest first. Ask again for the others."""
    ended, unknown = records.outcomes(read(request, JobIds).ids, request.auth)
    return reply(Outcomes(items=ended, unknown=unknown))


@router.post("/jobs/change", **documented(Count, SelectionChange))
def change_jobs(request: Request) -> HttpResponse:
    """Give the waiting jobs among those selected another priority, deadline or urgency."""
    body = read(request, SelectionChange)
    return _on_selection(request, body, _change_to(body))


@router.post("/jobs/cancel", **documented(Count, Selection))
def cancel_jobs(request: Request) -> HttpResponse:
    """Cancel the unfinished jobs among those selected."""
    return _on_selection(request, read(request, Selection), control.cancel)


@router.post("/jobs/retry", **documented(Count, Selection))
def retry_jobs(request: Request, start_over: StartOver = False) -> HttpResponse:
    """Queue again the failed and cancelled jobs among those selected."""
    return _on_selection(
        request, read(request, Selection), partial(control.retry, start_over=start_over)
    )


@router.post("/jobs/try-anyway", **documented(Count, Selection))
def try_jobs_anyway(request: Request) -> HttpResponse:
    """Run the rejected jobs among those selected, alone on the largest worker. For staff."""
    return _on_selection(request, read(request, Selection), control.try_anyway)


@router.get("/jobs/{job_id}", **documented(JobRecord))
def get_job(request: Request, job_id: str) -> HttpResponse:
    return reply(records.job(job_id, request.auth))


@router.patch("/jobs/{job_id}", **documented(JobRecord, JobChange))
def change_job(request: Request, job_id: str) -> HttpResponse:
    """Give a waiting job another priority, deadline or urgency."""
    change = _change_to(read(request, JobChange))
    return _on_one(request, job_id, change, "Only a waiting job can be changed.")


@router.post("/jobs/{job_id}/cancel", **documented(Count))
def cancel_job(request: Request, job_id: str) -> HttpResponse:
    """The count is 0 if the job had already ended. A running job takes a moment to stop."""
    return reply({"count": control.cancel(records.one_job(job_id, request.auth), request.auth)})


@router.post("/jobs/{job_id}/retry", **documented(JobRecord))
def retry_job(request: Request, job_id: str, start_over: StartOver = False) -> HttpResponse:
    rule = "Only a failed or cancelled job can be retried."
    return _on_one(request, job_id, partial(control.retry, start_over=start_over), rule)


@router.get("/jobs/{job_id}/wait", **documented(JobRecord))
def wait_for_job(request: Request, job_id: str, timeout: Timeout = 25) -> HttpResponse:
    """The job, once it has ended or the time is up. Ask again while it is unfinished."""
    if (record := records.job(job_id, request.auth))["state"] in FINAL:
        return reply(record)
    headers = long_requests.job_end.wait(record["id"], timeout)
    return reply(records.job(job_id, request.auth), headers=headers)


@router.get("/jobs/{job_id}/why", **documented(WhyRecord))
def explain_job(request: Request, job_id: str) -> HttpResponse:
    """Why the job is in its state, when it should start and finish, and what it weighs."""
    record = records.job(job_id, request.auth)
    return reply(
        {name: value for name, value in record.items() if name in WhyRecord.__annotations__}
    )


@router.get("/jobs/{job_id}/logs", **documented(LogPage))
def read_log(
    request: Request, job_id: str, cursor: Cursor = "", timeout: Timeout = 0
) -> HttpResponse:
    """What the job printed and logged. With a timeout, wait for more."""
    jobs = records.one_job(job_id, request.auth)
    # One dispatcher writes the pieces, so their ids commit in order.
    log = paging.beyond(LogPiece.objects.filter(job=int(job_id)), cursor, newest_first=False)
    place = int(job_id), int(cursor or 0)
    headers = long_requests.log_output.wait(place, timeout) if timeout else {}
    ended = polling.have_ended(jobs)
    pieces, following = paging.page(log, None, _LOG_PIECES, newest_first=False)
    in_order = sorted(pieces, key=lambda piece: (piece.attempt, piece.position))
    page = LogPage(
        items=[LogText(attempt=piece.attempt, text=piece.text) for piece in in_order],
        next=str(pieces[-1].pk) if pieces else cursor,
        finished=ended and following is None,
    )
    return reply(page, headers=headers)


def _on_one(request: Request, job_id: str, act: Action, rule: str) -> HttpResponse:
    done = act(records.one_job(job_id, request.auth), request.auth)
    record = records.job(job_id, request.auth)
    if not done:
        raise Conflict(f"Job {record['id']} is {record['state']}. {rule}")
    return reply(record)


def _change_to(body: JobChange | SelectionChange) -> Action:
    options = parse_options({name: getattr(body, name) for name in JobChange.__struct_fields__})
    return lambda jobs, user: control.change(jobs, options, user)


def _on_selection(request: Request, body: Selection, act: Action) -> HttpResponse:
    fields = msgspec.to_builtins(body)
    given = {name: fields[name] for name in Selection.__struct_fields__ if name in fields}
    everything = given.pop("all")
    chosen = filters.parse_filter(given)
    for name in given:
        # An unset shell variable must not widen what is cancelled.
        if getattr(chosen, name) in (None, ()):
            raise InvalidInput(f"Filter {name!r} is empty. Give it a value, or leave it out.")
    if not given and not everything:
        raise InvalidInput("Select jobs by id or by a filter, or ask for `all`.")
    if act is control.cancel and (root := chosen.whole_tree):
        return reply({"count": control.cancel_tree(root, request.auth)})
    return reply({"count": act(chosen.jobs(request.auth), request.auth)})
