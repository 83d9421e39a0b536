from collections.abc import Iterable

from msgspec import Struct

from shunter_jobs.store import sql

# Of the row `batch`. With OFFSET 0 it is a probe for each batch, never a hash of the backlog.
UNFINISHED_JOBS = """
    SELECT FROM shunter_job
    WHERE batch_id = batch.id AND state IN ('new', 'queued', 'rejected', 'running')
"""


class BatchState(Struct):
    id: int
    finished: bool
    changed: bool
    locked: bool  # so the change is still to be stored


def update_finished(ids: Iterable[int]) -> list[BatchState]:
    """Mark batches finished, or open again after a retry."""
    return sql.fetch_often(
        BatchState,
        f"""
        WITH judged AS MATERIALIZED (
            SELECT id, finished_at, NOT EXISTS ({UNFINISHED_JOBS} OFFSET 0) AS finished
            FROM shunter_batch batch WHERE id = ANY(%(ids)s)
        ), stored AS (
            UPDATE shunter_batch
            SET finished_at = CASE WHEN finished_at IS NULL THEN statement_timestamp() END
            WHERE id = ANY(ARRAY(
                SELECT id FROM shunter_batch
                WHERE id = ANY(ARRAY(SELECT id FROM judged WHERE finished = (finished_at IS NULL)))
                FOR NO KEY UPDATE SKIP LOCKED
            ))
            RETURNING id
        )
        SELECT id, finished, finished = (finished_at IS NULL) AS changed,
            finished = (finished_at IS NULL) AND id NOT IN (TABLE stored) AS locked
        FROM judged
        """,
        ids=sql.as_array(ids),
    )
