from shunter_jobs.models.dispatching import THE_ROW
from shunter_jobs.store import sql


def save(outlook: bytes) -> None:
    sql.run(
        """
        INSERT INTO shunter_snapshot (id, outlook, taken_at)
        VALUES (%(row)s, %(outlook)s, statement_timestamp())
        ON CONFLICT (id) DO UPDATE SET outlook = excluded.outlook, taken_at = excluded.taken_at
        """,
        row=THE_ROW,
        outlook=outlook,
    )
