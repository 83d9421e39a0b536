"""The statements on durable jobs' steps, waits and events."""

from shunter_jobs.store import sql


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
