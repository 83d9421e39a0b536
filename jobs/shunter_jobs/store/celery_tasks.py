"""The status of Celery tasks: each one's newest job, and its note."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models.functions import Now
from msgspec import json

from shunter.protocol.states import FINAL
from shunter_jobs.models import CeleryNote
from shunter_jobs.store import sql

KEY_PREFIX = "celery:"


@dataclass(frozen=True)
class TaskStatus:
    task_id: str
    job: int | None
    type: str | None
    state: str | None
    result_json: str | None
    attempts_ended: int | None
    finished_at: datetime | None
    note_json: str | None
    noted_by_job: int | None
    noted_by_attempt: int | None
    noted_at: datetime | None
    revoked: bool
    read_at: datetime

    @property
    def result(self) -> Any:
        return json.decode(self.result_json or "null")

    @property
    def note(self) -> Any:
        return json.decode(self.note_json or "null")

    @property
    def noted_by_last_attempt(self) -> bool:
        last = (self.attempts_ended or 0) + (self.state not in FINAL)
        return (self.noted_by_job, self.noted_by_attempt) == (self.job, last)


def new_key(task_id: str) -> str:
    """For a job of this task. Its retries and replacements share its id, and callers reuse ids."""
    return f"{KEY_PREFIX}{task_id}:{secrets.randbelow(10**12)}"


def statuses(task_ids: Iterable[str]) -> dict[str, TaskStatus]:
    # In the order of bytes, a colon follows the digits.
    found = sql.fetch(
        TaskStatus,
        """
        SELECT task AS task_id, job.id AS job, type, state, result AS result_json, attempts_ended,
            finished_at, meta AS note_json, job_id AS noted_by_job, attempt AS noted_by_attempt,
            written_at AS noted_at, revoked IS TRUE AS revoked, statement_timestamp() AS read_at
        FROM unnest(%(tasks)s::text[]) task
        LEFT JOIN shunter_celerynote ON task_id = task
        LEFT JOIN LATERAL (
            SELECT * FROM (
                SELECT id, type, state, result, attempts_ended, finished_at FROM shunter_job
                WHERE owner_id IS NULL AND idempotency_key <> ''
                    AND idempotency_key > %(prefix)s || task || ':'
                    AND idempotency_key < %(prefix)s || task || '::'
                    AND rtrim(idempotency_key, '0123456789') = %(prefix)s || task || ':'
                OFFSET 0
            ) keyed ORDER BY id DESC LIMIT 1
        ) job ON true
        """,
        tasks=list(map(_storable, task_ids)),
        prefix=KEY_PREFIX,
    )
    return {status.task_id: status for status in found}


def write_notes(task_ids: Iterable[str], **values: Any) -> None:
    """Set these columns of each task's note."""
    unique = sorted(set(map(_storable, task_ids)))  # One order, so that writers never deadlock.
    CeleryNote.objects.bulk_create(
        [CeleryNote(task_id=task_id, written_at=Now(), **values) for task_id in unique],
        batch_size=sql.CHUNK,
        update_conflicts=True,
        unique_fields=["task_id"],
        update_fields=["written_at", *values],
    )


def append_to_note(key: str, item: Any) -> None:
    """For a note that holds a list."""
    sql.run(
        """
        INSERT INTO shunter_celerynote AS note (task_id, meta, revoked)
        VALUES (%(key)s, %(items)s, false)
        ON CONFLICT (task_id) DO UPDATE SET meta = (note.meta::jsonb || excluded.meta::jsonb)::text
        """,
        key=key,
        items=sql.as_json([item]),
    )


def _storable(task_id: str) -> str:
    return str(task_id).replace("\0", "\ufffd")
