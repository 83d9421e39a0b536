"""The dispatcher's reads and moves of jobs that have not started."""

from collections.abc import Collection, Iterable
from typing import Any

from shunter.protocol.states import State
from shunter_jobs.store import changes, sql
from shunter_jobs.store.profiles import PACKABLE_INPUT_BYTES, profile
from shunter_scheduler.model import Job

# A row is five facts for the dispatcher, three for the scheduler's job, and then its profile.
_SELECT = f"""
    SELECT id, state, cancel_requested, blocked, batch_id,
        date_part('epoch', coalesce(ready_at, created_at)), size,
        date_part('epoch', least(deadline, inherited_deadline)),
        type, owner_id::text, "group", urgent, greatest(priority, inherited_priority), forced,
        octet_length(args) + coalesce(parents_bytes, 0) <= {PACKABLE_INPUT_BYTES},
        other_options, setbacks
    FROM shunter_job
"""


def read(ids: Iterable[int]) -> list[tuple[Any, ...]]:
    return sql.run_often(f"{_SELECT} WHERE id = ANY(%(ids)s) ORDER BY id", ids=sql.as_array(ids))


def read_lone_note() -> tuple[int | None, list[tuple[Any, ...]]]:
    """The only unread note and its jobs, if there is just one and it is small."""
    rows = sql.run_often(
        f"""
        SELECT note, job.* FROM (
            SELECT max(id), max(job_ids) FILTER (WHERE kind = 'jobs')
            FROM (SELECT * FROM shunter_change ORDER BY id LIMIT 2) unread HAVING count(*) = 1
        ) lone(note, ids), LATERAL ({_SELECT} WHERE id = ANY(ids) ORDER BY id) job
        """
    )
    return rows[0][0] if rows else None, [row[1:] for row in rows]


def read_after(state: State, last_id: int, count: int) -> list[tuple[Any, ...]]:
    return sql.run(
        f"{_SELECT} WHERE state = %(state)s AND id > %(last)s ORDER BY id LIMIT %(count)s",
        state=state.value,
        last=last_id,
        count=count,
    )


def queue_due() -> list[int]:
    """Queue the new jobs whose time has come. One that is being retried keeps its place."""
    rows = sql.run_often(
        """
        UPDATE shunter_job SET
            state = 'queued', reason = '', start_at = NULL,
            ready_at = coalesce(ready_at, start_at),
            deadline = coalesce(
                deadline, start_at + (other_options::json ->> 'deadline')::float * interval '1s'
            ),
            expires_at = coalesce(
                expires_at, start_at + (other_options::json ->> 'expires')::float * interval '1s'
            )
        WHERE id = ANY(ARRAY(
            SELECT id FROM shunter_job
            WHERE state = 'new' AND NOT blocked AND start_at <= statement_timestamp()
            ORDER BY start_at LIMIT %(count)s FOR UPDATE SKIP LOCKED
        ))
        RETURNING id
        """,
        count=sql.CHUNK,
    )
    return [id for (id,) in rows]


def cancel_expired() -> list[int]:
    rows = sql.run_often(
        """
        UPDATE shunter_job SET
            state = 'cancelled', reason = 'it expired before it could start',
            finished_at = statement_timestamp()
        WHERE id = ANY(ARRAY(
            SELECT id FROM shunter_job
            WHERE state IN ('new', 'queued', 'rejected') AND started_at IS NULL
                AND expires_at <= statement_timestamp()
                AND id NOT IN (SELECT unnest(job_ids) FROM shunter_grant)
            ORDER BY expires_at LIMIT %(count)s FOR UPDATE SKIP LOCKED
        ))
        RETURNING id
        """,
        count=sql.CHUNK,
    )
    return [id for (id,) in rows]


def lock_or_put_off(ids: Collection[int]) -> list[int]:
    """Lock the jobs that nobody else's transaction holds. The others' move comes again."""
    if not ids:
        return []
    rows = sql.run(
        "SELECT id FROM shunter_job WHERE id = ANY(%(ids)s) FOR NO KEY UPDATE SKIP LOCKED",
        ids=sql.as_array(ids),
    )
    free = [id for (id,) in rows]
    changes.put_off(set(ids).difference(free))
    return free


def finish_cancel(ids: list[int]) -> None:
    """For jobs whose cancel was asked for under a grant that has since ended."""
    sql.run(
        """
        UPDATE shunter_job SET state = 'cancelled', finished_at = statement_timestamp()
        WHERE id = ANY(%(ids)s) AND finished_at IS NULL
        """,
        ids=sql.as_array(ids),
    )


def move(ids: list[int], source: State, target: State, reason: str = "") -> None:
    # The concatenation keeps the planner off the index of states, which may hold millions.
    sql.run(
        """
        UPDATE shunter_job SET state = %(target)s, reason = %(reason)s
        WHERE id = ANY(%(ids)s) AND state || '' = %(source)s
        """,
        ids=sql.as_array(ids),
        source=source.value,
        target=target.value,
        reason=reason,
    )


def scheduler_job(row: tuple[Any, ...]) -> Job:
    return Job(row[0], profile(*row[8:]), *row[5:8])


def scheduler_jobs(ids: Iterable[int]) -> dict[int, Job]:
    return {row[0]: scheduler_job(row) for row in read(ids)}
