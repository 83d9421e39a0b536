"""What a job waits for."""

from django.http import HttpResponse
from ninja import Router
from typing_extensions import TypedDict

from shunter_jobs.queries import paging, records
from shunter_jobs.web.api.exchange import Cursor, Limit, Page, Request, documented, reply

router = Router(tags=["jobs"])


class ParentRecord(TypedDict):
    """A batch or a job, with its descendants if `tree`. `waiting`: the job still waits for it."""

    job: int | None
    batch: int | None
    tree: bool
    must_succeed: bool
    waiting: bool


@router.get("/jobs/{job_id}/dependencies", **documented(Page[ParentRecord]))
def list_dependencies(
    request: Request, job_id: str, cursor: Cursor = "", limit: Limit = 100
) -> HttpResponse:
    """The jobs and batches of its `after` and `after_finished`, in order."""
    links = records.load_job(job_id, request.auth).dependencies.filter(step=None)
    found, following = paging.page(links, cursor, limit, newest_first=False)
    items = [
        ParentRecord(
            job=link.parent_id,
            batch=link.parent_batch_id,
            tree=link.tree,
            must_succeed=link.must_succeed,
            waiting=link.open,
        )
        for link in found
    ]
    return reply(Page(items=items, next=following))
