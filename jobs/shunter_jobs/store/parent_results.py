"""The results of the jobs that a job waited for, a page at a time."""

from collections.abc import Collection

from msgspec import Raw, Struct

from shunter import limits
from shunter.protocol.wire import Cursor, ParentPage
from shunter_jobs.store import sql

PAGE_BYTES = limits.RESULT_BYTES + 64 * limits.KIB  # so that any one parent fits
PAGE_ROWS = 2_000


class _Row(Struct):
    job: int
    entries: str
    link: int
    member: int
    more: bool


def read(
    jobs: Collection[int], after: Cursor = (0, 0), *, pages: float = 1.0
) -> dict[int, ParentPage]:
    """The parents of each job that follow the cursor. The jobs share so many `pages`."""
    share = pages / len(jobs)
    columns = """
        id, state, result, CASE WHEN state = 'cancelled' THEN reason ELSE error END AS error
    """
    last = "CASE WHEN link.id = after.link THEN after.member ELSE 0 END"
    rows = sql.fetch_often(
        _Row,
        f"""
        SELECT job, page.* FROM unnest(%(jobs)s::bigint[]) job,
        (VALUES (%(link)s::bigint, %(member)s::bigint)) after(link, member), LATERAL (
            SELECT '[' || coalesce(string_agg(
                    format('[%%s,"%%s",%%s,%%s]', id, state, coalesce(result, 'null'),
                        to_json(error)),
                    ',' ORDER BY link, id
                ) FILTER (WHERE fits), '') || ']' AS entries,
                coalesce((max(ARRAY[link, id]) FILTER (WHERE fits))[1], after.link) AS link,
                coalesce((max(ARRAY[link, id]) FILTER (WHERE fits))[2], after.member) AS member,
                count(*) = %(rows)s OR bool_and(fits) IS FALSE AS more
            FROM (
                SELECT *, sum(coalesce(octet_length(result), 0) + octet_length(error))
                    OVER (ORDER BY link, id) <= %(bytes)s AS fits
                FROM (
                    SELECT link.id AS link, parent.* FROM (
                        SELECT * FROM shunter_dependency
                        WHERE job_id = job AND (job_id, id) >= (job, after.link) AND step IS NULL
                        ORDER BY job_id, id OFFSET 0
                    ) link, LATERAL (
                        SELECT {columns} FROM shunter_job
                        WHERE id = link.parent_id AND link.id > after.link AND NOT link.tree
                        UNION ALL SELECT {columns} FROM (
                            SELECT job_id FROM shunter_treemember
                            WHERE link.tree AND root_id = link.parent_id
                                AND (root_id, job_id) > (link.parent_id, {last})
                            ORDER BY root_id, job_id LIMIT %(rows)s
                        ) member, LATERAL (
                            SELECT * FROM shunter_job WHERE id = member.job_id OFFSET 0
                        ) descendant
                        UNION ALL (
                            SELECT {columns} FROM shunter_job
                            WHERE batch_id = link.parent_batch_id
                                AND (batch_id, id) > (link.parent_batch_id, {last})
                            ORDER BY batch_id, id LIMIT %(rows)s
                        )
                    ) parent
                    LIMIT %(rows)s  -- LATERAL makes it a nested loop, which keeps both orders
                ) next
            ) sized
        ) page
        """,
        jobs=sql.as_array(jobs),
        link=after[0],
        member=after[1],
        rows=max(2, int(PAGE_ROWS * share)),
        bytes=int(PAGE_BYTES * share),
    )
    return {
        row.job: ParentPage(Raw(row.entries), (row.link, row.member) if row.more else None)
        for row in rows
    }
