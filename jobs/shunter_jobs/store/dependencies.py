"""The statements on dependencies."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from shunter_jobs.store import sql

_UNFINISHED = "('new', 'queued', 'rejected', 'running')"
_BYTES_BESIDE_A_RESULT = 40


class NewDependency(Struct, gc=False):
    job: int
    parent: int
    is_batch: bool
    must_succeed: bool


class Need(Struct, gc=False):
    """What a blocked job asks of its parents."""

    job: int
    priority: int
    needed_by: float | None


class InheritedPriority(NamedTuple):
    """The most that its dependants ask of a parent."""

    priority: int | None
    needed_by: datetime | None


class Link(NamedTuple):
    id: int
    job: int
    parent: int | None
    parent_batch: int | None
    open: bool
    broken: bool  # the parent had to succeed, and did not
    gone: bool  # retention has deleted the parent, and its result

    @property
    def fault(self) -> str:
        """Of one that is broken or gone."""
        if self.gone:
            return "what it waited for has since been deleted; submit it anew"
        if self.parent:
            return f"job {self.parent}, which it waited for, did not succeed"
        return f"not every job succeeded in batch {self.parent_batch}, which it waited for"


def insert(dependencies: list[NewDependency]) -> None:
    sql.run(
        """
        INSERT INTO shunter_dependency (job_id, parent_id, parent_batch_id, must_succeed)
        SELECT job, CASE WHEN NOT is_batch THEN parent END, CASE WHEN is_batch THEN parent END,
            must_succeed
        FROM json_to_recordset(%(rows)s)
            AS given(job bigint, parent bigint, is_batch bool, must_succeed bool)
        """,
        rows=sql.as_json(dependencies),
    )


def awaited_parents() -> list[tuple[int | None, int | None]]:
    return sql.run("SELECT DISTINCT parent_id, parent_batch_id FROM shunter_dependency WHERE open")


def dependants(parents: Iterable[int], batches: Iterable[int]) -> list[int]:
    [(ids,)] = sql.run(
        """
        SELECT ARRAY(
            SELECT DISTINCT job_id FROM shunter_dependency
            WHERE parent_id = ANY(%(parents)s) OR parent_batch_id = ANY(%(batches)s) ORDER BY 1
        )
        """,
        parents=sql.as_array(parents),
        batches=sql.as_array(batches),
    )
    return list(ids)


def state_needs(needs: list[Need]) -> None:
    sql.run(
        """
        UPDATE shunter_dependency dependency
        SET priority = need.priority, needed_by = to_timestamp(need.needed_by)
        FROM json_to_recordset(%(needs)s) AS need(job bigint, priority int, needed_by float)
        WHERE job_id = need.job
        """,
        needs=sql.as_json(needs),
    )


def review(
    *, jobs: Iterable[int] = (), parents: Iterable[int] = (), batches: Iterable[int] = ()
) -> list[Link]:
    """Bring the dependencies of these jobs, or on these parents, in line with what has ended.

    One stays open in the table until its job's own note is read, and a broken one until its job is
    cancelled, which a lock may put off. So another parent's end cannot free that job meanwhile.
    """
    rows = sql.run(
        f"""
        WITH chosen AS MATERIALIZED (
            SELECT * FROM shunter_dependency WHERE job_id = ANY(%(jobs)s)
                OR parent_id = ANY(%(parents)s) OR parent_batch_id = ANY(%(batches)s)
        ), batch AS MATERIALIZED (
            SELECT id, running, NOT running AND EXISTS (
                SELECT FROM shunter_job
                WHERE batch_id = named.id AND state IN ('failed', 'cancelled') OFFSET 0
            ) AS failed, EXISTS (SELECT FROM shunter_batch WHERE id = named.id OFFSET 0) AS kept
            FROM (SELECT DISTINCT parent_batch_id FROM chosen) named(id), LATERAL (
                SELECT EXISTS (
                    SELECT FROM shunter_job
                    WHERE batch_id = named.id AND state IN {_UNFINISHED} OFFSET 0
                ) OFFSET 0
            ) progress(running)
        ), judged AS MATERIALIZED (
            SELECT chosen.id, job_id, chosen.parent_id, parent_batch_id, open AS was_open,
                waits AND coalesce(parent.state IN {_UNFINISHED}, batch.running, false) AS open,
                waits AND must_succeed
                    AND coalesce(parent.state IN ('failed', 'cancelled'), batch.failed, false)
                    AS broken,
                waits AND parent.state IS NULL AND batch.kept IS NOT TRUE AS gone,
                waits AND chosen.priority IS NULL AS unread  -- `state_needs` sets it
            FROM chosen LEFT JOIN batch ON batch.id = parent_batch_id,
                LATERAL (
                    SELECT (SELECT state FROM shunter_job WHERE id = chosen.parent_id) OFFSET 0
                ) parent(state),
                LATERAL (
                    SELECT state = 'new' AND blocked FROM shunter_job WHERE id = job_id OFFSET 0
                ) dependant(waits)
        ), closed AS (
            UPDATE shunter_dependency SET open = NOT open
            WHERE id = ANY(ARRAY(
                SELECT id FROM judged WHERE (open OR broken OR gone OR unread) <> was_open
            ))
        )
        SELECT id, job_id, parent_id, parent_batch_id, open, broken, gone FROM judged ORDER BY id
        """,
        jobs=sql.as_array(jobs),
        parents=sql.as_array(parents),
        batches=sql.as_array(batches),
    )
    return list(map(Link._make, rows))


def orphan(links: list[Link]) -> None:
    """Cancel the job of each."""
    sql.run(
        """
        UPDATE shunter_job SET
            state = 'cancelled', orphaned_by = link, reason = why,
            finished_at = statement_timestamp()
        FROM json_to_recordset(%(rows)s) AS given(job bigint, link bigint, why text)
        WHERE id = job AND finished_at IS NULL
        """,
        rows=sql.as_json([{"job": each.job, "link": each.id, "why": each.fault} for each in links]),
    )


def lock_orphans(parents: Iterable[int], batches: Iterable[int]) -> list[int]:
    """Those cancelled for these very parents. Revived by another, one would be cancelled anew."""
    rows = sql.run(
        """
        SELECT orphan.id FROM shunter_dependency link, LATERAL (
            SELECT id FROM shunter_job WHERE id = link.job_id AND orphaned_by = link.id
            FOR UPDATE SKIP LOCKED
        ) orphan
        WHERE link.parent_id = ANY(%(parents)s) OR parent_batch_id = ANY(%(batches)s)
        """,
        parents=sql.as_array(parents),
        batches=sql.as_array(batches),
    )
    return [id for (id,) in rows]


def unblock(ids: Iterable[int]) -> int:
    """Free those of the jobs that wait for nothing any more, and count them."""
    size = f"coalesce(octet_length(result), 0) + octet_length(error) + {_BYTES_BESIDE_A_RESULT}"
    rows = sql.run(
        f"""
        WITH free AS MATERIALIZED (
            SELECT id FROM unnest(%(ids)s::bigint[]) given(id) WHERE NOT EXISTS (
                SELECT FROM shunter_dependency WHERE job_id = given.id AND open OFFSET 0
            )
        ), link AS MATERIALIZED (
            SELECT * FROM shunter_dependency WHERE job_id = ANY(ARRAY(SELECT id FROM free))
        ), batch AS MATERIALIZED (
            SELECT id, (SELECT sum({size}) FROM shunter_job WHERE batch_id = named.id) AS bytes
            FROM (SELECT DISTINCT parent_batch_id FROM link) named(id)
        ), sized AS MATERIALIZED (
            SELECT id, sum(bytes) AS bytes FROM (
                SELECT id, NULL FROM free
                UNION ALL
                SELECT job_id, coalesce(
                    batch.bytes, (SELECT {size} FROM shunter_job WHERE id = link.parent_id)
                )
                FROM link LEFT JOIN batch ON batch.id = parent_batch_id
            ) parts(id, bytes) GROUP BY id
        )
        UPDATE shunter_job job SET
            blocked = false, parents_bytes = bytes,
            start_at = greatest(start_at, statement_timestamp())
        FROM sized WHERE job.id = sized.id AND blocked AND finished_at IS NULL
        RETURNING job.id
        """,
        ids=sql.as_array(ids),
    )
    return len(rows)


def asked_of(batches: Iterable[int]) -> dict[int, InheritedPriority]:
    rows = sql.run(
        """
        SELECT batch.id, haste.* FROM unnest(%(batches)s::bigint[]) batch(id), LATERAL (
            SELECT max(priority), min(needed_by) FROM shunter_dependency
            WHERE parent_batch_id = batch.id AND open
        ) haste
        """,
        batches=sql.as_array(batches),
    )
    return {id: InheritedPriority(*haste) for id, *haste in rows}


def inherit(parents: Iterable[int], batches: Iterable[int]) -> list[int]:
    """Give unfinished parents their dependants' priority and needs. Returns those that changed."""
    facts = "id, batch_id, priority AS own, inherited_priority, inherited_deadline"
    rows = sql.run(
        f"""
        WITH parent AS MATERIALIZED (
            SELECT {facts} FROM shunter_job WHERE id = ANY(%(parents)s) AND finished_at IS NULL
            UNION
            SELECT {facts} FROM shunter_job
            WHERE batch_id = ANY(%(batches)s) AND state IN {_UNFINISHED}
        ), batch AS MATERIALIZED (
            SELECT parent_batch_id AS id, max(priority) AS priority, min(needed_by) AS needed_by
            FROM shunter_dependency
            WHERE open AND parent_batch_id = ANY(ARRAY(SELECT DISTINCT batch_id FROM parent))
            GROUP BY 1
        ), wanted AS MATERIALIZED (
            SELECT parent.id, priority, needed_by
            FROM parent LEFT JOIN batch asked(id, most, soonest) ON asked.id = batch_id, LATERAL (
                SELECT nullif(greatest(max(priority) FILTER (WHERE open), most, own), own),
                    least(min(needed_by) FILTER (WHERE open), soonest)
                FROM shunter_dependency WHERE parent_id = parent.id
            ) need(priority, needed_by)
            WHERE (inherited_priority, inherited_deadline) IS DISTINCT FROM (priority, needed_by)
        )
        UPDATE shunter_job job
        SET inherited_priority = wanted.priority, inherited_deadline = needed_by
        FROM wanted, LATERAL (
            SELECT FROM shunter_job WHERE id = wanted.id FOR NO KEY UPDATE SKIP LOCKED
        ) free
        WHERE job.id = wanted.id
        RETURNING job.id
        """,
        parents=sql.as_array(parents),
        batches=sql.as_array(batches),
    )
    return [id for (id,) in rows]


def endangered(finishes: dict[int, float], most: int) -> list[int]:
    """Blocked jobs that will be late, given when some parents are expected to finish.

    A job is as late as its parent is for it. That gives its own finish, for the next generation.
    """
    rows = sql.run(
        """
        WITH RECURSIVE late(id, finish, delay) AS (
            SELECT key::bigint, value::float, NULL::float FROM json_each_text(%(finishes)s)
            UNION (
                SELECT job_id, NULL, date_part('epoch', statement_timestamp() - needed_by)
                FROM shunter_dependency
                WHERE open AND needed_by < statement_timestamp() LIMIT %(most)s
            )
            UNION
            SELECT job_id, NULL, ends - needed
            FROM late JOIN shunter_job job USING (id), LATERAL (
                SELECT coalesce(
                    finish, date_part('epoch', least(deadline, inherited_deadline)) + delay
                )
            ) expected(ends), LATERAL (
                SELECT job_id, date_part('epoch', needed_by) FROM shunter_dependency
                WHERE (parent_id = job.id OR parent_batch_id = job.batch_id) AND open
                    AND date_part('epoch', needed_by) < ends
                LIMIT %(most)s
            ) dependant(job_id, needed)
        )
        SELECT DISTINCT id FROM (SELECT id FROM late WHERE delay IS NOT NULL LIMIT %(most)s) found
        """,
        finishes=sql.as_json(finishes),
        most=most,
    )
    return [id for (id,) in rows]


def awaited(ids: list[int]) -> dict[int, str]:
    """For each of these jobs that still waits, its parents in words."""
    rows = sql.run(
        """
        SELECT id, ARRAY(
            SELECT coalesce('job ' || parent_id, 'batch ' || parent_batch_id)
            FROM shunter_dependency WHERE job_id = given.id AND open LIMIT 4
        ) FROM unnest(%(ids)s::bigint[]) given(id)
        """,
        ids=sql.as_array(ids),
    )
    return {
        id: ", ".join(names[:3]) + (" and others" if len(names) > 3 else "")
        for id, names in rows
        if names
    }


def results(ids: list[int]) -> dict[int, str]:
    """For each job, its parents as a JSON list of `wire.Parent`. A batch stands for its jobs."""
    return dict(
        sql.run(
            """
            SELECT job_id, '[' || string_agg(
                format('[%%s,"%%s",%%s,%%s]', parent.id, state, coalesce(result, 'null'),
                    to_json(CASE WHEN state = 'cancelled' THEN reason ELSE error END)),
                ',' ORDER BY dependency.id, parent.id
            ) || ']'
            FROM shunter_dependency dependency, LATERAL (
                SELECT * FROM shunter_job WHERE id = dependency.parent_id
                UNION ALL SELECT * FROM shunter_job WHERE batch_id = parent_batch_id
            ) parent
            WHERE job_id = ANY(%(ids)s) GROUP BY job_id
            """,
            ids=sql.as_array(ids),
        )
    )
