"""Small reads for pages and the API.

Clients ask for one job at a time, and the ORM takes several times as long to build such a query as
Postgres does to answer it.
"""

from datetime import datetime

from django.db.models import BooleanField, QuerySet
from django.db.models.expressions import RawSQL
from msgspec import Struct

from shunter_jobs.models import Job, JobType
from shunter_jobs.store import sql

# A visible row whose writer is still in progress was written by this very transaction. `xmin`
# has only 32 bits, so the writer's full id is counted on from ours.
_WRITTEN_HERE = """
    SELECT CASE WHEN ahead < 100000000
        THEN pg_xact_status((ours + ahead)::text::xid8) = 'in progress' END
    FROM (SELECT pg_current_xact_id_if_assigned()::text::bigint) transaction(ours),
        LATERAL (SELECT (shunter_job.xmin::text::bigint - ours) & 4294967295) writer(ahead)
"""


class AttemptRow(Struct):
    job_id: int
    number: int
    outcome: str
    worker: str
    release: str
    started_at: datetime
    finished_at: datetime
    seconds: float
    cpu_seconds: float | None
    peak_memory: int | None
    error: str
    traceback: str


class Relatives(Struct):
    has_children: bool
    has_dependencies: bool  # in either direction
    has_steps: bool  # or events


def jobs(ids: list[int]) -> list[Job]:
    """Newest first."""
    query = "SELECT * FROM shunter_job WHERE id = ANY(%s) ORDER BY id DESC"
    return list(Job.objects.raw(query, [sql.as_array(ids)]))


def job_type(name: str) -> JobType | None:
    query = "SELECT name, description, public FROM shunter_jobtype WHERE name = %s"
    return None if "\0" in name else next(iter(JobType.objects.raw(query, [name])), None)


def attempts(numbers: dict[int, range]) -> list[AttemptRow]:
    """Of each job, those with these numbers."""
    if not numbers:
        return []
    return sql.fetch(
        AttemptRow,
        """
        SELECT job_id, number, outcome, name AS worker, release, attempt.started_at, finished_at,
            seconds, cpu_seconds, peak_memory, error, traceback
        FROM unnest(%(ids)s::bigint[], %(starts)s::int[], %(stops)s::int[]) given(job, start, stop),
            LATERAL (
                SELECT * FROM shunter_attempt
                WHERE job_id = job AND number >= start AND number < stop OFFSET 0
            ) attempt JOIN shunter_worker worker ON worker.id = worker_id
        ORDER BY number
        """,
        ids=sql.as_array(numbers),
        starts=sql.as_array(each.start for each in numbers.values()),
        stops=sql.as_array(each.stop for each in numbers.values()),
    )


def relatives(job: Job) -> Relatives:
    """Most jobs have none, and their page is spared the queries that follow them."""
    [found] = sql.fetch(
        Relatives,
        """
        SELECT EXISTS (SELECT FROM shunter_job WHERE parent_id = %(job)s) AS has_children, EXISTS (
            SELECT FROM shunter_dependency
            WHERE job_id = %(job)s OR parent_id = %(job)s OR parent_batch_id = %(batch)s
        ) AS has_dependencies,
        EXISTS (SELECT FROM shunter_step WHERE job_id = %(job)s)
            OR EXISTS (SELECT FROM shunter_event WHERE job_id = %(job)s) AS has_steps
        """,
        job=job.pk,
        batch=job.batch_id,
    )
    return found


def has_rejected(type: str) -> bool:
    # The concatenation keeps the planner on the index of states, off the type's history.
    query = "SELECT 1 FROM shunter_job WHERE state = 'rejected' AND type || '' = %(type)s LIMIT 1"
    return bool(sql.run(query, type=type))


def table_bytes() -> int:
    size = sql.value(
        """
        SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class
        WHERE relkind = 'r' AND relname LIKE %(tables)s AND pg_table_is_visible(oid)
        """,
        tables=r"shunter\_%",
    )
    return int(size)


def written_here(jobs: QuerySet[Job]) -> QuerySet[Job]:
    """Those that the open transaction has written."""
    return jobs.filter(RawSQL(_WRITTEN_HERE, (), BooleanField()))
