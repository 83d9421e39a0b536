"""Claiming notices to email."""

from datetime import timedelta

from shunter_jobs.store import sql


def claim_unsent(first_pause: timedelta, give_up: timedelta) -> list[list[int]]:
    """Each user's ids. The next try is set first, so that no lock waits for a mail server."""
    return sql.column(
        """
        WITH booked AS (
            UPDATE shunter_notice SET email_at = CASE WHEN created_at > now() - %(give_up)s
                THEN now() + %(first_pause)s + (now() - created_at) / 4 END
            WHERE id IN (
                SELECT id FROM shunter_notice WHERE email_at <= statement_timestamp()
                FOR UPDATE SKIP LOCKED
            )
            RETURNING id, owner_id, email_at
        )
        SELECT array_agg(id ORDER BY id) FROM booked WHERE email_at IS NOT NULL
        GROUP BY owner_id ORDER BY min(id)
        """,
        give_up=give_up,
        first_pause=first_pause,
    )
