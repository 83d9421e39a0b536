"""What an attempt sends before its end is recorded: output, progress and slices of children."""

from collections.abc import Mapping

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


def save_progress(by_grant: Mapping[int, Progress]) -> None:
    rows = [{"id": id, "part": each.fraction, "note": each.note} for id, each in by_grant.items()]
    sql.run(
        """
        UPDATE shunter_grant SET progress = part, progress_note = note
        FROM json_to_recordset(%(rows)s) AS given(id bigint, part float, note text)
        WHERE shunter_grant.id = given.id
        """,
        rows=sql.as_json(rows),
    )
