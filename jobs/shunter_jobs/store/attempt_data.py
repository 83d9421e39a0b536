"""What an attempt sends before its end is recorded: output, progress and slices of children."""

from typing import Any

from msgspec import Struct

from shunter.protocol.wire import Progress
from shunter_jobs.store import sql


class NewOutput(Struct):
    job: int
    attempt: int
    place: int
    text: str
    worker: str
    running: bool


def save_output(pieces: list[NewOutput]) -> None:
    """Only the worker that runs an attempt, or ran it, adds to its log."""
    sql.run(
        """
        INSERT INTO shunter_logpiece (job_id, attempt, position, text)
        SELECT job, attempt, place, text FROM json_to_recordset(%(pieces)s) AS piece(
            job bigint, attempt int, place bigint, text text, worker text, running bool
        )
        WHERE running OR EXISTS (
            SELECT FROM shunter_attempt
            WHERE job_id = job AND number = attempt AND worker_id = worker
        )
        ON CONFLICT DO NOTHING
        """,
        pieces=sql.as_json(pieces),
    )


def save_progress(latest: list[Progress]) -> None:
    """A grant that is locked is being closed, so its progress no longer matters."""
    rows: dict[int, dict[str, Any]] = {}
    for each in latest:
        row = rows.setdefault(each.grant, {"id": each.grant, "note": "", "jobs": {}})
        if each.job is None:
            row.update(part=each.fraction, note=each.note)
        else:
            row["jobs"][each.job] = each.fraction, each.note
    sql.run(
        """
        UPDATE shunter_grant
        SET progress = part, progress_note = note, progress_by_job = progress_by_job || jobs
        FROM json_to_recordset(%(rows)s) AS given(id bigint, part float, note text, jobs jsonb)
        WHERE shunter_grant.id = (
            SELECT id FROM shunter_grant WHERE id = given.id FOR NO KEY UPDATE SKIP LOCKED
        )
        """,
        rows=sql.as_json(list(rows.values())),
    )
