"""The statements on checkpoints, and on what an attempt that saved progress leaves to its job."""

from collections.abc import Collection, Mapping

from msgspec import Struct

from shunter_jobs.store import sql


class NewCheckpoint(Struct):
    job: int
    attempt: int
    serial: int
    value: str


class Left(Struct):
    """What an attempt that saved progress leaves."""

    job: int
    seconds: float | None  # that need not be spent again
    cursor: int | None  # if it waits: the last serial of its steps that it has seen


class Followed(Struct):
    woken: list[int]  # have news that they had not seen
    to_review: list[int]  # have ended while they waited for children


def save(checkpoints: list[NewCheckpoint]) -> list[int]:
    """One for each job, which the caller has locked. Returns those whose value is new."""
    return sql.column(
        """
        INSERT INTO shunter_checkpoint AS old (job_id, attempt, serial, value)
        SELECT * FROM json_to_recordset(%(rows)s)
            AS given(job bigint, attempt int, serial bigint, value text)
        ON CONFLICT (job_id) DO UPDATE SET attempt = excluded.attempt, serial = excluded.serial,
            value = excluded.value, saved_at = statement_timestamp()
        WHERE (old.attempt, old.serial) < (excluded.attempt, excluded.serial)
            AND old.value <> excluded.value
        RETURNING job_id
        """,
        rows=sql.as_json(checkpoints),
    )


def read(job: int) -> str:
    values = sql.column("SELECT value FROM shunter_checkpoint WHERE job_id = %(job)s", job=job)
    return values[0] if values else "null"


def drop(jobs: Collection[int]) -> None:
    sql.run("DELETE FROM shunter_checkpoint WHERE job_id = ANY(%(ids)s)", ids=sql.as_array(jobs))


def progressed(attempts: Mapping[int, int]) -> set[int]:
    """The jobs whose attempt of that number has saved a checkpoint or a step."""
    return set(
        sql.column(
            """
            SELECT job FROM (
                SELECT key::bigint, value::int FROM json_each_text(%(attempts)s)
            ) given(job, number)
            WHERE number IN (
                (SELECT attempt FROM shunter_checkpoint WHERE job_id = job),
                (SELECT attempt FROM shunter_step WHERE job_id = job ORDER BY serial DESC LIMIT 1)
            )
            """,
            attempts=sql.as_json(attempts),
        )
    )


def follow_attempts(rows: list[Left]) -> Followed:
    """Add up the time, set when waiting jobs wake, and have their new dependencies reviewed.

    The caller has locked the jobs.
    """
    [followed] = sql.fetch_often(
        Followed,
        """
        WITH stored AS (
            UPDATE shunter_job job SET
                saved_seconds = CASE WHEN seconds IS NULL THEN saved_seconds
                    ELSE coalesce(saved_seconds, 0) + least(greatest(seconds, 0), 1e10) END,
                start_at = CASE WHEN cursor IS NULL THEN start_at ELSE (
                    SELECT min(until) FROM shunter_step
                    WHERE job_id = job.id AND finished_at IS NULL
                ) END,
                review_from = least(review_from, (
                    SELECT min(id) - 1 FROM shunter_dependency
                    WHERE job_id = job.id AND open AND (priority IS NULL OR job.state <> 'new')
                ))
            FROM json_to_recordset(%(rows)s) AS given(job bigint, seconds float, cursor bigint)
            WHERE job.id = given.job
            RETURNING id, cursor, review_from, finished_at
        )
        SELECT
            ARRAY(
                SELECT id FROM stored WHERE cursor < 0 OR EXISTS (
                    SELECT FROM shunter_step WHERE job_id = stored.id AND serial > cursor OFFSET 0
                )
            ) AS woken,
            ARRAY(
                SELECT id FROM stored WHERE finished_at IS NOT NULL AND review_from IS NOT NULL
            ) AS to_review
        """,
        rows=sql.as_json(rows),
    )
    return followed
