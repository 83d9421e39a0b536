"""Celery's remote control, answered from Shunter's tables."""

from collections.abc import Callable, Collection
from datetime import timedelta
from typing import Any

from celery.app.control import Control
from celery.utils.functional import maybe_list
from django.db.models.functions import Now

from shunter.protocol.spec import DEFAULT_GROUP
from shunter.protocol.states import UNFINISHED, WAITING, State
from shunter_jobs import conf
from shunter_jobs.contrib import calls
from shunter_jobs.contrib.celery import routing, status
from shunter_jobs.contrib.celery.app import Unsupported
from shunter_jobs.contrib.celery.message import Message
from shunter_jobs.models import Job, Worker
from shunter_jobs.services import control
from shunter_jobs.store import celery_tasks, sql

_INSTEAD = "Use the admin, or `shunter list`, `cancel`, `pause`, `workers` and `drain`."
_ENDING_SIGNALS = (None, "TERM", "KILL", "15", "9")

Answer = Callable[[Worker], Any]


class JobControl(Control):
    app: Any

    def broadcast(  # type: ignore[override]
        self,
        command: str,
        arguments: dict[str, Any] | None = None,
        destination: list[str] | None = None,
        **options: Any,
    ) -> Any:
        """While some tasks have not moved, Celery's own workers get each command too."""
        answer = self._carry_out(command, destination, arguments or {})
        replies = []
        if answer and options.get("reply"):
            workers = _live_workers().items()
            replies = [
                {node: answer(it)} for node, it in workers if node in (destination or [node])
            ]
            replies = replies[: options.get("limit")]
            for each in replies if options.get("callback") else ():
                options["callback"](each)
        if routing.is_partial(self.app):
            replies += super().broadcast(command, arguments, destination, **options) or []
        return replies if options.get("reply") else None

    def purge(self, connection: Any = None) -> int:
        if not routing.is_partial(self.app):
            raise Unsupported("purge", _INSTEAD)
        return super().purge(connection)

    discard_all = purge

    def _carry_out(self, command: str, destination: Any, given: dict[str, Any]) -> Answer | None:
        if command == "ping":
            return lambda worker: {"ok": "pong"}
        if command == "active_queues":
            return self._queues_of
        if command == "registered":
            return lambda worker: sorted(n for n in worker.types if not n.startswith("celery."))
        if command == "revoke":
            task_ids = list(map(str, maybe_list(given["task_id"])))
            self._revoke(task_ids, destination, given)
            return lambda worker: {"ok": f"tasks {set(task_ids)} flagged as revoked"}
        if command == "revoke_by_stamped_headers":
            stamps = given["headers"]
            if isinstance(stamps, list):  # from the command line
                stamps = dict(each.split("=", 1) for each in stamps)
            keys = set(status.stamp_keys(stamps))
            self._revoke([*keys, *_stamped_tasks(stamps, keys)], destination, given)
            done = "revoked" if given.get("terminate") else "flagged as revoked, but not terminated"
            return lambda worker: {"ok": f"headers {stamps} {done}"}
        if not routing.is_partial(self.app):
            raise Unsupported(f"the control command {command}", _INSTEAD)
        return None

    def _revoke(self, task_ids: list[str], destination: Any, given: dict[str, Any]) -> None:
        signal = given.get("signal")
        ends = (signal and str(signal).upper().removeprefix("SIG")) in _ENDING_SIGNALS
        if destination or not ends:
            if routing.is_partial(self.app) and not status.unfinished_jobs(task_ids):
                return
            feature = "a destination" if destination else f"the signal {signal}"
            raise Unsupported(f"revoke with {feature}", "Leave it out.")
        status.note_each(task_ids, revoked=True)  # for the steps and retries yet to be sent
        states = UNFINISHED if given.get("terminate") else WAITING
        jobs = _cancellable(status.unfinished_jobs(task_ids), states)
        if jobs and (uncommitted := jobs - status.at_once(_cancel)(jobs, states)):
            status.joining(_cancel)(uncommitted, states)  # The caller's transaction has sent them.

    def _queues_of(self, worker: Worker) -> list[dict[str, Any]]:
        default, known = self.app.conf.task_default_queue, self.app.amqp.queues
        groups = {name: calls.group_for(name, default) for name in (default, *known)}
        served = [name for name, group in groups.items() if group in (None, *worker.groups)]
        served += [
            group for group in worker.groups if group not in (DEFAULT_GROUP, *groups.values())
        ]
        return [
            {"name": name, "routing_key": name, "exchange": {"name": ""}}
            for name in served
            if routing.queue_moves(self.app, name)
        ]


@status.joining
def _live_workers() -> dict[str, Worker]:
    """With no dispatcher none is heard, and none would be given a task."""
    lately = Now() - timedelta(seconds=conf.lost_after())
    heard = Worker.objects.filter(ended_at=None, seen_at__gt=lately).order_by("started_at")
    return {f"celery@{worker.name}": worker for worker in heard}


@status.joining
def _stamped_tasks(stamps: dict[str, Any], keys: set[str]) -> list[str]:
    jobs = Job.objects.filter(
        state__in=UNFINISHED, idempotency_key__startswith=celery_tasks.KEY_PREFIX, owner=None
    )
    found = []
    for header in stamps:
        named = jobs.filter(args__contains=sql.as_json(header)[1:-1])
        for arguments in named.values_list("args", flat=True).iterator():
            sent = Message.stored(**arguments)
            if not keys.isdisjoint(status.stamp_keys(sent.stamps)):
                found.append(sent.request["id"])
    return found


@status.joining
def _cancellable(ids: list[int], states: Collection[State]) -> set[int]:
    """It leaves out those that the caller's transaction has cancelled, and so holds a lock on."""
    jobs = Job.objects.filter(id__in=ids, state__in=states, cancel_requested=False)
    return set(jobs.values_list("id", flat=True))


def _cancel(ids: set[int], states: Collection[State]) -> set[int]:
    """Returns those that this connection sees."""
    jobs = Job.objects.filter(id__in=ids)
    control.cancel(jobs.filter(state__in=states), None)
    return set(jobs.values_list("id", flat=True))
