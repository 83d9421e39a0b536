"""A durable job's steps and waits, and the form that answers a wait."""

from dataclasses import dataclass
from typing import Any

from django.contrib import messages
from django.db.models import OuterRef, QuerySet, Subquery
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils import timezone
from django.views.decorators.http import require_POST

from shunter.errors import Conflict, NotFound
from shunter.parsing.values import parse_json_or_text
from shunter.parsing.wording import quote
from shunter.protocol.saving import WAITS, Entry, Kind
from shunter_jobs.models import Event, Job, Step
from shunter_jobs.queries import paging, previews, records
from shunter_jobs.services import events
from shunter_jobs.web.pages.decorators import page

STEPS_SHOWN = 50
EVENTS_SHOWN = 10
PREVIEW = 300  # characters of a value


@dataclass(frozen=True)
class Row:
    step: Step
    title: str
    seconds: float | None  # so far, if it still waits
    value: Any  # its start
    sent_by: str | None


@dataclass(frozen=True)
class Journal:
    rows: list[Row]
    earlier: str | None  # the cursor of the page before
    questions: list[Step]  # waits for events that have not been sent
    untaken: list[Event]


def journal(job: Job, cursor: str | None) -> Journal:
    """The latest steps before the cursor, in their order."""
    light: QuerySet[Any] = job.steps.defer("value").annotate(
        value_start=previews.start_of("value", PREVIEW),
        sent_by=Subquery(job.events.filter(step=OuterRef("pk")).values("sent_by")[:1]),
    )
    steps, earlier = paging.page(light, cursor, STEPS_SHOWN)
    untaken = job.events.filter(step=None).defer("value").order_by("id")
    return Journal(
        [_row(job, step) for step in reversed(steps)],
        earlier,
        list(_questions(job).order_by("id")[:EVENTS_SHOWN]),
        list(untaken[:EVENTS_SHOWN]),
    )


@page
@require_POST
def answer(request: HttpRequest, id: int, step: int) -> HttpResponse:
    job = records.load_job(id, request.user)
    if (wait := job.steps.filter(pk=step, kind=Kind.EVENT).defer("value").first()) is None:
        raise NotFound(f"{job} has no such wait.")
    # An old form must not answer a later wait of the same name.
    if not _questions(job).filter(pk=step).exists():
        raise Conflict(f"{job} no longer waits for that answer. Nothing was sent.")
    text = request.POST.get("value", "").replace("\r\n", "\n")
    value = parse_json_or_text(text) if text.strip() else None
    events.send(job.pk, wait.name, value, request.user, key=f"answer:{step}")
    messages.success(request, f"Sent {quote(wait.name)}.")
    return redirect("shunter:job", job.pk)


def _questions(job: Job) -> QuerySet[Step]:
    if job.is_final:
        return Step.objects.none()
    sent = job.events.filter(step=None).values("name")
    return job.steps.filter(kind=Kind.EVENT, finished_at=None).exclude(name__in=sent)


def _row(job: Job, step: Any) -> Row:
    kind = Kind(step.kind)
    end = step.finished_at or job.finished_at or timezone.now()
    is_timed = kind is Kind.STEP or kind in WAITS
    return Row(
        step,
        step.name if kind is Kind.STEP else str(Entry(step.key, kind, step.name)),
        (end - step.started_at).total_seconds() if is_timed else None,
        previews.parse_start(step.value_start) if kind in (Kind.STEP, Kind.EVENT) else None,
        step.sent_by,
    )
