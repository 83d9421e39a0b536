"""A job with all its descendants."""

from django.http import HttpResponse
from ninja import P, QueryEx, Router

from shunter.client.backend import parse_id
from shunter.client.http import TREE_RESULTS_AT_ONCE
from shunter_jobs.queries import records
from shunter_jobs.queries.records import ResultRecord, TreeRecord
from shunter_jobs.services.backend import DjangoBackend
from shunter_jobs.web import long_requests
from shunter_jobs.web.api.exchange import (
    Count,
    Cursor,
    Page,
    Request,
    StartOver,
    Timeout,
    documented,
    reply,
)

router = Router(tags=["trees"])


@router.get("/jobs/{job_id}/tree", **documented(TreeRecord))
def get_tree(request: Request, job_id: str) -> HttpResponse:
    """The job, those that it submitted, those that they submitted, and so on."""
    return reply(records.tree(job_id, request.auth))


@router.get("/jobs/{job_id}/tree/wait", **documented(TreeRecord))
def wait_for_tree(request: Request, job_id: str, timeout: Timeout = 25) -> HttpResponse:
    """The tree, once all its jobs have ended or the time is up."""
    records.one_job(job_id, request.auth)
    headers = long_requests.tree_end.wait(parse_id("job", job_id), timeout)
    return reply(records.tree(job_id, request.auth), headers=headers)


@router.get("/jobs/{job_id}/tree/results", **documented(Page[ResultRecord]))
def list_tree_results(
    request: Request,
    job_id: str,
    cursor: Cursor = "",
    limit: QueryEx[int, P(ge=1, le=TREE_RESULTS_AT_ONCE)] = 1_000,
) -> HttpResponse:
    """Every job's outcome so far, in the order of submission. Each page walks the whole tree."""
    items, following = records.tree_result_page(job_id, request.auth, cursor, limit)
    return reply(Page(items=items, next=following))


@router.post("/jobs/{job_id}/tree/cancel", **documented(Count))
def cancel_tree(request: Request, job_id: str) -> HttpResponse:
    """Cancel its unfinished jobs, and any that they submit before they stop."""
    return reply({"count": DjangoBackend(request.auth).cancel_tree(parse_id("job", job_id))})


@router.post("/jobs/{job_id}/tree/retry", **documented(Count))
def retry_tree(request: Request, job_id: str, start_over: StartOver = False) -> HttpResponse:
    """Queue its failed jobs again."""
    backend, id = DjangoBackend(request.auth), parse_id("job", job_id)
    return reply({"count": backend.retry_tree(id, start_over=start_over)})
