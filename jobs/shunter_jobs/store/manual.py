"""The moves that people ask for. Each expects its rows to be locked already."""

from shunter_jobs.store import sql


def lock(ids: list[int]) -> dict[int, str]:
    """Lock the first job and whichever others are free, and give their states.

    It never waits while it holds a lock, so a large selection does not hold up the dispatcher.
    """
    sql.run("SELECT FROM shunter_job WHERE id = %(id)s FOR UPDATE", id=ids[0])
    return dict(
        sql.run(
            "SELECT id, state FROM shunter_job WHERE id = ANY(%(ids)s) FOR UPDATE SKIP LOCKED",
            ids=sql.as_array(ids),
        )
    )


def cancel(ids: list[int], reason: str) -> None:
    # A grant locks its jobs too, so this sees every grant that was made before the cancel.
    sql.run(
        """
        UPDATE shunter_job job SET
            reason = %(reason)s,
            cancel_requested = granted,
            state = CASE WHEN granted THEN state ELSE 'cancelled' END,
            finished_at = CASE WHEN NOT granted THEN statement_timestamp() END
        FROM (
            SELECT id, id IN (SELECT unnest(job_ids) FROM shunter_grant) AS granted
            FROM unnest(%(ids)s::bigint[]) id
        ) chosen
        WHERE job.id = chosen.id
        """,
        ids=sql.as_array(ids),
        reason=reason,
    )


def retry(ids: list[int]) -> None:
    """Back to `new`, where a deadline or expiry that was given as a duration starts again.

    It is blocked until the dispatcher has looked at its parents and revived its dependants.
    """
    sql.run(
        """
        WITH reopened AS (
            UPDATE shunter_dependency SET open = true, priority = NULL
            WHERE job_id = ANY(%(ids)s) AND NOT open
        )
        UPDATE shunter_job SET
            state = 'new', blocked = true, orphaned_by = NULL, cancel_requested = false,
            setbacks = '{}', reason = '', error = '', expires_at = NULL,
            deadline = CASE WHEN other_options::json -> 'deadline' IS NULL THEN deadline END,
            ready_at = NULL, started_at = NULL, finished_at = NULL
        WHERE id = ANY(%(ids)s)
        """,
        ids=sql.as_array(ids),
    )


def force(ids: list[int]) -> None:
    sql.run(
        """
        UPDATE shunter_job SET state = 'queued', forced = true, reason = ''
        WHERE id = ANY(%(ids)s)
        """,
        ids=sql.as_array(ids),
    )
