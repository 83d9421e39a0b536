"""Django's tasks as jobs."""

import math
import re
import socket
import traceback
from dataclasses import replace
from datetime import datetime
from functools import cached_property, partial
from typing import Any, ParamSpec, TypeVar
from uuid import uuid4

from django.tasks import DEFAULT_TASK_QUEUE_NAME, signals
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.base import Task, TaskContext, TaskError, TaskResult, TaskResultStatus
from django.tasks.exceptions import TaskResultDoesNotExist
from django.utils import timezone
from django.utils.json import normalize_json
from django.utils.module_loading import import_string

from shunter import Fail, JobFailed, JobType, NotFound, current, job
from shunter.client import backend
from shunter.client.records import Record
from shunter.protocol.options import parse_options
from shunter.protocol.spec import DEFAULT_PRIORITY, Options
from shunter.protocol.states import State
from shunter_jobs.contrib import calls
from shunter_jobs.maintenance.task_failures import DJANGO_HELPER, DJANGO_KEY_PREFIX

P = ParamSpec("P")
R = TypeVar("R")

_STATUSES = {
    State.RUNNING: TaskResultStatus.RUNNING,
    State.SUCCEEDED: TaskResultStatus.SUCCESSFUL,
    State.FAILED: TaskResultStatus.FAILED,
    State.CANCELLED: TaskResultStatus.FAILED,
}

# By path. Django makes a backend for each thread, and they share these.
_known: dict[str, tuple["Task[..., Any]", JobType[..., Any]]] = {}


class ShunterBackend(BaseTaskBackend):
    """Its OPTIONS are job options, such as `retries`, for all of its tasks."""

    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    @cached_property
    def _defaults(self) -> Options:
        of_a_job = self.options.keys() & set(Options.__struct_fields__)
        return parse_options({name: self.options[name] for name in of_a_job})

    def validate_task(self, task: "Task[..., Any]") -> None:
        """Django calls this as a task is defined, which is how a worker learns of it."""
        super().validate_task(task)
        if task.module_path not in _known:
            made = calls.job_type(task.module_path, task.func, partial(_run, task), **self.options)
            _known[task.module_path] = task, made

    def enqueue(
        self, task: "Task[P, R]", args: list[Any], kwargs: dict[str, Any]
    ) -> "TaskResult[P, R]":
        self.validate_task(task)
        request = {
            "backend": self.alias,
            "priority": task.priority,
            "queue_name": task.queue_name,
            "run_after": task.run_after and task.run_after.isoformat(),
            "enqueued_at": timezone.now().isoformat(),
        }
        plain: Any = normalize_json([args, kwargs])
        args, kwargs = plain
        submission = calls.submission(
            _known[task.module_path][1],
            args,
            kwargs,
            request,
            self._defaults,  # The type has those of the backend that the task was defined with.
            idempotency_key=f"{DJANGO_KEY_PREFIX}{uuid4().hex}",
            priority=_priority(task.priority) if task.priority else None,
            group=calls.group_for(task.queue_name, DEFAULT_TASK_QUEUE_NAME),
            start_at=task.run_after,
        )
        result = _result(task, backend.chosen().submit(submission), args, kwargs, request)
        signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> "TaskResult[..., Any]":
        return _stored_result(result_id)


def _stored_result(result_id: str) -> "TaskResult[..., Any]":
    try:
        record = backend.chosen().job(backend.parse_id("job", result_id))
        task = import_string(record["type"]) if "request" in record["args"] else None
    except (NotFound, ImportError):
        task = None
    if not isinstance(task, Task):
        raise TaskResultDoesNotExist(result_id)
    attempts = [*record["attempts"], *filter(None, [record["running"]])]
    errors = [_error(attempt) for attempt in record["attempts"] if attempt["error"]]
    status = _STATUSES.get(record["state"], TaskResultStatus.READY)
    if record["state"] == State.CANCELLED or (status is TaskResultStatus.FAILED and not errors):
        errors.append(_error({"error": record["error"] or record["reason"], "traceback": None}))
    result: TaskResult[..., Any] = replace(
        _result(task, record["id"], **record["args"]),
        status=status,
        started_at=_moment(record["started_at"]),
        finished_at=_moment(record["finished_at"]),
        last_attempted_at=_moment(attempts[-1]["started_at"]) if attempts else None,
        errors=errors,
        worker_ids=[attempt["worker"] for attempt in attempts],
    )
    object.__setattr__(result, "_return_value", record["result"])
    return result


@job(name=DJANGO_HELPER)
def pass_on_failure() -> None:
    """Send `task_finished` for a task that timed out, was killed or was cancelled."""
    [parent] = current.parents
    result = _stored_result(str(parent.id))
    if result.status is TaskResultStatus.FAILED:
        try:
            raise JobFailed(parent.id, parent.state, parent.error, "")
        except JobFailed:  # Receivers, Django's own among them, log the exception being handled.
            signals.task_finished.send(ShunterBackend, task_result=result)


def _run(
    task: "Task[..., Any]", args: list[Any], kwargs: dict[str, Any], request: dict[str, Any]
) -> Any:
    result = replace(
        _result(task, current.id, args, kwargs, request),
        status=TaskResultStatus.RUNNING,
        started_at=timezone.now(),
        last_attempted_at=timezone.now(),
        worker_ids=[socket.gethostname()] * current.attempt,
    )
    signals.task_started.send(ShunterBackend, task_result=result)
    context = [TaskContext(task_result=result)] if task.takes_context else []
    try:
        value = normalize_json(task.call(*context, *args, **kwargs))
    except Fail:
        raise  # The job is aborted, which `pass_on_failure` reports.
    except Exception as error:
        raised = TaskError(
            exception_class_path=_path(type(error)), traceback=traceback.format_exc()
        )
        _announce_end(replace(result, status=TaskResultStatus.FAILED, errors=[raised]), None)
        raise
    _announce_end(replace(result, status=TaskResultStatus.SUCCESSFUL), value)
    return value


def _announce_end(result: "TaskResult[..., Any]", value: Any) -> None:
    result = replace(result, finished_at=timezone.now())
    object.__setattr__(result, "_return_value", value)
    signals.task_finished.send(ShunterBackend, task_result=result)


def _result(
    task: "Task[P, R]",
    job_id: int | None,
    args: list[Any],
    kwargs: dict[str, Any],
    request: dict[str, Any],
) -> "TaskResult[P, R]":
    """The result as it is when enqueued. A job from a form or a schedule has no request."""
    as_sent = task.using(
        priority=request.get("priority"),
        queue_name=request.get("queue_name"),
        run_after=_moment(request.get("run_after")),
        backend=request.get("backend"),
    )
    return TaskResult(
        task=as_sent,
        id=str(job_id),
        status=TaskResultStatus.READY,
        enqueued_at=_moment(request.get("enqueued_at")),
        started_at=None,
        finished_at=None,
        last_attempted_at=None,
        args=args,
        kwargs=kwargs,
        backend=as_sent.backend,
        errors=[],
        worker_ids=[],
    )


def _error(attempt: Record) -> TaskError:
    """An attempt's error starts with the class's name, and its traceback adds the module."""
    name = re.escape(attempt["error"].partition(":")[0])
    printed = re.findall(
        rf"^(?:  \| )?([\w.<>]+\.)?({name})(?::|$)", attempt["traceback"] or "", re.M
    )
    path = f"{printed[-1][0] or 'builtins.'}{printed[-1][1]}" if printed else _path(JobFailed)
    return TaskError(exception_class_path=path, traceback=attempt["traceback"] or attempt["error"])


def _priority(priority: int) -> int:
    """From -100 to 100 onto 1 to 10. Only the default stays the default."""
    steps = math.ceil(priority / 20) if priority > 0 else math.floor(priority / 25)
    return DEFAULT_PRIORITY + steps


def _moment(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None


def _path(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"
