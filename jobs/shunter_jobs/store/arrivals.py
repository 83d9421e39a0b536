"""Counts submitted jobs, each once, and notes which types each user has jobs of.

Job ids commit out of order, so the ledger keeps every range of ids that has not been seen yet.
"""

from msgspec import Struct

from shunter_jobs.store import periods, sql
from shunter_jobs.store.totals import Totals

ROWS_AT_ONCE = 10_000
MOST_GAPS = 500  # A rollback leaves a gap that never fills, so the oldest are given up.

_COUNT = """
    WITH found AS (
        SELECT owner_id, type, created_at, count(*) AS jobs, min(id), max(id), array_agg(id) AS ids
        FROM (
            SELECT job.* FROM unnest(%(uncounted)s::int8multirange) gap, LATERAL (
                SELECT id, owner_id, type, created_at FROM shunter_job
                WHERE id >= lower(gap) AND id < coalesce(upper(gap), 9223372036854775807)
                ORDER BY id LIMIT %(most)s
            ) job LIMIT %(most)s
        ) job GROUP BY created_at, owner_id, type
    ), owned AS (
        INSERT INTO shunter_ownedtype (owner_id, type)
        SELECT DISTINCT owner_id, type FROM found WHERE owner_id IS NOT NULL ON CONFLICT DO NOTHING
    ), seen AS (  -- The ids of one submission are mostly one range.
        SELECT int8range(min, max + 1) AS ids FROM found WHERE max - min < jobs
        UNION ALL
        SELECT int8range(id, id + 1) FROM found, unnest(ids) id WHERE max - min >= jobs
    ), gaps AS (
        SELECT unnest(%(uncounted)s::int8multirange - range_agg(ids)) AS gap
        FROM seen ORDER BY gap DESC LIMIT %(gaps)s
    ), minutes AS (
        SELECT floor(date_part('epoch', created_at) / 60) * 60 AS minute, sum(jobs) AS jobs
        FROM found GROUP BY minute
    )
    SELECT (SELECT range_agg(gap)::text FROM gaps) AS uncounted,
        (SELECT json_object_agg(minute, jobs) FROM minutes) AS by_minute
"""


class _Counted(Struct):
    uncounted: str
    by_minute: dict[str, int] | None


def count_submitted() -> None:
    while True:
        with periods.writing() as ledger:
            [counted] = sql.fetch(
                _Counted, _COUNT, uncounted=ledger.uncounted_jobs, most=ROWS_AT_ONCE, gaps=MOST_GAPS
            )
            if (by_minute := counted.by_minute) is None:
                return
            ledger.uncounted_jobs = counted.uncounted
            periods.add(ledger, [(float(at), Totals(submitted=n)) for at, n in by_minute.items()])
        if sum(by_minute.values()) < ROWS_AT_ONCE:
            return
