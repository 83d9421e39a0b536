"""The header of a chord, which Celery's `chord_unlock` task waits for."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from shunter_jobs.contrib.celery import status
from shunter_jobs.contrib.celery.message import Message
from shunter_jobs.store.celery_tasks import TaskStatus

UNLOCK = "celery.chord_unlock"


def add(group_id: str, result: Any) -> None:
    status.append(_additions_key(group_id), result.as_tuple())


def header_ids(unlock: Message) -> Iterator[str]:
    return task_ids(unlock.kwargs["result"])


def task_ids(results: Iterable[Any]) -> Iterator[str]:
    """The tasks in these values of `AsyncResult.as_tuple()`, with the steps that lead to them."""
    pending = list(results)
    while pending:
        (task_id, parent), members = pending.pop()
        pending += filter(None, [parent, *(members or ())])
        yield task_id


@contextmanager
def header_read(backend: Any, unlock: Message) -> Iterator[Message]:
    """Gives the message with what `add_to_chord` has added, while its tasks are read ahead.

    A task adds before it ends, so one query that reads both misses no addition.
    """
    key = _additions_key(unlock.args[0])
    while True:
        header = unlock.kwargs["result"]
        found = status.of_each([key, *task_ids(header)])
        known = {task_id for (task_id, _), _ in header}
        added = {each[0][0]: each for each in found[key].note or () if each[0][0] not in known}
        if not added:
            break
        unlock = replace(unlock, kwargs=unlock.kwargs | {"result": [*header, *added.values()]})
    with backend.reading_ahead(found):
        yield _with_parent(unlock, (found[task_id] for task_id in known))


def _with_parent(unlock: Message, header: Iterable[TaskStatus]) -> Message:
    """As on Redis, the body's parent is the task that ended last, and not `chord_unlock`."""
    ends = [(task.finished_at, task.task_id) for task in header if task.finished_at]
    group_id, body = unlock.args
    options = body["options"] | ({"parent_id": max(ends)[1]} if ends else {})
    return replace(unlock, args=[group_id, body | {"options": options}])


def _additions_key(group_id: str) -> str:
    return f"chord:{group_id}"
