"""Reads the jobs that ended in a period, through the bounds on ids that its totals keep."""

from collections.abc import Iterator
from datetime import datetime

from msgspec import Struct

from shunter_jobs.store import sql
from shunter_jobs.store.totals import Totals

# An attempt's `seconds` leave out those that it yielded. Less than a millisecond is rounding.
YIELDED = """
    greatest(round(
        1000 * (date_part('epoch', attempt.finished_at - attempt.started_at) - attempt.seconds)
    ), 0) / 1000
"""

# The jobs that were brought to an end by the attempts with ids from `first` to `last`.
ENDED = f"""
    SELECT job.*, attempt.id AS attempt, cpus,
        date_part('epoch', coalesce(ready_at, created_at)) AS ready,
        date_part('epoch', job.started_at) AS started,
        date_part('epoch', job.finished_at) AS finished,
        date_part('epoch', deadline) AS due, {YIELDED} AS yielded
    FROM shunter_attempt attempt, LATERAL (
        SELECT * FROM shunter_job
        WHERE id = attempt.job_id AND attempts_ended = attempt.number
            AND state || '' IN ('succeeded', 'failed')
        OFFSET 0  -- a probe by id for each attempt, never a scan of history
    ) job
    WHERE attempt.id BETWEEN %(first)s AND %(last)s
"""


class JobTimes(Struct, gc=False):
    """Of a job that succeeded or failed, in seconds since the epoch."""

    state: str
    priority: int
    ready: float
    started: float
    finished: float
    due: float | None
    yielded: float  # in its last attempt


class EndedJob(JobTimes, gc=False):
    id: int
    type: str
    owner: str | None
    size: float
    group: str
    urgent: bool
    other_options: str
    # Of its last attempt, except that the use of all counts if it saved progress.
    attempt: int
    seconds: float
    cpus: float
    cpu_seconds: float | None
    peak_memory: int | None


def times(whole: Totals) -> list[JobTimes]:
    """Of the jobs behind these totals. A late report can put others among their attempts."""
    return sql.fetch(
        JobTimes,
        f"""
        SELECT state, priority, ready, started, finished, due, yielded
        FROM ({ENDED}) ended WHERE finished BETWEEN %(first_end)s AND %(last_end)s
        """,
        first=whole.first_attempt,
        last=whole.last_attempt,
        first_end=whole.first_end,
        last_end=whole.last_end,
    )


def latest(whole: Totals, since: datetime, until: datetime, count: int) -> Iterator[EndedJob]:
    last = whole.last_attempt
    while count and (
        jobs := sql.fetch(
            EndedJob,
            f"""
            SELECT state, priority, ready, started, finished, due, yielded, id, type,
                owner_id::text AS owner, size, "group", urgent, other_options, attempt, cpus, used.*
            FROM (
                SELECT * FROM ({ENDED}) ended
                WHERE finished_at >= %(since)s AND finished_at < %(until)s
                ORDER BY attempt DESC LIMIT %(count)s
            ) ended, LATERAL (
                SELECT sum(seconds), sum(cpu_seconds), max(peak_memory) FROM shunter_attempt
                WHERE job_id = ended.id AND (number = attempts_ended OR saved_seconds IS NOT NULL)
            ) used(seconds, cpu_seconds, peak_memory) ORDER BY attempt DESC
            """,
            first=whole.first_attempt,
            last=last,
            since=since,
            until=until,
            count=min(count, sql.CHUNK),
        )
    ):
        last, count = jobs[-1].attempt - 1, count - len(jobs)
        yield from jobs
