"""Finding and deleting old jobs and batches, for retention."""

from datetime import datetime
from typing import Literal

from shunter_jobs.models import (
    Attempt,
    CeleryNote,
    Checkpoint,
    ChildSlice,
    Dependency,
    Event,
    LogPiece,
    Notice,
    Step,
    Watch,
)
from shunter_jobs.store import sql

Table = Literal["shunter_job", "shunter_batch"]

# What goes with a job, besides its files. Each has a column `job_id`.
_WITH_A_JOB = (
    Attempt,
    LogPiece,
    ChildSlice,
    Dependency,
    Notice,
    Watch,
    CeleryNote,
    Checkpoint,
    Step,
    Event,
)


def _needed(link: str) -> str:
    """Whether a job that stays, and so may run or be retried, depends on a parent."""
    return f"""EXISTS (
        SELECT FROM shunter_dependency JOIN shunter_job dependant ON dependant.id = job_id
        WHERE {link} AND coalesce(dependant.finished_at >= %(cutoff)s, true) OFFSET 0
    )"""


# A batch goes first, and only when all of it may go. Its jobs then follow a few at a time, so
# nobody ever sees a batch with some of its jobs missing.
_MAY_GO = {
    "shunter_batch": f"""
        finished_at < %(cutoff)s AND NOT {_needed("parent_batch_id = old.id")} AND NOT EXISTS (
            SELECT FROM shunter_job member WHERE batch_id = old.id AND (
                coalesce(finished_at >= %(cutoff)s, true)
                OR {_needed("shunter_dependency.parent_id = member.id")}
            ) OFFSET 0
        )
    """,
    "shunter_job": f"""
        finished_at < %(cutoff)s AND NOT {_needed("shunter_dependency.parent_id = old.id")}
        AND (batch_id IS NULL OR NOT EXISTS (SELECT FROM shunter_batch WHERE id = old.batch_id))
    """,
}


def next_stretch(table: Table, after: int, count: int, cutoff: datetime) -> int | None:
    """The last id among the next rows that were created before the cutoff."""
    last: int | None = sql.value(
        f"""
        SELECT max(id) FILTER (WHERE created_at < %(cutoff)s) FROM (
            SELECT id, created_at FROM {table} WHERE id > %(after)s ORDER BY id LIMIT %(count)s
        ) next
        """,
        after=after,
        cutoff=cutoff,
        count=count,
    )
    return last


def lock_expired(table: Table, after: int, last: int, cutoff: datetime) -> list[int]:
    select = f"SELECT id FROM {table} old WHERE {_MAY_GO[table]}"
    stretch = f"{select} AND id > %(after)s AND id <= %(last)s FOR UPDATE SKIP LOCKED"
    ids = sql.column(stretch, after=after, last=last, cutoff=cutoff)
    # Again, since a dependant may have been committed between that statement's start and its locks.
    return ids and sql.column(
        f"{select} AND id = ANY(%(ids)s)", ids=sql.as_array(ids), cutoff=cutoff
    )


def delete_jobs(ids: list[int]) -> None:
    array = sql.as_array(ids)
    sql.run(
        """
        WITH dropped AS (DELETE FROM shunter_fileuse WHERE job_id = ANY(%(ids)s) RETURNING file_id)
        UPDATE shunter_storedfile SET review_at = coalesce(review_at, statement_timestamp())
        WHERE id IN (SELECT file_id FROM dropped)
        """,
        ids=array,
    )
    for model in _WITH_A_JOB:
        sql.run(f"DELETE FROM {model._meta.db_table} WHERE job_id = ANY(%(ids)s)", ids=array)
    sql.run("DELETE FROM shunter_job WHERE id = ANY(%(ids)s)", ids=array)
