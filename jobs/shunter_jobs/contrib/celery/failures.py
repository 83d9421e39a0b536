"""The hooks and signals of a task that could not run them itself."""

import logging
import signal
from functools import partial
from typing import Any

from billiard.einfo import ExceptionInfo
from celery import current_app, signals, states
from celery.app.task import Context
from celery.app.trace import task_has_custom
from celery.exceptions import ChordError, TaskRevokedError, TimeLimitExceeded
from django.db import connection

from shunter import current, job
from shunter.protocol.states import Outcome, State
from shunter_jobs.contrib import transactions
from shunter_jobs.contrib.celery import chords, lifecycle, results, status
from shunter_jobs.contrib.celery.message import Message
from shunter_jobs.maintenance.task_failures import CELERY_HELPER
from shunter_jobs.models import Attempt, Job

log = logging.getLogger(__name__)


@job(name=CELERY_HELPER)
def pass_on_failure() -> None:
    """Call the hooks and errbacks of a killed or revoked Celery task, and fail its chain."""
    [parent] = current.parents
    ended = Job.objects.get(id=parent.id)
    if ended.state not in (State.FAILED, State.CANCELLED):
        return
    sent = Message.stored(**ended.args)
    found = status.of(sent.request["id"])
    if found.job != ended.pk or results.is_reported(found):
        return
    task: Any = current_app.tasks[ended.type]
    lifecycle.start_process()
    requeues: list[bool] = []
    request = sent.received(task, on_reject=lambda *details: requeues.append(details[-1]))
    context = Context(request.request_dict)
    error = results.error_of(ended.pk, revoked=found.revoked)
    with task.app.backend.writing_for(ended.pk, ended.attempts_ended):
        if isinstance(error, TaskRevokedError):
            _announce_revoked(task, context, ended, error)
        elif task.name == chords.UNLOCK:
            _fail_chord(task, context, error)
        elif isinstance(error, TimeLimitExceeded):
            request.on_timeout(False, ended.options.timeout)
        else:
            request.on_failure(_exception_info(error))
            if any(requeues):  # The job has had all its attempts.
                task.backend.mark_as_failure(context.id, error, request=context)


def watch_for_rollback(task: Any, sent: Message, job_id: int) -> None:
    """A class with its own `apply_async` may have taken a lock, which its hooks release."""
    if connection.in_atomic_block and task_has_custom(task, "apply_async"):
        transactions.unless_committed(partial(_report_rollback, task, sent, job_id))


def _report_rollback(task: Any, sent: Message, job_id: int) -> None:
    (args, kwargs, _), headers, _ = sent.parts()
    error, task_id = TaskRevokedError("its transaction was rolled back"), headers["id"]
    try:
        with transactions.outside_transaction():
            if Job.objects.filter(id=job_id).exists():
                return
            task.backend.mark_as_revoked(task_id, str(error))
    except Exception as trouble:  # An outage may be why it was rolled back.
        log.warning("Could not note that task %s was rolled back: %s", task_id, trouble)
    try:
        with transactions.outside_transaction():
            task.on_failure(error, task_id, args, kwargs, _exception_info(error))
            task.after_return(states.REVOKED, error, task_id, args, kwargs, None)
    except Exception:
        log.exception("A hook of %s failed after a rollback.", task.name)


def _announce_revoked(task: Any, context: Any, ended: Job, error: Exception) -> None:
    task.backend.mark_as_failure(
        context.id, error, request=context, call_errbacks=False, state=states.REVOKED
    )
    terminated = Attempt.objects.filter(
        job=ended, number=ended.attempts_ended, outcome=Outcome.CANCELLED
    ).exists()
    expiry = None if ended.attempts_ended else ended.expires_at
    signals.task_revoked.send(
        sender=task,
        request=context,
        terminated=terminated,
        signum=signal.SIGTERM if terminated else None,
        expired=bool(expiry and ended.finished_at and expiry <= ended.finished_at),
    )


def _fail_chord(unlock: Any, context: Any, error: Exception) -> None:
    unlock.backend.mark_as_failure(context.id, error, request=context)
    try:
        raise ChordError(f"The chord could not be joined: {error}")
    except ChordError:
        unlock.backend.chord_error_from_stack(unlock.app.signature(context.args[1]))


def _exception_info(error: Exception) -> Any:
    try:
        raise error
    except Exception:
        return ExceptionInfo()
