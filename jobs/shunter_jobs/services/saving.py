"""Checking what a running job asks to store, and storing what comes with children or files."""

from collections.abc import Collection

import msgspec
from django.db import transaction
from django.db.models import QuerySet
from msgspec import Raw

from shunter import limits
from shunter.errors import InvalidInput, ShunterError
from shunter.parsing.wording import storable
from shunter.protocol.saving import (
    WAITS,
    Act,
    Entry,
    Kind,
    ReadResults,
    Request,
    Response,
    SaveCheckpoint,
    Sync,
)
from shunter.protocol.states import UNFINISHED
from shunter.protocol.wire import Call
from shunter_jobs.models import FileUse, Job, Step
from shunter_jobs.queries import paging
from shunter_jobs.services import events
from shunter_jobs.services.files import uses
from shunter_jobs.services.submission import children
from shunter_jobs.store import changes, checkpoints, sql, steps, transitions, trees

STALE = "its attempt is over."

_ACTS = (Kind.SUBMIT, Kind.CANCEL, Kind.SEND)


def check(request: Request) -> None:
    """No request may make a statement fail, or claim a child that its job did not submit."""
    if isinstance(request, Act):
        entry = request.entry
        is_sound = entry.kind in _ACTS and (entry.kind is Kind.SUBMIT) == bool(request.child)
        values = [entry.value]
    elif isinstance(request, Sync):
        is_sound = all(
            each.kind in WAITS or not (each.open or each.job or each.batch)
            for each in request.entries
        )
        values = [each.value for each in request.entries]
    elif isinstance(request, ReadResults):
        is_sound, values = 0 < request.of.id < 2**63, []
    else:
        is_sound, values = True, [request.value] if isinstance(request, SaveCheckpoint) else []
    for value in values:
        is_sound &= len(str(value, "utf-8")) <= limits.RESULT_BYTES
    if not is_sound:
        raise InvalidInput("the request is malformed.")


def row_of(call: Call, entry: Entry) -> steps.NewStep:
    return steps.NewStep(
        call.job,
        call.attempt,
        entry.key,
        entry.kind,
        entry.name,
        entry.digest,
        str(entry.value, "utf-8"),
        entry.error and storable(entry.error, limits.ERROR_LENGTH),
        entry.open,
        entry.seconds,
        entry.job,
        entry.batch,
    )


def checkpoint_of(call: Call, request: SaveCheckpoint) -> checkpoints.NewCheckpoint:
    value = str(request.value, "utf-8")
    return checkpoints.NewCheckpoint(call.job, call.attempt, request.serial, value)


def carry_out(requests: list[tuple[Call, Request]]) -> list[Response | None]:
    """In a transaction beside the loop. None stands for one that met a lock, or a cancel."""
    sql.command("SET CONSTRAINTS ALL IMMEDIATE; SET LOCAL lock_timeout = 100")
    responses: list[Response | None] = []
    for call, request in requests:
        response = None
        try:
            with sql.unless_locked():
                response = _carry_out(call, request)
        except Exception as error:
            if sql.is_outage(error):
                raise
            response = Response(refusal=sql.first_line(error)[:500])
        responses.append(response)
    return responses


def resume(jobs: Collection[int], *, start_over: bool) -> None:
    """For jobs that are being retried by hand."""
    if start_over:
        checkpoints.drop(jobs)
        steps.drop(jobs)
        uses.release(FileUse.Role.CHECKPOINT, jobs)
        Job.objects.filter(id__in=jobs, saved_seconds__isnull=False).update(saved_seconds=None)
    else:
        steps.forget_last_failures(jobs)


def _carry_out(call: Call, request: Request) -> Response | None:
    # The attempt was running when the loop looked. While this lock is held, it cannot end.
    running = Job.objects.filter(id=call.job, attempts_ended=call.attempt - 1)
    cancelled = running.select_for_update(no_key=True).values_list("cancel_requested", flat=True)
    if not cancelled:
        return Response(refusal=STALE)
    if isinstance(request, Act):
        return None if cancelled[0] else Response(entries=[_act(call, request)])
    if isinstance(request, SaveCheckpoint):
        # A late repeat must not free the files that are being sent for the next one.
        if checkpoints.save([saved := checkpoint_of(call, request)]):
            named = uses.keep(FileUse.Role.CHECKPOINT, call.job, saved.value)
            uses.release(FileUse.Role.CHECKPOINT, [call.job], but=named)
    elif isinstance(request, Sync):
        steps.insert(rows := [row_of(call, entry) for entry in request.entries])
        for row in rows:
            uses.keep(FileUse.Role.STEP, call.job, row.value)
    return Response()


def _act(call: Call, act: Act) -> Entry:
    """A refusal is not stored, so that a retry asks again."""
    entry = act.entry
    if stored := Step.objects.filter(job=call.job, key=entry.key).first():
        entry.job, entry.batch = stored.child_id, stored.child_batch_id
        entry.value = Raw(msgspec.json.encode(stored.value))
        return entry
    try:
        with transaction.atomic():
            if act.child:
                [made] = children.submit(call.job, [act.child])
                entry.job, entry.batch = (made.id, None) if made.kind == "job" else (None, made.id)
            else:
                entry.value = Raw(msgspec.json.encode(_steer(call.job, entry)))
    except ShunterError as error:
        entry.error, entry.job, entry.batch = str(error), None, None
    else:
        steps.insert([row_of(call, entry)])
    return entry


def _steer(job: int, entry: Entry) -> int | None:
    submitted = Step.objects.filter(job=job, kind=Kind.SUBMIT, error="")
    if entry.batch:
        jobs = Job.objects.filter(batch=entry.batch)
        submitted = submitted.filter(child_batch=entry.batch)
    else:
        jobs = Job.objects.filter(id=entry.job or 0)
        submitted = submitted.filter(child=entry.job or 0)
    if not submitted.exists():
        raise InvalidInput("A durable job may cancel, or send to, only what it submitted.")
    if entry.kind is Kind.SEND:
        child = jobs.only("type", "state").get()
        events.store(
            child, entry.name, msgspec.json.decode(entry.value), f"job {job}", from_job=job
        )
        return None
    if entry.tree and entry.job:
        waves = (Job.objects.filter(paging.among(ids)) for ids in trees.as_it_grows(entry.job))
        return sum(_cancel(wave, job) for wave in waves)
    return _cancel(jobs, job)


def _cancel(jobs: QuerySet[Job], by: int) -> int:
    unfinished = jobs.filter(state__in=UNFINISHED).order_by("id")
    ids = list(unfinished.select_for_update(no_key=True).values_list("id", flat=True))
    for some in sql.chunks(ids):
        transitions.cancel(some, f"cancelled by job {by}")
    changes.note_jobs(ids)
    return len(ids)
