"""How a task stands. Its newest job says most, and a note adds what only Celery has."""

import secrets
from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple

from celery import states
from django.db.models.functions import Now
from msgspec import json

from shunter.protocol.states import FINAL, UNFINISHED
from shunter_jobs.contrib.connections import async_safe
from shunter_jobs.models import CeleryNote
from shunter_jobs.store import sql

PENDING = {"status": states.PENDING, "result": None}


class TaskStatus(NamedTuple):
    job: int | None
    type: str | None
    state: str | None
    result_json: str | None
    attempts_ended: int | None
    finished_at: datetime | None
    note_json: str | None
    noted_by_job: int | None
    noted_by_attempt: int | None
    revoked: bool

    @property
    def result(self) -> Any:
        return json.decode(self.result_json or "null")

    @property
    def noted(self) -> dict[str, Any]:
        return json.decode(self.note_json, type=dict) if self.note_json else PENDING

    @property
    def noted_by_last_attempt(self) -> bool:
        last = (self.attempts_ended or 0) + (self.state not in FINAL)
        return (self.noted_by_job, self.noted_by_attempt) == (self.job, last)


def new_key(task_id: str) -> str:
    """For a job of this task. Its retries and replacements share its id, and callers reuse ids."""
    return f"celery:{task_id}:{secrets.randbelow(10**12)}"


@async_safe
def of_each(task_ids: Iterable[str]) -> dict[str, TaskStatus]:
    # In the order of bytes, a colon follows the digits.
    rows = sql.run(
        """
        SELECT task, job.id, type, state, result, attempts_ended, finished_at,
            meta, job_id, attempt, revoked IS TRUE
        FROM unnest(%(tasks)s::text[]) task
        LEFT JOIN shunter_celerynote ON task_id = task
        LEFT JOIN LATERAL (
            SELECT * FROM (
                SELECT id, type, state, result, attempts_ended, finished_at FROM shunter_job
                WHERE owner_id IS NULL AND idempotency_key <> ''
                    AND idempotency_key > 'celery:' || task || ':'
                    AND idempotency_key < 'celery:' || task || '::'
                    AND rtrim(idempotency_key, '0123456789') = 'celery:' || task || ':'
                OFFSET 0
            ) keyed ORDER BY id DESC LIMIT 1
        ) job ON true
        """,
        tasks=[str(task_id).replace("\0", "\ufffd") for task_id in task_ids],
    )
    return {task: TaskStatus(*facts) for task, *facts in rows}


def of(task_id: str) -> TaskStatus:
    [standing] = of_each([task_id]).values()
    return standing


def unfinished_jobs(task_ids: Iterable[str]) -> list[int]:
    found = of_each(task_ids).values()
    return [each.job for each in found if each.job and each.state in UNFINISHED]


@async_safe
def note(task_id: str, **values: Any) -> None:
    CeleryNote.objects.bulk_create(
        [CeleryNote(task_id=task_id, written_at=Now(), **values)],
        update_conflicts=True,
        unique_fields=["task_id"],
        update_fields=["written_at", *values],
    )
