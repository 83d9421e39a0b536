"""A task's status: its newest job says most, and a note adds what only Celery has.

Reads join the caller's transaction, so that they see the calls made in it. Notes never do: others
must see progress and revocations at once, and a rollback must not take them back.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ParamSpec, TypeVar

from celery.utils.functional import maybe_list
from celery.worker.state import REVOKE_EXPIRES

from shunter.protocol.states import UNFINISHED
from shunter_jobs.contrib.connections import async_safe
from shunter_jobs.contrib.transactions import outside_transaction, reconnecting
from shunter_jobs.store import celery_tasks
from shunter_jobs.store.celery_tasks import TaskStatus

P = ParamSpec("P")
R = TypeVar("R")


def joining(function: Callable[P, R]) -> Callable[P, R]:
    """For what is safe to repeat, and belongs in the caller's transaction."""
    return async_safe(reconnecting(function))


def at_once(function: Callable[P, R]) -> Callable[P, R]:
    """For what is safe to repeat, and is committed whatever becomes of that transaction."""
    return async_safe(outside_transaction()(reconnecting(function)))


of_each = joining(celery_tasks.statuses)
note_each = at_once(celery_tasks.write_notes)
append = at_once(celery_tasks.append_to_note)


def of(task_id: str) -> TaskStatus:
    [found] = of_each([task_id]).values()
    return found


def note(task_id: str, **values: Any) -> None:
    note_each([task_id], **values)


def unfinished_jobs(task_ids: Iterable[str]) -> list[int]:
    found = of_each(list(task_ids)).values()
    return [each.job for each in found if each.job and each.state in UNFINISHED]


def stamp_keys(stamps: Mapping[str, Any]) -> Iterator[str]:
    """Where it is noted that tasks with one of these stamps are revoked."""
    for header, values in stamps.items():
        for value in maybe_list(values) or ():
            yield f"stamp:{json.dumps([header, value], sort_keys=True, default=str)}"


def is_revoked(task_id: str, stamps: Mapping[str, Any]) -> bool:
    """By its id, or lately by a stamp. Unlike an id, a stamp may be meant for later tasks too."""
    found = of_each([task_id, *stamp_keys(stamps)]).values()
    return any(
        each.revoked
        and each.noted_at
        and (
            each.task_id == task_id
            or (each.read_at - each.noted_at).total_seconds() < REVOKE_EXPIRES
        )
        for each in found
    )
