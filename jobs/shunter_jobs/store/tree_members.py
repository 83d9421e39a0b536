"""The dispatcher's list of the jobs in each tree that a job waits for.

The list grows from the root. A member stays open until it has ended and all its children are
members too, so a tree has ended when no member is open. All its dependants share the one list.
"""

from collections.abc import Collection

from msgspec import Struct

from shunter_jobs.store import sql

# Of the tree under `root`, in the words of a job's state.
STATE = """CASE
    WHEN NOT EXISTS (SELECT FROM shunter_treemember WHERE root_id = root AND job_id = root)
        OR EXISTS (SELECT FROM shunter_treemember WHERE root_id = root AND open OFFSET 0)
        THEN 'running'
    WHEN EXISTS (SELECT FROM shunter_treemember WHERE root_id = root AND failed OFFSET 0)
        THEN 'failed'
    ELSE 'succeeded' END
"""


class Settled(Struct):
    """What a look at some members found."""

    unfinished: list[int]  # jobs, among them and their children
    partial: list[int]  # members with more children to list
    ended: list[int]  # new members that have ended already
    locked: list[int]
    closed_in: list[int]  # the roots of their trees
    retried_in: list[int]


def begin(roots: Collection[int]) -> list[int]:
    """Make each root the first member of its tree. Returns the members that are new."""
    return sql.column(
        """
        INSERT INTO shunter_treemember (root_id, job_id)
        SELECT root, root FROM unnest(%(roots)s::bigint[]) root
        WHERE NOT EXISTS (SELECT FROM shunter_treemember WHERE root_id = root AND job_id = root)
        RETURNING id
        """,
        roots=sql.as_array(roots),
    )


def settle(members: Collection[int]) -> Settled:
    """Open or close members by their jobs' states, and list about a slice of their children."""
    [settled] = sql.fetch_often(
        Settled,
        """
        WITH member AS MATERIALIZED (
            SELECT given.id, free.*, job.* FROM unnest(%(ids)s::bigint[]) given(id)
            LEFT JOIN LATERAL (
                SELECT root_id AS root, job_id AS job, open, failed, last_child
                FROM shunter_treemember WHERE id = given.id FOR NO KEY UPDATE SKIP LOCKED
            ) free ON true
            LEFT JOIN LATERAL (
                SELECT finished_at IS NOT NULL, state IN ('failed', 'cancelled')
                FROM shunter_job WHERE id = free.job OFFSET 0
            ) job(ended, failed_now) ON true
        ), child AS MATERIALIZED (
            SELECT member.id AS member, root, next.* FROM member, LATERAL (
                SELECT id, finished_at IS NOT NULL AS ended FROM shunter_job
                WHERE parent_id = ANY(ARRAY[member.job]) AND id > last_child
                ORDER BY parent_id, id LIMIT %(share)s
            ) next WHERE member.ended
        ), judged AS MATERIALIZED (
            SELECT member.*, last, coalesce(count = %(share)s, false) AS partial
            FROM member LEFT JOIN (
                SELECT member AS id, max(id) AS last, count(*) FROM child GROUP BY member
            ) children USING (id) WHERE ended IS NOT NULL
        ), stored AS (
            UPDATE shunter_treemember kept SET open = partial OR NOT ended, failed = failed_now,
                last_child = coalesce(last, judged.last_child)
            FROM judged WHERE kept.id = judged.id AND kept.id = ANY(%(ids)s) AND (
                last IS NOT NULL
                OR (judged.open, judged.failed) <> (partial OR NOT ended, failed_now)
            )
            RETURNING root, kept.open, judged.failed AND NOT failed_now AS retried
        ), added AS (
            INSERT INTO shunter_treemember (root_id, job_id) SELECT root, id FROM child
            RETURNING id, job_id
        )
        SELECT
            ARRAY(
                SELECT job FROM member WHERE NOT ended UNION SELECT id FROM child WHERE NOT ended
            ) AS unfinished,
            ARRAY(SELECT id FROM judged WHERE partial) AS partial,
            ARRAY(SELECT id FROM added WHERE job_id IN (SELECT id FROM child WHERE ended)) AS ended,
            ARRAY(
                SELECT id FROM member WHERE root IS NULL
                    AND EXISTS (SELECT FROM shunter_treemember WHERE id = member.id OFFSET 0)
            ) AS locked,
            ARRAY(SELECT DISTINCT root FROM stored WHERE NOT open) AS closed_in,
            ARRAY(SELECT DISTINCT root FROM stored WHERE retried) AS retried_in
        """,
        ids=sql.as_array(members),
        share=max(2, sql.SLICE // len(members)),
    )
    return settled


def have_ended(roots: Collection[int]) -> list[int]:
    statement = f"SELECT root FROM unnest(%(roots)s::bigint[]) root WHERE {STATE} <> 'running'"
    return sql.column(statement, roots=sql.as_array(roots))


def reopen(jobs: Collection[int]) -> None:
    """With their retry, so that no dependant that is submitted next finds their trees ended."""
    sql.run(
        "UPDATE shunter_treemember SET open = true WHERE job_id = ANY(%(ids)s)",
        ids=sql.as_array(jobs),
    )
