"""Answer a durable job's `wait_for`."""

from typing import Annotated, Any

from django.http import HttpResponse
from msgspec import Meta
from ninja import Router
from typing_extensions import TypedDict

from shunter.client.backend import parse_id
from shunter_jobs.services import events
from shunter_jobs.web.api.bodies import Body
from shunter_jobs.web.api.exchange import Request, documented, read, reply

router = Router(tags=["jobs"])


class NewEvent(Body):
    name: str
    value: Any = None
    idempotency_key: Annotated[str, Meta(description="A repeat with it stores nothing.")] = ""


class Sent(TypedDict):
    job: int
    name: str


@router.post("/jobs/{job_id}/events", **documented(Sent, NewEvent, status=201))
def send_event(request: Request, job_id: str) -> HttpResponse:
    """Store an event. It is kept until the job waits for that name, and is delivered once."""
    job, event = parse_id("job", job_id), read(request, NewEvent)
    events.send(job, event.name, event.value, request.auth, key=event.idempotency_key)
    return reply(Sent(job=job, name=event.name), 201)
