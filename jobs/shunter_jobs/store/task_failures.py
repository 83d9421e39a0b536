"""Finds the jobs of other libraries' tasks that ended without running their hooks."""

from dataclasses import dataclass
from datetime import datetime

from shunter_jobs.store import sql

HELPER_KEY_PREFIX = "pass-on:"


@dataclass(frozen=True)
class Unreported:
    id: int
    key: str
    group: str
    finished_at: datetime
    helper_key: str


def unreported(key_prefixes: list[str], since: datetime, limit: int) -> list[Unreported]:
    """Those with no helper job yet, oldest first. A task that raised has run its own hooks."""
    # Each OFFSET keeps a subquery to its own index, whatever the statistics say.
    return sql.fetch(
        Unreported,
        """
        SELECT id, idempotency_key AS key, "group", finished_at, helper_key
        FROM (
            SELECT id, idempotency_key, "group", finished_at, state, attempts_ended, owner_id,
                %(helper)s || id || ':' || attempts_ended AS helper_key
            FROM shunter_job
            WHERE state IN ('failed', 'cancelled') AND idempotency_key <> ''
                AND finished_at >= %(since)s
            ORDER BY finished_at OFFSET 0
        ) job
        WHERE owner_id IS NULL AND idempotency_key ^@ ANY(%(prefixes)s::text[])
            AND (state = 'cancelled' OR NOT EXISTS (
                SELECT FROM shunter_attempt
                WHERE job_id = job.id AND number = job.attempts_ended AND outcome = 'failed'
                OFFSET 0
            ))
            AND NOT EXISTS (
                SELECT FROM shunter_job
                WHERE owner_id IS NULL AND idempotency_key <> '' AND idempotency_key = helper_key
                OFFSET 0
            )
        ORDER BY finished_at LIMIT %(limit)s
        """,
        helper=HELPER_KEY_PREFIX,
        prefixes=key_prefixes,
        since=since,
        limit=limit,
    )
