"""The statements on dependencies. Those of the dispatcher's loop touch a bounded number of rows."""

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from enum import Enum

from msgspec import Struct

from shunter_jobs.store import sql, tree_members
from shunter_jobs.store.batches import UNFINISHED_JOBS
from shunter_jobs.store.transitions import REVIEW_ANEW


class NewDependency(Struct, gc=False):
    job: int
    parent: int
    is_batch: bool
    must_succeed: bool
    tree: bool = False


class Scan(Enum):
    """Rows that can be walked in the order of their ids: a table, and the column of their key."""

    OF_JOB = "shunter_dependency", "job_id"
    ON_JOB = "shunter_dependency", "parent_id"
    ON_BATCH = "shunter_dependency", "parent_batch_id"
    BATCH_MEMBERS = "shunter_job", "batch_id"
    TREE_MEMBERS = "shunter_treemember", "root_id"
    MEMBERSHIPS = "shunter_treemember", "job_id"


class _Found(Struct):
    key: int
    ids: list[int]


class Review(Struct, omit_defaults=True, gc=False):
    """A dependency to review, and what its job now asks of the parent, if that is known."""

    link: int
    asked_priority: int | None = None
    asked_by: float | None = None


class Link(Struct, gc=False):
    """A dependency, as it was found to be."""

    id: int
    job: int
    parent: int | None
    parent_batch: int | None
    tree: bool
    locked: bool  # its job is, so it was left as it was
    of_step: bool  # It stands for a durable job's wait.
    waits: bool  # its job is blocked, or for a step, goes on
    cancelled: bool  # its job is
    orphaned: bool  # it is why its job was cancelled
    pending: bool  # the parent has not ended
    broken: bool  # the parent had to succeed, and did not
    gone: bool  # retention has deleted the parent, and its result
    changed: bool

    @property
    def fault(self) -> str | None:
        if self.gone:
            return "what it waited for has since been deleted; submit it anew"
        if not self.broken:
            return None
        if self.tree:
            return f"not every job succeeded in the tree of job {self.parent}, which it waited for"
        if self.parent:
            return f"job {self.parent}, which it waited for, did not succeed"
        return f"not every job succeeded in batch {self.parent_batch}, which it waited for"


class InheritedPriority(Struct):
    """The most that its dependants ask of a batch or a tree."""

    id: int
    priority: int | None
    needed_by: datetime | None


class Heir(Struct):
    """A job for which what it inherits has changed."""

    id: int
    locked: bool  # so that is still to be stored


class _Awaited(Struct):
    job: int
    names: list[str]


def insert(dependencies: list[NewDependency]) -> None:
    sql.run(
        """
        INSERT INTO shunter_dependency (job_id, parent_id, parent_batch_id, must_succeed, tree)
        SELECT job, CASE WHEN NOT is_batch THEN parent END, CASE WHEN is_batch THEN parent END,
            must_succeed, tree
        FROM json_to_recordset(%(rows)s)
            AS given(job bigint, parent bigint, is_batch bool, must_succeed bool, tree bool)
        """,
        rows=sql.as_json(dependencies),
    )


def protect_parents(jobs: Iterable[int]) -> None:
    """Keep retention off these jobs' parents until the commit shows it that they are needed."""
    for table, column in ("shunter_job", "parent_id"), ("shunter_batch", "parent_batch_id"):
        sql.run(
            f"""
            SELECT count(*) FROM (
                SELECT FROM {table} WHERE id = ANY(ARRAY(
                    SELECT {column} FROM shunter_dependency WHERE job_id = ANY(%(ids)s)
                )) FOR KEY SHARE
            ) protected
            """,
            ids=sql.as_array(jobs),
        )


def scan(rows: Scan, cursors: Mapping[int, int]) -> tuple[dict[int, list[int]], dict[int, int]]:
    """The next ids under each key, and the new cursors of those keys that may have more."""
    table, column = rows.value
    share = max(2, sql.SLICE // len(cursors))
    found = sql.fetch_often(
        _Found,
        f"""
        SELECT key, ARRAY(
            SELECT id FROM {table} WHERE {column} = key AND ({column}, id) > (key, cursor)
            ORDER BY {column}, id LIMIT %(share)s
        ) AS ids FROM unnest(%(keys)s::bigint[], %(cursors)s::bigint[]) given(key, cursor)
        """,
        keys=sql.as_array(cursors),
        cursors=sql.as_array(cursors.values()),
        share=share,
    )
    rest = {each.key: each.ids[-1] for each in found if len(each.ids) == share}
    return {each.key: each.ids for each in found}, rest


def save_cursors(cursors: Mapping[int, int | None]) -> None:
    """Note how far each job's dependencies are reviewed. The caller has locked the jobs."""
    sql.run(
        """
        UPDATE shunter_job SET review_from = value::bigint
        FROM json_each_text(%(cursors)s) WHERE id = key::bigint
        """,
        cursors=sql.as_json(cursors),
    )


def review(reviews: list[Review]) -> list[Link]:
    """Lock the jobs of these dependencies, and open or close each by its parent's state."""
    return sql.fetch_often(
        Link,
        f"""
        WITH link AS MATERIALIZED (
            SELECT link.*, given.*, waits, cancelled, orphaned,
                (SELECT state FROM shunter_job WHERE id = link.parent_id) AS parent_state
            FROM json_to_recordset(%(reviews)s)
                AS given(link bigint, asked_priority smallint, asked_by float)
            JOIN LATERAL (
                SELECT * FROM shunter_dependency WHERE id = given.link
                    AND EXISTS (SELECT FROM shunter_job WHERE id = job_id OFFSET 0) OFFSET 0
            ) link ON true
            LEFT JOIN LATERAL (
                SELECT CASE WHEN link.step IS NULL THEN state = 'new' AND blocked
                        ELSE finished_at IS NULL AND NOT blocked END,
                    state = 'cancelled', orphaned_by = link.id
                FROM shunter_job WHERE id = link.job_id FOR NO KEY UPDATE SKIP LOCKED
            ) dependant(waits, cancelled, orphaned) ON true
        ), batch AS MATERIALIZED (
            SELECT id, CASE
                WHEN EXISTS ({UNFINISHED_JOBS} OFFSET 0) THEN 'running'
                WHEN EXISTS (
                    SELECT FROM shunter_job
                    WHERE batch_id = batch.id AND state IN ('failed', 'cancelled') OFFSET 0
                ) THEN 'failed' ELSE 'succeeded' END AS state
            FROM shunter_batch batch WHERE id = ANY(ARRAY(SELECT parent_batch_id FROM link))
        ), whole AS MATERIALIZED (
            SELECT root, {tree_members.STATE} AS state
            FROM (SELECT DISTINCT parent_id FROM link WHERE tree) roots(root)
        ), judged AS MATERIALIZED (
            SELECT link.*, facts.*, waits AND pending AS now_open,
                (open, priority, needed_by) IS DISTINCT FROM (waits AND pending, most, soonest)
                    AND waits IS NOT NULL AS changed
            FROM link LEFT JOIN batch ON batch.id = parent_batch_id
                LEFT JOIN whole ON tree AND root = parent_id AND parent_state IS NOT NULL,
                coalesce(whole.state, parent_state, batch.state, 'gone') found, LATERAL (
                    SELECT found IN ('new', 'queued', 'rejected', 'running') AS pending,
                        must_succeed AND found IN ('failed', 'cancelled') AS broken,
                        found = 'gone' AS gone, coalesce(asked_priority, priority) AS most,
                        CASE WHEN asked_priority IS NULL THEN needed_by
                            ELSE to_timestamp(asked_by) END AS soonest
                ) facts
        ), stored AS (
            UPDATE shunter_dependency dependency
            SET open = now_open, priority = most, needed_by = soonest
            FROM judged WHERE dependency.id = judged.id AND changed
        )
        SELECT id, job_id AS job, parent_id AS parent, parent_batch_id AS parent_batch, tree,
            waits IS NULL AS locked, step IS NOT NULL AS of_step, waits IS TRUE AS waits,
            cancelled IS TRUE AS cancelled, orphaned IS TRUE AS orphaned,
            pending, broken, gone, changed
        FROM judged ORDER BY id
        """,
        reviews=sql.as_json(reviews),
    )


def asked_of(members: Scan, ids: Iterable[int]) -> list[InheritedPriority]:
    """Of batches or of trees, by whose members `members` are."""
    is_tree = members is Scan.TREE_MEMBERS
    on = "parent_id = given.id AND tree" if is_tree else "parent_batch_id = given.id"
    return sql.fetch(
        InheritedPriority,
        f"SELECT id, asked.* FROM unnest(%(ids)s::bigint[]) given(id), {_asked(on)} asked",
        ids=sql.as_array(ids),
    )


def inherit(ids: Collection[int]) -> list[Heir]:
    """Give unfinished jobs their dependants' priority and deadline."""
    return sql.fetch(
        Heir,
        f"""
        WITH wanted AS MATERIALIZED (
            SELECT job.id, asked.* FROM shunter_job job,
                {_asked("parent_id = job.id")} of_job,
                {_asked("parent_batch_id = job.batch_id")} of_batch,
                LATERAL (
                    SELECT max(priority) AS priority, min(needed_by) AS needed_by
                    FROM shunter_treemember member,
                        {_asked("parent_id = member.root_id AND tree")} of_tree
                    WHERE member.job_id = job.id
                ) of_trees,
                LATERAL (SELECT
                    nullif(greatest(
                        of_job.priority, of_batch.priority, of_trees.priority, job.priority
                    ), job.priority),
                    least(of_job.needed_by, of_batch.needed_by, of_trees.needed_by)
                ) asked(most, soonest)
            WHERE job.id = ANY(%(ids)s) AND finished_at IS NULL
                AND (inherited_priority, inherited_deadline) IS DISTINCT FROM (most, soonest)
        ), stored AS (
            UPDATE shunter_job job SET inherited_priority = most, inherited_deadline = soonest,
                {REVIEW_ANEW}
            FROM wanted, LATERAL (
                SELECT FROM shunter_job WHERE id = wanted.id FOR NO KEY UPDATE SKIP LOCKED
            ) free
            WHERE job.id = wanted.id
            RETURNING job.id
        )
        SELECT id, id NOT IN (TABLE stored) AS locked FROM wanted
        """,
        ids=sql.as_array(ids),
    )


def _asked(on: str) -> str:
    """Two probes of an index, however many dependants there are."""
    links = f"FROM shunter_dependency link WHERE link.{on} AND open"
    return f"""LATERAL (
        SELECT (SELECT max(link.priority) {links}) AS priority,
            (SELECT min(link.needed_by) {links}) AS needed_by OFFSET 0
    )"""


def endangered(finishes: dict[int, float], most: int) -> list[int]:
    """Blocked jobs that will be late, given when some parents are expected to finish.

    A job is as late as its parent is for it. That gives its own finish, for the next generation.
    """
    return sql.column(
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
                WHERE (
                    parent_id = job.id OR parent_batch_id = job.batch_id OR tree AND parent_id
                        = ANY(ARRAY(SELECT root_id FROM shunter_treemember WHERE job_id = job.id))
                ) AND open AND date_part('epoch', needed_by) < ends
                LIMIT %(most)s
            ) dependant(job_id, needed)
        )
        SELECT DISTINCT id FROM (SELECT id FROM late WHERE delay IS NOT NULL LIMIT %(most)s) found
        """,
        finishes=sql.as_json(finishes),
        most=most,
    )


def awaited(ids: list[int]) -> dict[int, str]:
    """For each of these jobs that still waits, its parents in words."""
    rows = sql.fetch(
        _Awaited,
        """
        SELECT job, ARRAY(
            SELECT CASE WHEN tree THEN 'the tree of ' ELSE '' END
                || coalesce('job ' || parent_id, 'batch ' || parent_batch_id)
            FROM shunter_dependency WHERE job_id = job AND open LIMIT 4
        ) AS names FROM unnest(%(ids)s::bigint[]) job
        """,
        ids=sql.as_array(ids),
    )
    return {
        row.job: ", ".join(row.names[:3]) + (" and others" if len(row.names) > 3 else "")
        for row in rows
        if row.names
    }
