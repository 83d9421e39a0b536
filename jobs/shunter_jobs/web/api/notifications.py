"""The caller's own notifications."""

from typing import Annotated

from django.http import HttpResponse
from msgspec import Meta
from ninja import Router
from typing_extensions import TypedDict

from shunter_jobs.models import Notice
from shunter_jobs.queries import access, paging
from shunter_jobs.queries.records import timestamp
from shunter_jobs.services import notifications
from shunter_jobs.web.api.bodies import Body
from shunter_jobs.web.api.exchange import (
    Count,
    Cursor,
    Limit,
    Page,
    Request,
    documented,
    read,
    reply,
)

router = Router(tags=["notifications"])


class NoticeRecord(TypedDict):
    """`label` is a final state, or `at_risk`."""

    id: int
    job: int | None
    batch: int | None
    label: str
    title: str
    detail: str
    read: bool
    created_at: str | None


class ReadThrough(Body):
    """The id of the newest notification that was read."""

    through: Annotated[int, Meta(ge=1)]


@router.get("/notifications", **documented(Page[NoticeRecord]))
def list_notifications(
    request: Request, unread: bool = False, cursor: Cursor = "", limit: Limit = 100
) -> HttpResponse:
    """Newest first. Listing them marks none as read."""
    own = access.notices_of(request.auth)
    found, following = paging.page(own.filter(read=False) if unread else own, cursor, limit)
    return reply(Page(items=[_record(notice) for notice in found], next=following))


@router.post("/notifications/read", **documented(Count, ReadThrough))
def mark_notifications_read(request: Request) -> HttpResponse:
    """Mark one notification as read, with all that are older."""
    through = read(request, ReadThrough).through
    return reply(Count(count=notifications.mark_read(request.auth, through)))


def _record(notice: Notice) -> NoticeRecord:
    return NoticeRecord(
        id=notice.pk,
        job=notice.job_id,
        batch=notice.batch_id,
        label=notice.label,
        title=notice.title,
        detail=notice.detail,
        read=notice.read,
        created_at=timestamp(notice.created_at),
    )
