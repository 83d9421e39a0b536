"""The result backends of a project that has, or had, Celery's own workers.

Those workers write to the project's `result_backend`. Readers look in both places.
"""

import logging
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property
from typing import Any

from celery import states
from celery.app import backends
from celery.backends.rpc import RPCBackend
from django.db import connection, transaction

from shunter import current
from shunter.protocol.states import UNFINISHED
from shunter_jobs.contrib.celery.results import JobResults
from shunter_jobs.contrib.connections import async_safe
from shunter_jobs.store.celery_tasks import TaskStatus

log = logging.getLogger(__name__)

_JOINED_BY_UNLOCK = "shunter_unlock"  # an option of a chord's body
_REST_SECONDS = 60  # for an old backend that has failed

_rests_until: dict[str, float] = {}  # By address, since each thread has a backend of its own.


class WithOldResults(JobResults):
    """Every task has moved. The old backend knows only of those that never were jobs."""

    @cached_property
    def _old(self) -> Any:
        if not self.app.conf.result_backend:
            return None
        found: Any = backends.by_url(self.app.conf.result_backend, self.app.loader)
        kind, url = found
        return kind(app=self.app, url=url)

    def _ask_old(self, question: Callable[[Any], Any]) -> Any:
        """Its server or its package may be gone by now, which must not fail any task."""
        address = self.app.conf.result_backend
        if not address or time.monotonic() < _rests_until.get(address, 0):
            return None
        try:
            return None if isinstance(self._old, RPCBackend) else _guarded(question, self._old)
        except Exception as error:
            _rests_until[address] = time.monotonic() + _REST_SECONDS
            log.warning(
                "Cannot read results from before the switch (%r). "
                "If you need none, remove Celery's setting result_backend.",
                error,
            )
            return None

    def _may_be_old(self, task: TaskStatus) -> bool:
        return task.job is None

    def _decoded(self, task: TaskStatus) -> Any:
        ours = super()._decoded(task)
        # A revocation comes too late for a task that has started on the old workers.
        is_open = ours["status"] not in (states.SUCCESS, states.FAILURE)
        if is_open and self._may_be_old(task):
            theirs = self._ask_old(lambda old: old.get_task_meta(task.task_id))
            yields = (
                (states.PENDING, states.RETRY)
                if ours["status"] == states.REVOKED
                else (states.PENDING,)
            )
            if theirs and theirs["status"] not in yields:
                return theirs
        return ours

    def _forget(self, task_id: str) -> None:
        super()._forget(task_id)
        self._ask_old(lambda old: old.persistent and old.forget(task_id))

    def _restore_group(self, group_id: str) -> Any:
        ours = super()._restore_group(group_id)
        return ours or self._ask_old(lambda old: old.get_group_meta(group_id))

    def _delete_group(self, group_id: str) -> None:
        super()._delete_group(group_id)
        self._ask_old(lambda old: old.persistent and old.delete_group(group_id))


class BothBackends(WithOldResults):
    """Some tasks still run on Celery's own workers."""

    @property
    def supports_autoexpire(self) -> bool:  # type: ignore[override]
        return not self._old or bool(self._old.supports_autoexpire)

    def on_broker_call(self, producer: Any, task_id: str) -> None:
        if isinstance(self._old, RPCBackend):  # It declares the queue for the reply.
            self._old.on_task_call(producer, task_id)

    def store_result(self, task_id: str, result: Any, *args: Any, **options: Any) -> Any:
        if current.id is not None:
            return super().store_result(task_id, result, *args, **options)
        return self._old.store_result(task_id, result, *args, **options) if self._old else result

    def apply_chord(self, header_result_args: Any, body: Any, **options: Any) -> None:
        """Only `chord_unlock` can see a header's jobs and its other tasks."""
        body.options[_JOINED_BY_UNLOCK] = True
        super().apply_chord(header_result_args, body, **options)

    def on_chord_part_return(self, request: Any, *args: Any, **options: Any) -> None:
        """A chord that began before the switch is still counted by the old backend."""
        if self._old and not request.chord["options"].get(_JOINED_BY_UNLOCK):
            self._old.on_chord_part_return(request, *args, **options)

    def cleanup(self) -> None:
        if self._old:
            self._old.cleanup()

    def _ask_old(self, question: Callable[[Any], Any]) -> Any:
        return question(self._old) if self._old else None

    def _may_be_old(self, task: TaskStatus) -> bool:
        return task.state not in UNFINISHED


@async_safe
def _guarded(question: Callable[[Any], Any], old: Any) -> Any:
    """For `django-db`, whose failure would spoil the caller's transaction."""
    with transaction.atomic() if connection.in_atomic_block else nullcontext():
        return question(old)
