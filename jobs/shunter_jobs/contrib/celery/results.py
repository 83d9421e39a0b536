"""Celery's result backend, which tells how tasks stand in Celery's terms."""

import json
import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from celery import exceptions, states
from celery.backends.base import BaseBackend
from celery.exceptions import TaskRevokedError, TimeLimitExceeded, WorkerLostError
from celery.result import result_from_tuple
from django.contrib.postgres.functions import TransactionNow
from django.db import DatabaseError, connection

from shunter import JobFailed, current
from shunter.protocol.states import FINAL, Outcome, State
from shunter_jobs.contrib.celery import message, status
from shunter_jobs.contrib.celery.status import PENDING, TaskStatus
from shunter_jobs.contrib.connections import async_safe
from shunter_jobs.models import Attempt, Job
from shunter_jobs.queries import polling

log = logging.getLogger(__name__)

# The result of a job whose task raised `Ignore`, or goes on in another job.
NO_RESULT = {"celery": "no result"}

_OF_A_START = {"pid", "hostname"}


class JobResults(BaseBackend):
    app: Any
    supports_autoexpire = True  # by Shunter's retention
    _read_ahead: dict[str, TaskStatus] = {}

    @contextmanager
    def reading_ahead(self, task_ids: Iterable[str]) -> Iterator[None]:
        """One query for these tasks, after which Celery will ask one by one."""
        self._read_ahead = status.of_each(task_ids)
        try:
            yield
        finally:
            self._read_ahead = {}

    def wait_for(
        self,
        task_id: str,
        timeout: float | None = None,
        interval: float = 0.5,
        no_ack: bool = True,
        on_interval: Callable[[], object] | None = None,
    ) -> Any:
        """Unlike Celery's own, it looks again soon at first."""
        meta: Any = self.get_task_meta(task_id)

        def pause(seconds: float) -> None:
            nonlocal meta
            if on_interval:
                on_interval()
            time.sleep(seconds)
            meta = self.get_task_meta(task_id)

        def is_ready() -> bool:
            return meta["status"] in states.READY_STATES

        if not is_ready():
            _refuse_endless_wait(task_id)
            polling.until(is_ready, timeout, pause)
        if not is_ready():
            raise exceptions.TimeoutError(f"Task {task_id} is still {meta['status']}.")
        return meta

    def apply_chord(self, header_result_args: Any, body: Any, **options: Any) -> None:
        for later in message.signatures(body):
            message.check(self.app, later["task"], later["options"])
        # Celery would wait a second before it first looks at the header.
        super().apply_chord(header_result_args, body, **options | {"countdown": 0})

    def _get_task_meta_for(self, task_id: str) -> Any:
        task = self._read_ahead.get(task_id) or status.of(task_id)
        meta = {"task_id": str(task_id), "traceback": None, "children": [], **self._meta(task)}
        if task.finished_at and meta["status"] in states.READY_STATES:
            meta["date_done"] = task.finished_at.isoformat()
        if task.job and self.app.conf.result_extended:
            meta |= _extended(task.job)
        return self.meta_from_decoded(message.from_json(meta))

    def _meta(self, task: TaskStatus) -> dict[str, Any]:
        noted, result = task.noted, task.result
        if task.job is None or (task.state == State.SUCCEEDED and result == NO_RESULT):
            return self._raised(TaskRevokedError("revoked")) if task.revoked else noted
        is_fresh = task.noted_by_last_attempt
        if is_fresh and noted["status"] in (states.FAILURE, states.PENDING):
            return noted
        if task.state == State.SUCCEEDED:
            children = noted.get("children", []) if is_fresh else []
            return {"status": states.SUCCESS, "result": result, "children": children}
        if task.state in FINAL:
            return self._raised(_error_of(task.job, revoked=task.revoked))
        if task.state == State.RUNNING and not is_fresh and self._tracks_start(task.type):
            return {"status": states.STARTED, "result": {}}
        return PENDING if noted["status"] in states.READY_STATES else noted

    def _tracks_start(self, name: str | None) -> bool:
        return bool(
            getattr(self.app.tasks.get(name), "track_started", None)
            or self.app.conf.task_track_started
        )

    def _raised(self, error: Exception) -> dict[str, Any]:
        return {"status": state_after(error), "result": self.prepare_exception(error)}

    def _store_result(
        self, task_id: str, result: Any, state: str, traceback: str | None = None, **more: Any
    ) -> None:
        if state == states.STARTED and isinstance(result, dict) and result.keys() == _OF_A_START:
            return  # The tracer's. The job says as much, which spares each task a connection.
        request = more.get("request")
        meta = message.to_json(self._get_result_meta(result, state, traceback, request))  # type: ignore[attr-defined]
        if current.id is None:
            status.note(task_id, meta=meta, job_id=None, attempt=None)
            return
        try:
            status.note(task_id, meta=meta, job_id=current.id, attempt=current.attempt)
        except DatabaseError as error:  # The job's own outcome still gets through.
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
        elif store_result:
            # The job carries the result. One that cannot be encoded has to fail in the tracer.
            message.to_json(self.prepare_value(result))
            if request.children:
                self.store_result(task_id, None, state, request=request)

    def mark_as_failure(self, *args: Any, **options: Any) -> None:
        """Noted even with `ignore_result`: the note shows that the failure has been passed on."""
        request = options.get("request")
        if request and not request.is_eager:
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
        members = json.loads(status.of(f"group:{group_id}").note_json or "null")
        return {"result": result_from_tuple(members, self.app)} if members else None

    def _delete_group(self, group_id: str) -> None:
        status.note(f"group:{group_id}", meta=None)


def state_after(error: Exception) -> str:
    return states.REVOKED if isinstance(error, TaskRevokedError) else states.FAILURE


def unreported_error(job_id: int, task_id: str) -> Exception | None:
    """Why a job did not succeed, unless Celery's tracer saw that and has dealt with it."""
    task = status.of(task_id)
    if task.noted_by_last_attempt and task.noted["status"] == states.FAILURE:
        return None
    return _error_of(job_id, revoked=task.revoked)


@async_safe
def _error_of(job_id: int, *, revoked: bool) -> Exception:
    job = Job.objects.defer("args").get(id=job_id)
    if job.state == State.CANCELLED or revoked:
        return TaskRevokedError("revoked" if revoked else job.reason)
    last = Attempt.objects.filter(job=job, number=job.attempts_ended).first()
    if last and last.outcome == Outcome.TIMED_OUT:
        return TimeLimitExceeded(job.options.timeout)
    if last and last.outcome in (Outcome.FAILED, Outcome.ABORTED, Outcome.RETRY):
        return JobFailed(job.pk, job.state, job.error, last.traceback)
    return WorkerLostError(job.error)


@async_safe
def _extended(job_id: int) -> dict[str, Any]:
    job = Job.objects.defer("result").get(id=job_id)
    request = job.args["request"]
    return {
        "name": job.type,
        "args": job.args["args"],
        "kwargs": job.args["kwargs"],
        "retries": request["retries"] + job.retry_counters.get("retries_asked", 0),
        "queue": request["delivery_info"]["routing_key"],
    }


@async_safe
def _refuse_endless_wait(task_id: str) -> None:
    if connection.get_autocommit():
        return
    if job := status.of(task_id).job:
        jobs = Job.objects.filter(id=job)
    else:  # A later step of a canvas is named by the job that leads to it.
        jobs = Job.objects.filter(created_at__gte=TransactionNow(), args__contains=task_id)
    polling.refuse_endless_wait(jobs)
