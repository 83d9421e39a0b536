"""A task as a job type: sending its message, and handing that to Celery's tracer."""

import os
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from typing import Any, NoReturn

from celery import current_app, signals, states
from celery.app import trace
from celery.app.task import Context
from celery.exceptions import SoftTimeLimitExceeded
from celery.result import denied_join_result
from django.db import InterfaceError, OperationalError, connection, transaction
from msgspec import Raw

from shunter import Fail, JobType, Retry, current, job
from shunter.client import backend
from shunter.limits import RETRIES_ASKED
from shunter.protocol.spec import Options, Submission
from shunter.protocol.states import Outcome, State
from shunter.sdk import handles
from shunter.sdk.handles import Handle
from shunter.testing.memory import MemoryBackend
from shunter_jobs.contrib import calls
from shunter_jobs.contrib.celery import message, results, status
from shunter_jobs.contrib.celery.message import Message
from shunter_jobs.contrib.connections import async_safe
from shunter_jobs.models import Job

_JOIN = "celery.chord_unlock"
_BUILT_IN = {"rerun_if_lost": True, "rate": None, "timeout": None}  # They call no user's code.

_retries: dict[str, Message | None] = {}  # For the running task: what `self.retry` has sent.


def prepare(app: Any) -> None:
    app.loader.init_worker()
    trace.setup_worker_optimizations(app)
    for name in app.tasks:
        job_type(app, name)


@cache
def job_type(app: Any, name: str) -> JobType[..., Any]:
    task = app.tasks[name]
    options = message.type_options(task)
    if name in (_JOIN, "celery.accumulate"):
        options |= _BUILT_IN
    return calls.job_type(name, task.run, partial(_run, task), retry_on=(), **options)


def send(app: Any, sent: Message, *, with_outcome: bool = False, **more: object) -> None:
    """Submit it now, or `with_outcome` of the running job, if that succeeds."""
    request = sent.request
    running = app.current_worker_task
    is_own = request["id"] in _retries and running and running.request.id == request["id"]
    if is_own and request["retries"] > running.request.retries:
        _retries[request["id"]] = sent
        return
    options = sent.options(app.tasks[request["task"]]) | more
    submission = calls.submission(
        job_type(app, request["task"]), sent.args, sent.kwargs, request, **options
    )
    # A task that is killed, or lost with its worker, cannot pass on its own failure.
    watched = bool(request.get("errbacks") or request.get("chain")) and not _in_sandbox()
    if with_outcome:
        _submit(handles.submit, submission, watched)
    else:
        _submit_now(submission, watched)


@async_safe
def _submit_now(submission: Submission, watched: bool) -> None:
    home = backend.chosen()
    try:
        with transaction.atomic() if watched else nullcontext():
            _submit(lambda each: Handle(home.submit(each), home), submission, watched)
    except (InterfaceError, OperationalError):
        # Beat has no requests, at whose ends Django would drop a dead connection.
        if not connection.in_atomic_block:
            connection.close()
        raise


def _submit(submit: Callable[[Submission], Handle], submission: Submission, watched: bool) -> None:
    handle = submit(submission)
    if watched:
        then = Options(after_finished=(handle.ref,), group=submission.options.group)
        spec = pass_on_failure.spec
        submit(Submission(type=spec.name, arguments=[Raw(b"{}")], options=then, spec=spec))


@job(name="celery.pass_on_failure")
def pass_on_failure() -> None:
    """Call the errbacks of a Celery task that ended without a word, and fail what follows it."""
    [parent] = current.parents
    if parent.state is State.SUCCEEDED:
        return
    ended = Job.objects.get(id=parent.id)
    request: Any = Context(message.from_json(ended.args["request"]))
    store: Any = current_app.backend
    if error := results.unreported_error(ended.pk, request.id):
        state = results.state_after(error)
        store.mark_as_failure(
            request.id, error, request=request, call_errbacks=state == states.FAILURE, state=state
        )


def _run(task: Any, args: list[Any], kwargs: dict[str, Any], request: dict[str, Any]) -> Any:
    _start_process(os.getpid())
    sent = Message(args, kwargs, request or _plain_request(task))
    task_id, asked = sent.request["id"], _retries_asked()
    # Revoked before the task that sent it, or its own last attempt, had ended.
    if (sent.request.get("parent_id") or asked) and status.of(task_id).revoked:
        raise Fail("The task was revoked.")
    args, kwargs, request = message.from_json([args, kwargs, sent.request])
    request |= {"hostname": socket.gethostname(), "correlation_id": task_id}
    request["retries"] += asked
    request["delivery_info"]["redelivered"] = current.attempt > asked + 1
    _retries[task_id] = None
    try:
        with (
            task.backend.reading_ahead(_header(sent)) if task.name == _JOIN else nullcontext(),
            denied_join_result(),
            _soft_limit(request["timelimit"][1] or task.soft_time_limit),
        ):
            value, trouble, *_ = _tracer(task)(task_id, args, kwargs, request)
    finally:
        retry = _retries.pop(task_id)

    if retry:
        _retry(task, sent, retry, asked)
    elif trouble is None:
        unwanted = request.get("ignore_result", task.ignore_result) and not request.get("chord")
        return None if unwanted else message.to_json(task.backend.prepare_value(value))
    elif trouble.state == states.REJECTED and trouble.retval.requeue and task.acks_late:
        sent.request["retries"] += asked
        send(task.app, sent, with_outcome=True)
    elif trouble.state not in (states.IGNORED, states.RETRY):
        raise trouble.retval
    return results.NO_RESULT


def _retry(task: Any, first: Message, retry: Message, asked: int) -> None:
    """Another attempt of this job if that can express it, else a job that follows this one."""
    if task.name == _JOIN:
        if not (parents := status.unfinished_jobs(_header(retry))):
            raise Retry("Not all of the chord's tasks have been sent.", after=0.05 * 1.7**asked)
        send(task.app, retry, with_outcome=True, after_finished=parents, start_at=None)
        return
    # A job expires only before its first attempt.
    if first.call() == retry.call() and asked < RETRIES_ASKED and "expires" not in retry.request:
        eta = retry.options(task)["start_at"] or task.app.now()
        raise Retry("The task retries.", after=max((eta - task.app.now()).total_seconds(), 0))
    send(task.app, retry, with_outcome=True)


def _header(join: Message) -> Iterator[str]:
    """The tasks that a chord waits for, with the steps that lead to them."""
    pending = list(join.kwargs["result"])  # each an `AsyncResult.as_tuple()`
    while pending:
        (task_id, parent), members = pending.pop()
        pending += filter(None, [parent, *(members or ())])
        yield task_id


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


def _in_sandbox() -> bool:
    """There, nothing is killed, and a job's id names no row."""
    return isinstance(backend.chosen(), MemoryBackend)


def _retries_asked() -> int:
    if current.id is None or current.attempt == 1:
        return 0
    if _in_sandbox():
        attempts = backend.chosen().job(current.id)["attempts"]
        return sum(attempt["outcome"] == Outcome.RETRY for attempt in attempts)
    counters = Job.objects.filter(id=current.id).values_list("retry_counters", flat=True).first()
    return int((counters or {}).get("retries_asked", 0))


@cache
def _start_process(pid: int) -> None:
    signals.worker_process_init.send(sender=None)


@cache
def _tracer(task: Any) -> Any:
    return trace.build_tracer(task.name, task, app=task.app)


@contextmanager
def _soft_limit(seconds: float | None) -> Iterator[None]:
    def interrupt(*_: object) -> NoReturn:
        raise SoftTimeLimitExceeded

    if not seconds:
        yield
        return
    before = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
