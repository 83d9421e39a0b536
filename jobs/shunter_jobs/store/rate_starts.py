"""The starts that still count against a rate. They are stored, so it holds across a takeover."""

from msgspec import Struct

from shunter_jobs.store import sql
from shunter_scheduler.model import Limit


class Starts(Struct, gc=False):
    grant_id: int
    limit: Limit
    count: int
    at: float
    until: float


def add(starts: list[Starts]) -> None:
    sql.run(
        """
        INSERT INTO shunter_ratestart (grant_id, "limit", count, at, until)
        SELECT grant_id, "limit", count, to_timestamp(at), to_timestamp(until)
        FROM json_to_recordset(%(starts)s)
            AS given(grant_id bigint, "limit" json, count int, at float, until float)
        """,
        starts=sql.as_json(starts),
    )
