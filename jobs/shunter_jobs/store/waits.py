"""The statements that begin and end durable jobs' waits. Only the dispatcher's loop ends one.

A wait for children has a dependency for as long as it lasts, which carries the job's priority and
deadline to them, and tells of their end.
"""

from collections.abc import Collection

from msgspec import Struct

from shunter.protocol.saving import CIRCULAR, WAITS_NAMED, Kind
from shunter_jobs.store import sql
from shunter_jobs.store.steps import ERROR, NEXT_SERIAL, TRACEBACK, NewStep, submitted

_OVER = f"finished_at = statement_timestamp(), serial = {NEXT_SERIAL}"
# Those of the dependency `link` that its job submitted. One that `unique` gave it may be shared.
_CHILDREN = """
    SELECT id, state, cancel_requested, reason, parent_id FROM shunter_job
    WHERE id = link.parent_id AND NOT link.tree
    UNION ALL
    SELECT job.id, state, cancel_requested, reason,
        (SELECT parent_id FROM shunter_job WHERE id = link.parent_id)
    FROM shunter_treemember, LATERAL (SELECT * FROM shunter_job WHERE id = job_id OFFSET 0) job
    WHERE link.tree AND root_id = link.parent_id AND {member}
    UNION ALL
    SELECT id, state, cancel_requested, reason, parent_id FROM shunter_job
    WHERE batch_id = link.parent_batch_id AND state IN ({states})
"""
PARENT_CANCELLED = "the job that waited for it was cancelled"
# Rows of the search for a circle, two for each job. The waits of one step share them.
_SEARCHED, _LEAST_SEARCHED = 2_000, 50


class Id(Struct):
    id: int


class _NewLink(Struct):
    id: int
    job: int


class Child(Struct):
    link: int
    id: int


class OpenWait(Struct):
    job: int
    kind: str
    name: str


def add_event(job: int, name: str, value: str, sender: str, key: str) -> bool:
    """False if the job has one with that key."""
    return bool(
        sql.column(
            """
            INSERT INTO shunter_event (job_id, name, value, sent_by, idempotency_key)
            VALUES (%(job)s, %(name)s, %(value)s, %(sender)s, %(key)s)
            ON CONFLICT DO NOTHING RETURNING id
            """,
            job=job,
            name=name,
            value=value,
            sender=sender,
            key=key,
        )
    )


def link(waits: list[NewStep]) -> dict[int, int]:
    """Give each of these stored waits for children a new dependency. Returns each one's job."""
    links = sql.fetch_often(
        _NewLink,
        f"""
        WITH wait AS MATERIALIZED (
            SELECT step.* FROM json_to_recordset(%(rows)s) AS given(job bigint, key text), LATERAL (
                SELECT * FROM shunter_step
                WHERE job_id = job AND key = given.key AND finished_at IS NULL OFFSET 0
            ) step WHERE {submitted("job", "step.child_id", "step.child_batch_id")}
        ), replaced AS (
            DELETE FROM shunter_dependency
            WHERE job_id = ANY(ARRAY(SELECT job_id FROM wait)) AND step IN (SELECT id FROM wait)
        )
        INSERT INTO shunter_dependency (
            job_id, parent_id, parent_batch_id, must_succeed, tree, step
        )
        SELECT job_id, child_id, child_batch_id, false, kind = 'tree', id FROM wait
        RETURNING id, job_id AS job
        """,
        rows=sql.as_json([{"job": each.job, "key": each.key} for each in waits]),
    )
    return {each.id: each.job for each in links}


def end_circular(links: Collection[int]) -> None:
    """End the waits of those of these new dependencies that close a circle.

    From each job it goes up to all that cannot end before it. `whole` stands for a job's tree.
    """
    sql.fetch_often(
        Id,
        f"""
        WITH suspect AS MATERIALIZED (  -- Most children wait for nothing.
            SELECT id FROM shunter_dependency new WHERE id = ANY(%(ids)s) AND (
                tree OR parent_id IS NULL OR EXISTS (
                    SELECT FROM shunter_dependency WHERE job_id = new.parent_id AND open OFFSET 0
                )
            )
        ), share AS MATERIALIZED (
            SELECT greatest({_LEAST_SEARCHED}, {_SEARCHED} / greatest(count(*), 1)) FROM suspect
        ), circular AS (
            DELETE FROM shunter_dependency new WHERE id = ANY(ARRAY(TABLE suspect)) AND EXISTS (
                WITH RECURSIVE above(job, whole, link) AS (
                    SELECT new.job_id, false, NULL::bigint
                    UNION SELECT next.* FROM above, LATERAL (
                        SELECT parent_id, batch_id FROM shunter_job WHERE id = above.job OFFSET 0
                    ) own, LATERAL (
                        SELECT CASE WHEN whole THEN own.parent_id ELSE above.job END, true,
                            NULL::bigint
                        UNION ALL
                        SELECT job_id, false, id FROM (
                            SELECT * FROM shunter_dependency
                            WHERE parent_id = above.job AND tree = whole
                            UNION ALL
                            SELECT * FROM shunter_dependency
                            WHERE parent_batch_id = own.batch_id AND NOT whole
                            LIMIT (TABLE share)
                        ) waiter WHERE open AND (step IS NULL OR EXISTS (
                            SELECT FROM shunter_step
                            WHERE id = step AND finished_at IS NULL AND until IS NULL OFFSET 0
                        ))
                    ) next
                )
                SELECT FROM (TABLE above LIMIT (TABLE share)) searched WHERE link = new.id
            ) RETURNING step
        )
        UPDATE shunter_step SET {_OVER}, error = %(error)s
        WHERE id = ANY(ARRAY(TABLE circular)) RETURNING job_id AS id
        """,
        ids=sql.as_array(links),
        error=CIRCULAR,
    )


def end_for_children(links: Collection[int]) -> list[int]:
    """The children of these dependencies have ended. Returns the jobs that have news."""
    jobs = sql.fetch_often(
        Id,
        f"""
        WITH link AS (DELETE FROM shunter_dependency WHERE id = ANY(%(ids)s) RETURNING *),
        ended AS MATERIALIZED (
            SELECT step, outcome.* FROM link, LATERAL (
                SELECT format(
                    '[%%s,"%%s",%%s,%%s,%%s]', id, state, coalesce(result, 'null'),
                    to_json({ERROR}), to_json({TRACEBACK})
                ), CASE WHEN state = 'succeeded' THEN '' ELSE 'It ended as ' || state || '.' END
                FROM shunter_job child WHERE id = link.parent_id AND NOT tree
                UNION ALL
                SELECT json_build_object(
                    'total', total, 'unsuccessful', coalesce(states, '{{}}')
                )::text, CASE WHEN states IS NULL THEN '' ELSE 'Not all its jobs succeeded.' END
                FROM (
                    SELECT total, (
                        SELECT json_object_agg(id, state) FROM shunter_job
                        WHERE batch_id = batch.id AND state IN ('failed', 'cancelled')
                    ) FROM shunter_batch batch WHERE batch.id = link.parent_batch_id
                    UNION ALL
                    SELECT count(*), json_object_agg(
                        job_id, (SELECT state FROM shunter_job WHERE id = member.job_id AND failed)
                    ) FILTER (WHERE failed)
                    FROM shunter_treemember member WHERE root_id = link.parent_id AND tree
                    HAVING link.tree
                ) many(total, states)
            ) outcome(value, error)
        )
        UPDATE shunter_step step SET {_OVER}, value = ended.value, error = ended.error FROM ended
        WHERE step.id = ended.step AND finished_at IS NULL RETURNING job_id AS id
        """,
        ids=sql.as_array(links),
    )
    return [each.id for each in jobs]


def end_for_events(jobs: Collection[int]) -> list[int]:
    """Pair these jobs' waits and events by name, oldest first. Returns the jobs that have news."""
    ended = sql.fetch_often(
        Id,
        f"""
        WITH wait AS MATERIALIZED (
            SELECT id, job_id, name, until,
                row_number() OVER (PARTITION BY job_id, name ORDER BY id) AS place
            FROM shunter_step WHERE finished_at IS NULL AND kind = 'event' AND job_id = ANY(ARRAY(
                SELECT job FROM unnest(%(ids)s::bigint[]) job WHERE EXISTS (
                    SELECT FROM shunter_event WHERE job_id = job AND step_id IS NULL OFFSET 0
                )
            ))
        ), event AS MATERIALIZED (
            SELECT next.*, row_number() OVER (PARTITION BY job, wanted.name ORDER BY id) AS place
            FROM (SELECT job_id AS job, name, count(*) FROM wait GROUP BY 1, 2) wanted, LATERAL (
                SELECT id, job_id, name, sent_at FROM shunter_event
                WHERE job_id = job AND step_id IS NULL AND name = wanted.name
                ORDER BY job_id, step_id, id LIMIT count
            ) next
        ), taken AS (
            UPDATE shunter_event kept SET step_id = wait.id
            FROM event JOIN wait USING (job_id, name, place)
            WHERE kept.id = event.id AND coalesce(event.sent_at <= until, true)
            RETURNING kept.id, step_id, value
        ), sorted AS MATERIALIZED (
            SELECT step_id, value, {NEXT_SERIAL} AS serial FROM (TABLE taken ORDER BY id) in_order
        )
        UPDATE shunter_step step
        SET finished_at = statement_timestamp(), serial = sorted.serial, value = sorted.value
        FROM sorted WHERE step.id = step_id RETURNING job_id AS id
        """,
        ids=sql.as_array(jobs),
    )
    return [each.id for each in ended]


def end_in_time(jobs: Collection[int]) -> list[int]:
    """End these jobs' waits whose time is up, the earliest first. Returns the jobs with any."""
    ended = sql.fetch_often(
        Id,
        f"""
        WITH due AS MATERIALIZED (
            SELECT id, {NEXT_SERIAL} AS serial FROM (
                SELECT step.* FROM unnest(%(ids)s::bigint[]) job, LATERAL (
                    SELECT id, until FROM shunter_step WHERE job_id = job AND finished_at IS NULL
                        AND until <= statement_timestamp() OFFSET 0
                ) step ORDER BY until
            ) sorted
        )
        UPDATE shunter_step step SET finished_at = until, serial = due.serial,
            error = CASE WHEN kind = 'sleep' THEN '' ELSE 'It timed out.' END
        FROM due WHERE step.id = due.id RETURNING job_id AS id
        """,
        ids=sql.as_array(jobs),
    )
    return [each.id for each in ended]


def unfinished_children(links: Collection[int]) -> list[Child]:
    """About a slice of those that are not being stopped yet."""
    return _children(
        links, "'new', 'queued', 'rejected', 'running'", "open", "NOT cancel_requested"
    )


def cancelled_children(links: Collection[int]) -> list[Child]:
    """About a slice of those that were cancelled with the job that waited for them."""
    return _children(links, "'cancelled'", "failed", f"reason = '{PARENT_CANCELLED}'")


def _children(links: Collection[int], states: str, member: str, only: str) -> list[Child]:
    return sql.fetch_often(
        Child,
        f"""
        SELECT link.id AS link, child.id FROM shunter_dependency link, LATERAL (
            SELECT id FROM ({_CHILDREN.format(states=states, member=member)}) child
            WHERE parent_id = link.job_id AND state IN ({states}) AND {only} LIMIT %(share)s
        ) child WHERE link.id = ANY(%(ids)s)
            AND EXISTS (SELECT FROM shunter_step WHERE id = step AND finished_at IS NULL OFFSET 0)
        """,
        ids=sql.as_array(links),
        share=max(2, sql.SLICE // len(links)),
    )


def open_of(jobs: Collection[int]) -> dict[int, list[tuple[Kind, str]]]:
    """The kinds and names of each job's first few, those that end soonest first."""
    if not jobs:
        return {}
    found: dict[int, list[tuple[Kind, str]]] = {}
    for wait in sql.fetch(
        OpenWait,
        """
        SELECT job, kind, name FROM unnest(%(ids)s::bigint[]) job, LATERAL (
            SELECT kind, name FROM shunter_step WHERE job_id = job AND finished_at IS NULL
            ORDER BY job_id, until LIMIT %(most)s
        ) wait
        """,
        ids=sql.as_array(jobs),
        most=WAITS_NAMED + 1,
    ):
        found.setdefault(wait.job, []).append((Kind(wait.kind), wait.name))
    return found
