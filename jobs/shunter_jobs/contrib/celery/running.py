"""A task as a job type: sending its message, and handing that to Celery's tracer."""

import os
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, partial
from typing import Any

from billiard.einfo import ExceptionInfo
from celery import states
from celery.app import trace
from celery.exceptions import Reject, SoftTimeLimitExceeded
from celery.result import denied_join_result

from shunter import Fail, JobType, Retry, current
from shunter.client import backend
from shunter.errors import InvalidInput
from shunter.limits import RETRIES_ASKED
from shunter.protocol.spec import Submission
from shunter.protocol.states import Outcome
from shunter.sdk import alarms, handles, sentry, submitting
from shunter_jobs.contrib import calls, connections
from shunter_jobs.contrib.celery import (
    chords,
    failures,
    lifecycle,
    message,
    outcome,
    routing,
    status,
)
from shunter_jobs.contrib.celery.message import Message
from shunter_jobs.models import Job

_BUILT_IN = {"rerun_if_lost": True, "rate": None, "timeout": None}  # They call no user's code.
_NO_SOFT_LIMIT = "a soft time limit is a signal, which cannot reach the threads of per_process."
_LONGEST_REQUEUE_SECONDS = 60
_BROKER_POLL_SECONDS = 5  # for the tasks of a chord that are no jobs

_retries: dict[str, Message | None] = {}  # For the running task: what `self.retry` has sent.


def prepare_worker(app: Any) -> list[JobType[..., Any]]:
    lifecycle.boot(app)
    connections.prepare_for_jobs()
    return [failures.pass_on_failure, *(job_type(app, name) for name in app.tasks)]


@cache
def job_type(app: Any, name: str) -> JobType[..., Any]:
    task = app.tasks[name]
    options = message.type_options(task)
    if name in (chords.UNLOCK, "celery.accumulate"):
        options |= _BUILT_IN
    if _runs_in_threads(task) and not options["rerun_if_lost"]:
        raise InvalidInput(
            f"Task {name} has per_process, so it runs again if another takes their process down. "
            "Give it acks_late=True."
        )
    if _runs_in_threads(task) and task.soft_time_limit:
        raise InvalidInput(f"Task {name}: {_NO_SOFT_LIMIT} Give it soft_time_limit=0.")
    sentry.unreported.add(name)
    return calls.job_type(name, task.run, partial(_run, task), retry_on=(), **options)


def _runs_in_threads(task: Any) -> bool:
    return getattr(task, "shunter", {}).get("per_process") not in (None, 1)


def send(app: Any, sent: Message, *, with_outcome: bool = False, **more: object) -> None:
    """Submit it now, or `with_outcome` of the running job, if that succeeds."""
    request = sent.request
    running = app.current_worker_task
    is_own = request["id"] in _retries and running and running.request.id == request["id"]
    if is_own and request["retries"] > running.request.retries:
        _retries[request["id"]] = sent
        return
    task = app.tasks[request["task"]]
    options = sent.options(task) | more
    args, kwargs, stored = sent.arguments()
    submission = calls.submission(job_type(app, task.name), args, kwargs, stored, None, **options)
    if with_outcome and current.id is not None:
        submitting.hand_in(handles.Handle, submission)
    elif calls.in_sandbox():
        backend.chosen().submit(submission)
    else:
        failures.watch_for_rollback(task, sent, _submit(submission))


@status.joining
def _submit(submission: Submission) -> int:
    """Its idempotency key makes it safe to repeat."""
    return backend.chosen().submit(submission)


def _run(task: Any, args: list[Any], kwargs: dict[str, Any], request: dict[str, Any]) -> Any:
    try:
        result = _attempt(task, Message.stored(args, kwargs, request or _plain_request(task)))
    except (Fail, Retry):
        raise
    except Exception as error:
        # Celery has not passed this error on. After a `Fail`, `pass_on_failure` does.
        raise Fail(f"{type(error).__name__}: {error}") from error
    if isinstance(result, Exception):
        raise result
    return result


def _attempt(task: Any, sent: Message) -> Any:
    """The job's result, or the task's exception once Celery has dealt with it."""
    task_id, asked = sent.request["id"], _retries_asked()
    # It may have been revoked before it was sent, or before its own last attempt had ended.
    may_be_revoked = sent.request.get("parent_id") or asked or sent.stamps
    if may_be_revoked and not calls.in_sandbox() and status.is_revoked(task_id, sent.stamps):
        status.note(task_id, revoked=True)
        raise Fail("The task was revoked.")
    is_unlock = task.name == chords.UNLOCK
    if is_unlock and current.attempt > 1 and (status.of(task_id).job or 0) > (current.id or 0):
        return message.NO_RESULT  # An attempt that was lost had sent the next one.
    sent.request["retries"] += asked
    _retries[task_id] = None
    try:
        with chords.header_read(task.backend, sent) if is_unlock else nullcontext(sent) as whole:
            value, trouble, requeued = _trace(task, whole, redelivered=current.attempt > asked + 1)
    finally:
        retry = _retries.pop(task_id)

    if retry and is_unlock:
        _wait_for_header(task, retry, asked)
    elif retry:
        _retry(task, sent, retry, asked)
    elif requeued:
        _requeue(task, sent)
    elif trouble is None:
        ignored = sent.request.get("ignore_result", task.ignore_result)
        unwanted = ignored and not sent.request.get("chord")
        return (
            None if unwanted else message.pack(message.to_json(task.backend.prepare_value(value)))
        )
    elif trouble.state not in (states.IGNORED, states.RETRY):
        return trouble.retval
    return message.NO_RESULT


def _trace(task: Any, sent: Message, *, redelivered: bool) -> tuple[Any, Any, bool]:
    """The value, the tracer's account of what was raised instead, and whether to requeue."""
    rejections: list[bool] = []
    request = sent.received(
        task, redelivered=redelivered, on_reject=lambda *details: rejections.append(details[-1])
    )
    lifecycle.announce_received(request)
    request.on_accepted(os.getpid(), time.monotonic())
    tracer, soft_limit = _tracer(task), request.time_limits[1] or task.soft_time_limit
    lost_notes = task.app.backend.lost_notes
    if soft_limit and _runs_in_threads(task):
        raise Fail(f"This call was not run: {_NO_SOFT_LIMIT}")
    # Celery's guard against waiting for a result is one switch for the whole process.
    guard = nullcontext() if _runs_in_threads(task) else denied_join_result()
    alarm = alarms.raising(SoftTimeLimitExceeded, after=soft_limit) if soft_limit else nullcontext()
    try:
        with guard, alarm:
            value, trouble, seconds, shown = tracer(
                request.id, request.args, request.kwargs, request.request_dict
            )
    except Reject as error:  # from a hook
        value, trouble = ExceptionInfo(), trace.TraceInfo(states.REJECTED, error)
        seconds = shown = None
    request.on_success((1, value, seconds) if trouble else (0, shown, seconds))
    if trouble and trouble.state == states.FAILURE and task.app.backend.lost_notes > lost_notes:
        raise trouble.retval
    return value, trouble, any(rejections)


def _retry(task: Any, first: Message, retry: Message, asked: int) -> None:
    """Another attempt of this job if that can express it, else a job that follows this one."""
    # A job expires only before its first attempt.
    if first.call() == retry.call() and asked < RETRIES_ASKED and "expires" not in retry.request:
        eta = retry.options(task)["start_at"] or task.app.now()
        raise Retry("The task retries.", after=max((eta - task.app.now()).total_seconds(), 0))
    send(task.app, retry, with_outcome=True)


def _requeue(task: Any, sent: Message) -> None:
    """At once the first time. A task that keeps rejecting must not fill the table."""
    delivery = sent.request["delivery_info"]
    before = delivery.get("requeues", 0)
    delivery["requeues"] = before + 1
    pause = min((2 ** min(before, 20) - 1) / 10, _LONGEST_REQUEUE_SECONDS)
    send(task.app, sent, with_outcome=True, start_at=pause or None)


def _wait_for_header(task: Any, unlock: Message, asked: int) -> None:
    pause = 0.05 * 1.7**asked
    if parents := status.unfinished_jobs(chords.header_ids(unlock)):
        # Not with the outcome: a job's child may wait only for jobs that it knows of.
        send(task.app, unlock, after_finished=parents, start_at=None)
    elif not routing.is_partial(task.app):
        raise Retry("Not all of the chord's tasks have been sent.", after=pause)
    elif asked < RETRIES_ASKED:
        raise Retry("The chord has tasks on the broker.", after=min(pause, _BROKER_POLL_SECONDS))
    else:
        send(task.app, unlock, with_outcome=True)


def _plain_request(task: Any) -> dict[str, Any]:
    """For a job that came from a form, the API or a schedule."""
    queue = task.app.conf.task_default_queue
    return {
        "id": f"job-{current.id}",
        "task": task.name,
        "retries": 0,
        "timelimit": [task.time_limit, task.soft_time_limit],
        "delivery_info": {"exchange": "", "routing_key": queue, "priority": task.priority},
    }


@status.joining
def _retries_asked() -> int:
    if current.id is None or current.attempt == 1:
        return 0
    if calls.in_sandbox():
        attempts = backend.chosen().job(current.id)["attempts"]
        return sum(attempt["outcome"] == Outcome.RETRY for attempt in attempts)
    counters = Job.objects.filter(id=current.id).values_list("retry_counters", flat=True).first()
    return int((counters or {}).get("retries_asked", 0))


@cache
def _tracer(task: Any) -> Any:
    task.replace = _with_outcome(task, task.replace)
    return trace.build_tracer(task.name, task, app=task.app)


def _with_outcome(task: Any, replace: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """`replace` ends by raising, which would roll back a replacement sent in a transaction."""

    def call(sig: Any) -> Any:
        with nullcontext() if task.request.is_eager else outcome.with_outcome():
            return replace(sig)

    return call
