"""Finding and deleting old jobs and batches, for retention."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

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
    TreeMember,
    UniqueKey,
    Watch,
)
from shunter_jobs.store import sql, trees

Table = Literal["shunter_job", "shunter_batch"]

# Above a job that stays. A job that submits itself for ever must not keep all its history.
GENERATIONS_KEPT = 1_000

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
    TreeMember,
    UniqueKey,
)


def _kept_by(table: str, link: str, holder: Table = "shunter_job") -> str:
    """Whether a row of `table` that meets `link` belongs to a job or a batch that stays."""
    return f"""EXISTS (
        SELECT FROM {table} link
        JOIN {holder} holder ON holder.id = link.{holder.removeprefix("shunter_")}_id
        WHERE link.{link} AND coalesce(holder.finished_at >= %(cutoff)s, true) OFFSET 0
    )"""


def _job_stays(job: str) -> str:
    """It is recent, a parent, a durable job's child, or has the result for a row of a batch."""
    return f"""(
        coalesce({job}.finished_at >= %(cutoff)s, true)
        OR {_kept_by("shunter_dependency", f"parent_id = {job}.id")}
        OR {_kept_by("shunter_step", f"child_id = {job}.id")}
        OR {_kept_by("shunter_standin", f"job_id = {job}.id", "shunter_batch")}
    )"""


def _batch_is_needed(id: str) -> str:
    return f"""(
        {_kept_by("shunter_dependency", f"parent_batch_id = {id}")}
        OR {_kept_by("shunter_step", f"child_batch_id = {id}")}
    )"""


# A batch goes first, and only when all of it may go. Its jobs then follow a few at a time, so
# nobody ever sees a batch with some of its jobs missing.
_MAY_GO = {
    "shunter_batch": f"""
        finished_at < %(cutoff)s AND NOT {_batch_is_needed("old.id")} AND NOT EXISTS (
            SELECT FROM shunter_job member
            WHERE batch_id = old.id AND {_job_stays("member")} OFFSET 0
        )
    """,
    "shunter_job": f"""
        NOT {_job_stays("old")}
        AND (batch_id IS NULL OR NOT EXISTS (SELECT FROM shunter_batch WHERE id = old.batch_id))
    """,
}


class _Tree(Struct):
    jobs: list[int]
    kept: list[int]


class _Relative(Struct, gc=False):
    id: int
    parent: int | None  # if that still exists
    goes_with: int  # the job itself, or its batch


class Trees:
    """A tree stays whole while any of its jobs stays. One sweep walks each tree once."""

    def __init__(self, cutoff: datetime) -> None:
        self._cutoff = cutoff
        self._is_kept: dict[int, bool] = {}

    def spare(self, table: Table, ids: list[int]) -> list[int]:
        """Of these jobs or batches, those that may still go."""
        column = "id" if table == "shunter_job" else "batch_id"
        with trees.by_index():
            relatives = sql.fetch(
                _Relative,
                f"""
                SELECT id, (SELECT id FROM shunter_job WHERE id = job.parent_id) AS parent,
                    {column} AS goes_with
                FROM shunter_job job WHERE {column} = ANY(%(ids)s) AND (
                    parent_id IS NOT NULL
                    OR EXISTS (SELECT FROM shunter_job WHERE parent_id = job.id OFFSET 0)
                ) ORDER BY job.id
                """,
                ids=sql.as_array(ids),
            )
            if unknown := [job.id for job in relatives if job.id not in self._is_kept]:
                self._judge([*unknown, *trees.ancestors(unknown)])
        going = set(ids)
        for job in relatives:
            # A parent may stay after all, as when a job that waits for it is being submitted.
            follows = table == "shunter_job" and job.parent and job.parent not in going
            if self._is_kept.pop(job.id, True) or follows:
                going.discard(job.goes_with)
        return sorted(going)

    def _judge(self, ids: list[int]) -> None:
        """The trees of those of these jobs that have no parent."""
        stays = f"{_job_stays('member')} OR {_batch_is_needed('member.batch_id')}"
        for tree in sql.fetch(
            _Tree,
            f"""
            SELECT tree.* FROM shunter_job root, LATERAL (
                WITH RECURSIVE member AS (
                    SELECT root.id, root.batch_id, root.finished_at, 0 AS depth
                    UNION ALL SELECT child.*, depth + 1 FROM member, LATERAL (
                        SELECT id, batch_id, finished_at FROM shunter_job
                        WHERE parent_id = member.id OFFSET 0
                    ) child
                )
                SELECT ARRAY(SELECT id FROM member) AS jobs, ARRAY(
                    SELECT id FROM member
                    WHERE depth + {GENERATIONS_KEPT}
                        >= (SELECT min(depth) FROM member WHERE {stays})
                        OR depth > 0 AND EXISTS (SELECT FROM shunter_batch WHERE id = root.batch_id)
                ) AS kept
            ) tree
            WHERE root.id = ANY(%(ids)s)
                AND NOT EXISTS (SELECT FROM shunter_job WHERE id = root.parent_id OFFSET 0)
            """,
            ids=sql.as_array(ids),
            cutoff=self._cutoff,
        ):
            self._is_kept |= dict.fromkeys(tree.jobs, False) | dict.fromkeys(tree.kept, True)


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
