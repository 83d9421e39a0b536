"""The result backend while some tasks still run on Celery's own workers.

Those workers write to the project's `result_backend`, as before. Readers look in both places.
"""

from functools import cached_property
from typing import Any

from celery import states
from celery.app import backends
from celery.backends.rpc import RPCBackend

from shunter import current
from shunter.protocol.states import UNFINISHED
from shunter_jobs.contrib.celery.results import JobResults
from shunter_jobs.store.celery_tasks import TaskStatus

_JOINED_BY_UNLOCK = "shunter_unlock"  # an option of a chord's body


class BothBackends(JobResults):
    @cached_property
    def _old(self) -> Any:
        if not self.app.conf.result_backend:
            return None
        found: Any = backends.by_url(self.app.conf.result_backend, self.app.loader)
        kind, url = found
        return kind(app=self.app, url=url)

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

    def _decoded(self, task: TaskStatus) -> Any:
        ours = super()._decoded(task)
        # A revocation comes too late for a task that has started on the old workers.
        is_open = ours["status"] not in (states.SUCCESS, states.FAILURE)
        if self._old and is_open and task.state not in UNFINISHED:
            theirs = self._old.get_task_meta(task.task_id)
            yields = (
                (states.PENDING, states.RETRY)
                if ours["status"] == states.REVOKED
                else (states.PENDING,)
            )
            if theirs["status"] not in yields:
                return theirs
        return ours

    def _forget(self, task_id: str) -> None:
        super()._forget(task_id)
        if self._old and self._old.persistent:
            self._old.forget(task_id)

    def _restore_group(self, group_id: str) -> Any:
        return super()._restore_group(group_id) or (
            self._old and self._old.get_group_meta(group_id)
        )
