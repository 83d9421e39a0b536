"""Celery's result backend, which tells a task's status in Celery's terms."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from celery import exceptions, states
from celery.backends.base import BaseBackend
from celery.exceptions import TaskRevokedError, TimeLimitExceeded, WorkerLostError
from celery.result import result_from_tuple
from django.contrib.postgres.functions import TransactionNow
from django.db import Error, connection

from shunter import JobFailed, current
from shunter.protocol.states import FINAL, Outcome, State
from shunter_jobs.contrib.celery import chords, message, status
from shunter_jobs.contrib.celery.message import Message
from shunter_jobs.models import Attempt, Job
from shunter_jobs.queries import polling
from shunter_jobs.store.celery_tasks import TaskStatus

log = logging.getLogger(__name__)

PENDING = {"status": states.PENDING, "result": None}
UNSTARTED = (states.PENDING, states.RECEIVED, states.RETRY, states.REJECTED)

_OF_A_START = {"pid", "hostname"}
# A killed task counts as running for this long, unless its hooks have been called by then.
_HOOK_SECONDS = 5
_PASS_ON_SECONDS = 2


class JobResults(BaseBackend):
    app: Any
    supports_autoexpire = True  # by Shunter's retention
    lost_notes = 0  # how many a job could not store
    _read_ahead: dict[str, TaskStatus] = {}
    _author: tuple[int, int] | None = None

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._unsent_unlocks: dict[str, Callable[[Any], object]] = {}

    @contextmanager
    def reading_ahead(self, found: dict[str, TaskStatus]) -> Iterator[None]:
        """Answer from these statuses, since Celery asks for a group's tasks one by one."""
        self._read_ahead = found
        try:
            yield
        finally:
            self._read_ahead = {}

    @contextmanager
    def writing_for(self, job_id: int, attempt: int) -> Iterator[None]:
        """Notes are written as if by this attempt, in place of the running one."""
        self._author = job_id, attempt
        try:
            yield
        finally:
            self._author = None

    def wait_for_pending(self, result: Any, *args: Any, **options: Any) -> Any:
        """`on_interval` raises the error of an earlier step, so it asks about each of them."""
        if result.parent and (ask := options.get("on_interval")):
            earlier = list(chords.task_ids([result.parent.as_tuple()]))

            def ask_in_one_query() -> None:
                unknown = [task_id for task_id in earlier if not self.is_cached(task_id)]
                with self.reading_ahead(status.of_each(unknown)):
                    ask()

            options["on_interval"] = ask_in_one_query
        return super().wait_for_pending(result, *args, **options)

    def wait_for(
        self,
        task_id: str,
        timeout: float | None = None,
        interval: float = 0.5,
        no_ack: bool = True,
        on_interval: Callable[[], object] | None = None,
    ) -> Any:
        """Unlike Celery's own, it looks again soon at first."""
        meta: Any = None
        due = time.monotonic() + interval

        def is_ready() -> bool:
            nonlocal meta
            meta = self.get_task_meta(task_id)
            return meta["status"] in states.READY_STATES

        def pause(seconds: float) -> None:
            nonlocal due
            time.sleep(seconds)
            if on_interval and time.monotonic() >= due:
                try:
                    on_interval()
                except Exception:  # An earlier step has failed, and this task is about to.
                    polling.until(is_ready, min(_PASS_ON_SECONDS, timeout or _PASS_ON_SECONDS))
                    raise
                due = time.monotonic() + interval

        if not is_ready():
            _refuse_endless_wait(task_id)
            polling.until(is_ready, timeout, pause)
        if meta["status"] not in states.READY_STATES:
            raise exceptions.TimeoutError(f"Task {task_id} is still {meta['status']}.")
        if on_interval and meta["status"] == states.FAILURE:
            on_interval()  # so that which error is raised does not depend on timing
        return meta

    def apply_chord(self, header_result_args: Any, body: Any, **options: Any) -> None:
        message.check_later_steps(self.app, body)
        # Celery would wait a second before it first looks at the header.
        options["countdown"] = 0
        group_id, members = header_result_args
        if type(members) in (list, tuple):
            super().apply_chord(header_result_args, body, **options)
        else:  # A generator's first tasks should start before it has yielded the last.
            self._unsent_unlocks[group_id] = partial(
                self.fallback_chord_unlock, body=body, **options
            )

    def on_group_sent(self, result: Any) -> None:
        if send_unlock := self._unsent_unlocks.pop(result.id, None):
            send_unlock(result)

    def add_to_chord(self, chord_id: str, result: Any) -> None:
        chords.add(chord_id, result)

    def _get_task_meta_for(self, task_id: str) -> Any:
        return self._decoded(self._read_ahead.get(task_id) or status.of(task_id))

    def _decoded(self, task: TaskStatus) -> Any:
        meta = {"task_id": task.task_id, "traceback": None, "children": [], **self._meta(task)}
        if task.finished_at and meta["status"] in states.READY_STATES:
            meta["date_done"] = task.finished_at.isoformat()
        if task.job and self.app.conf.result_extended and meta["status"] != states.PENDING:
            meta |= _extended(task.job)
        return self.meta_from_decoded(message.from_json(meta))

    def _meta(self, task: TaskStatus) -> dict[str, Any]:
        noted: dict[str, Any] = task.note or PENDING
        if task.job is None or (task.state == State.SUCCEEDED and task.result == message.NO_RESULT):
            is_revoked = task.revoked and noted["status"] in UNSTARTED
            return self._raised(TaskRevokedError("revoked")) if is_revoked else noted
        if is_reported(task):
            return noted
        is_fresh = task.noted_by_last_attempt
        if task.state == State.SUCCEEDED:
            children = noted.get("children", []) if is_fresh else []
            result = message.unpack(task.result)
            return {"status": states.SUCCESS, "result": result, "children": children}
        awaits_hooks = _awaits_hooks(task)
        if task.state in FINAL and not awaits_hooks:
            return self._raised(error_of(task.job, revoked=task.revoked))
        is_running = task.state == State.RUNNING or awaits_hooks
        if is_running and not is_fresh and self._tracks_start(task.type):
            return {"status": states.STARTED, "result": {}}
        return PENDING if noted["status"] in states.READY_STATES else noted

    def _tracks_start(self, name: str | None) -> bool:
        return bool(
            getattr(self.app.tasks.get(name), "track_started", None)
            or self.app.conf.task_track_started
        )

    def _raised(self, error: Exception) -> dict[str, Any]:
        state = states.REVOKED if isinstance(error, TaskRevokedError) else states.FAILURE
        return {"status": state, "result": self.prepare_exception(error)}

    def _store_result(
        self, task_id: str, result: Any, state: str, traceback: str | None = None, **more: Any
    ) -> None:
        is_a_start = isinstance(result, dict) and result.keys() == _OF_A_START
        if state == states.STARTED and is_a_start and current.id is not None:
            return  # The tracer's. The job says as much, which spares each task a connection.
        request = more.get("request")
        meta = message.to_json(self._get_result_meta(result, state, traceback, request))  # type: ignore[attr-defined]
        if self._author or current.id is None:
            job_id, attempt = self._author or (None, None)
            status.note(task_id, meta=meta, job_id=job_id, attempt=attempt)
            return
        try:
            status.note(task_id, meta=meta, job_id=current.id, attempt=current.attempt)
        except Error as error:  # The job's own outcome still gets through.
            self.lost_notes += 1
            log.warning("Could not store the state %s: %s", state, error)

    def mark_as_done(
        self,
        task_id: str,
        result: Any,
        request: Any = None,
        store_result: bool = True,
        state: str = states.SUCCESS,
    ) -> None:
        if current.id is None or request is None or request.is_eager:
            super().mark_as_done(task_id, result, request, store_result, state)
            return
        if store_result:
            # The job carries the result. One that cannot be encoded has to fail in the tracer.
            message.to_json(self.prepare_value(result))
            if request.children:
                self.store_result(task_id, None, state, request=request)
        super().mark_as_done(task_id, result, request, False, state)

    def mark_as_failure(self, *args: Any, **options: Any) -> None:
        """Noted even with `ignore_result`: the note shows that the failure has been passed on."""
        request = options.get("request")
        if request and not request.is_eager and current.id is not None:
            options["store_result"] = True
        super().mark_as_failure(*args, **options)

    def _forget(self, task_id: str) -> None:
        task = status.of(task_id)
        job, attempt = (task.job, task.attempts_ended) if task.finished_at else (None, None)
        status.note(task_id, meta=None, job_id=job, attempt=attempt)

    def _save_group(self, group_id: str, result: Any) -> Any:
        status.note(f"group:{group_id}", meta=result.as_tuple())
        return result

    def _restore_group(self, group_id: str) -> dict[str, Any] | None:
        members = status.of(f"group:{group_id}").note
        return {"result": result_from_tuple(members, self.app)} if members else None

    def _delete_group(self, group_id: str) -> None:
        status.note(f"group:{group_id}", meta=None)


def is_reported(task: TaskStatus) -> bool:
    """Whether the note has the last word: Celery has dealt with the failure, or forgotten it."""
    final = (states.FAILURE, states.REVOKED, states.PENDING)
    return task.noted_by_last_attempt and (task.note or PENDING)["status"] in final


def _awaits_hooks(task: TaskStatus) -> bool:
    """Whoever sees a task fail may count on its hooks, as to have released a lock."""
    if task.state != State.FAILED or task.revoked or task.finished_at is None:
        return False
    return (task.read_at - task.finished_at).total_seconds() < _HOOK_SECONDS


@status.joining
def error_of(job_id: int, *, revoked: bool) -> Exception:
    """Why a job did not succeed."""
    job = Job.objects.defer("args").get(id=job_id)
    if job.state == State.CANCELLED or revoked:
        return TaskRevokedError("revoked" if revoked else job.reason)
    last = Attempt.objects.filter(job=job, number=job.attempts_ended).first()
    if last and last.outcome == Outcome.TIMED_OUT:
        return TimeLimitExceeded(job.options.timeout)
    if last and last.outcome in (Outcome.FAILED, Outcome.ABORTED, Outcome.RETRY):
        return JobFailed(job.pk, job.state, job.error, last.traceback)
    return WorkerLostError(job.error)


@status.joining
def _extended(job_id: int) -> dict[str, Any]:
    job = Job.objects.defer("result").get(id=job_id)
    sent = Message.stored(**job.args)
    return {
        "name": job.type,
        "args": sent.args,
        "kwargs": sent.kwargs,
        "retries": sent.request["retries"] + job.retry_counters.get("retries_asked", 0),
        "queue": sent.request["delivery_info"]["routing_key"],
    }


@status.joining
def _refuse_endless_wait(task_id: str) -> None:
    if connection.get_autocommit():
        return
    if job := status.of(task_id).job:
        jobs = Job.objects.filter(id=job)
    else:  # A later step of a canvas is named by the job that leads to it.
        jobs = Job.objects.filter(created_at__gte=TransactionNow(), args__contains=task_id)
    polling.refuse_endless_wait(jobs)
