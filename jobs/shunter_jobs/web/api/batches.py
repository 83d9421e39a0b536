"""Submit, follow and steer batches."""

from django.http import HttpResponse
from ninja import P, QueryEx, Router
from typing_extensions import TypedDict

from shunter.client.api import BATCH_BODY_BYTES
from shunter.client.backend import parse_id
from shunter.client.http import RESULTS_AT_ONCE
from shunter.protocol.options import check_name
from shunter.protocol.schemas import InvalidArguments
from shunter.protocol.traces import carrier_in
from shunter_jobs.queries import access, paging, records
from shunter_jobs.queries.batch_forecast import expected_finish
from shunter_jobs.queries.records import BatchRecord, ResultRecord
from shunter_jobs.services.backend import DjangoBackend
from shunter_jobs.services.submission import submit_many
from shunter_jobs.web import long_requests
from shunter_jobs.web.api.bodies import NewBatch, point_at_bad_item
from shunter_jobs.web.api.exchange import (
    Count,
    Created,
    Cursor,
    Limit,
    Page,
    Request,
    StartOver,
    Timeout,
    documented,
    read,
    reply,
)

router = Router(tags=["batches"])


class BatchForecast(TypedDict):
    expected_finish: str | None


class StandInRecord(TypedDict):
    row: int
    job: int


@router.post("/batches", **documented(Created, NewBatch, status=201))
def submit_batch(request: Request) -> HttpResponse:
    """Store one job for each item of `args`: all of them, or none."""
    body = read(request, NewBatch, BATCH_BODY_BYTES)
    name = check_name(body.name) if body.name else ""
    submission = body.submission(request.auth)
    submission.trace = carrier_in(request.headers)
    try:
        batch_id = submit_many(submission, request.auth, name).pk
    except InvalidArguments:
        point_at_bad_item(submission, request.auth)
        raise
    return reply({"id": batch_id}, 201)


@router.get("/batches", **documented(Page[BatchRecord]))
def list_batches(request: Request, cursor: Cursor = "", limit: Limit = 20) -> HttpResponse:
    """Newest first."""
    batches = access.batches_of(request.auth).select_related("owner")
    found, following = paging.page(batches, cursor, limit)
    return reply(Page(items=records.batch_records(found), next=following))


@router.get("/batches/{batch_id}", **documented(BatchRecord))
def get_batch(request: Request, batch_id: str) -> HttpResponse:
    return reply(DjangoBackend(request.auth).batch(parse_id("batch", batch_id)))


@router.get("/batches/{batch_id}/wait", **documented(BatchRecord))
def wait_for_batch(request: Request, batch_id: str, timeout: Timeout = 25) -> HttpResponse:
    """The batch, once all its jobs have ended or the time is up."""
    batch = records.one_batch(batch_id, request.auth)
    headers = long_requests.batch_end.wait(batch.pk, timeout)
    return reply(DjangoBackend(request.auth).batch(batch.pk), headers=headers)


@router.get("/batches/{batch_id}/forecast", **documented(BatchForecast))
def forecast_batch(request: Request, batch_id: str) -> HttpResponse:
    """When it should finish: null once it has, or while some of its jobs cannot start."""
    batch = records.one_batch(batch_id, request.auth)
    finish = expected_finish(batch, records.batch_records([batch])[0]["counts"])
    return reply(BatchForecast(expected_finish=records.timestamp(finish)))


@router.get("/batches/{batch_id}/results", **documented(Page[ResultRecord]))
def list_results(
    request: Request,
    batch_id: str,
    cursor: Cursor = "",
    limit: QueryEx[int, P(ge=1, le=RESULTS_AT_ONCE)] = 1_000,
) -> HttpResponse:
    """Every job's outcome so far, in the order of submission."""
    items, following = records.result_page(records.one_batch(batch_id, request.auth), cursor, limit)
    return reply(Page(items=items, next=following))


@router.get("/batches/{batch_id}/stand-ins", **documented(Page[StandInRecord]))
def list_stand_ins(
    request: Request, batch_id: str, cursor: Cursor = "", limit: Limit = 1_000
) -> HttpResponse:
    """The items of `args`, counted from 0, that it left out, and the jobs that held their keys."""
    rows = records.one_batch(batch_id, request.auth).stand_ins.all()
    found, following = paging.page(rows, cursor, limit, newest_first=False)
    items = [StandInRecord(row=each.row, job=each.job_id) for each in found]
    return reply(Page(items=items, next=following))


@router.post("/batches/{batch_id}/cancel", **documented(Count))
def cancel_batch(request: Request, batch_id: str) -> HttpResponse:
    """Cancel its unfinished jobs."""
    return reply({"count": DjangoBackend(request.auth).cancel_batch(parse_id("batch", batch_id))})


@router.post("/batches/{batch_id}/retry", **documented(Count))
def retry_batch(request: Request, batch_id: str, start_over: StartOver = False) -> HttpResponse:
    """Queue its failed jobs again."""
    backend, id = DjangoBackend(request.auth), parse_id("batch", batch_id)
    return reply({"count": backend.retry_batch(id, start_over=start_over)})
