from shunter_jobs.models.dispatching import THE_ROW
from shunter_jobs.store import sql


def save(forecast: bytes) -> None:
    sql.run(
        """
        INSERT INTO shunter_snapshot (id, forecast, taken_at)
        VALUES (%(row)s, %(forecast)s, statement_timestamp())
        ON CONFLICT (id) DO UPDATE SET forecast = excluded.forecast, taken_at = excluded.taken_at
        """,
        row=THE_ROW,
        forecast=forecast,
    )
