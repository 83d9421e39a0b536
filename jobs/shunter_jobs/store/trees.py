"""A job's descendants: the jobs that it submitted, those that they submitted, and so on.

A walk costs one index probe for each descendant, whatever the size of the history.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any, TypeVar

from django.db import transaction
from msgspec import Struct

from shunter.protocol.states import State
from shunter_jobs.models import Job
from shunter_jobs.store import sql

T = TypeVar("T")

_COLUMNS = "id, state, cancel_requested, finished_at"

_JOB = f"SELECT {_COLUMNS} FROM shunter_job WHERE id = root"
# Each of these gives the first generation under one `root`.
_CHILDREN_OF_JOBS = f"SELECT {_COLUMNS} FROM shunter_job WHERE parent_id = root"
_MEMBER = "SELECT id FROM shunter_job WHERE batch_id = ANY(ARRAY[root])"
# Most jobs submit none, so it looks at the children in the batch's range of ids, not at each job.
_CHILDREN_OF_BATCHES = f"""
    SELECT {_COLUMNS} FROM shunter_job job
    WHERE parent_id >= ({_MEMBER} ORDER BY batch_id, id LIMIT 1)
        AND parent_id <= ({_MEMBER} ORDER BY batch_id DESC, id DESC LIMIT 1)
        AND (SELECT batch_id FROM shunter_job WHERE id = job.parent_id) = root
"""

_COUNTS = ", ".join(f"'{state}', count(*) FILTER (WHERE state = '{state}')" for state in State)


class Descendants(Struct):
    """A summary of all the descendants of one job or batch."""

    root: int
    counts: dict[str, int]  # by state
    newest_unfinished: int | None
    first_failed: int | None
    last_finished_at: datetime | None
    will_run: bool  # some are unfinished, and not being stopped
    partial: bool  # the walk stopped at its limit, so all this is of the first ones only

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    @property
    def finished(self) -> bool:
        return self.newest_unfinished is None

    def failure(self) -> Job | None:
        """The first that failed, with its type and its error."""
        if self.first_failed is None:
            return None
        return Job.objects.only("type", "error").filter(id=self.first_failed).first()


class _Ids(Struct):
    ids: list[int]


def of_jobs(ids: Collection[int], most: int | None = None) -> dict[int, Descendants]:
    """For each of these jobs that has descendants. They share `most`, a limit on the walk."""
    return _summarize(_CHILDREN_OF_JOBS, ids, most)


def of_batches(ids: Collection[int], most: int | None = None) -> dict[int, Descendants]:
    return _summarize(_CHILDREN_OF_BATCHES, ids, most)


def whole(root: int) -> Descendants | None:
    """With the job itself."""
    return _summarize(_JOB, [root], None).get(root)


def members(roots: Collection[int], after: int = 0, most: int | None = None) -> list[int]:
    """Each job and its descendants, in the order of their submission."""
    rows = "SELECT id FROM descendant WHERE id > %(after)s ORDER BY id LIMIT %(most)s"
    found = _walk(_Ids, f"SELECT ARRAY({rows}) AS ids", _JOB, roots, after=after, most=most)
    return [id for each in found for id in each.ids]


def as_it_grows(root: int) -> Iterator[list[int]]:
    """Its members, and then any that have been stored since, for a caller that stops them."""
    roots, seen = [root], set[int]()
    while roots:
        seen.update(ids := members(roots))
        yield ids
        roots = [id for id in children(ids) if id not in seen]


def children(ids: Collection[int]) -> list[int]:
    with by_index():
        statement = "SELECT id FROM shunter_job WHERE parent_id = ANY(%(ids)s)"
        return sql.column(statement, ids=sql.as_array(ids))


def ancestors(ids: Collection[int]) -> list[int]:
    return sql.column(
        """
        WITH RECURSIVE ancestor(id) AS (
            SELECT parent_id FROM shunter_job WHERE id = ANY(%(ids)s)
            UNION SELECT (SELECT parent_id FROM shunter_job WHERE id = ancestor.id) FROM ancestor
        )
        SELECT id FROM ancestor WHERE id IS NOT NULL
        """,
        ids=sql.as_array(ids),
    )


def _summarize(children: str, roots: Collection[int], most: int | None) -> dict[int, Descendants]:
    if not roots:
        return {}
    found = _walk(
        Descendants,
        f"""
        SELECT root, json_build_object({_COUNTS}) AS counts,
            max(id) FILTER (WHERE finished_at IS NULL) AS newest_unfinished,
            min(id) FILTER (WHERE state = 'failed') AS first_failed,
            max(finished_at) AS last_finished_at,
            bool_or(finished_at IS NULL AND NOT cancel_requested) AS will_run,
            (count(*) > %(most)s::bigint) IS TRUE AS partial
        FROM (TABLE descendant LIMIT %(most)s::bigint + 1) walked HAVING count(*) > 0
        """,
        children,
        roots,
        most=most and most // len(roots),
    )
    return {each.root: each for each in found}


@contextmanager
def by_index() -> Iterator[None]:
    """For queries that walk down a tree, and write nothing."""
    with transaction.atomic():
        # After one job with 100,000 children, Postgres expects as many of each. It would then
        # scan the table for every descendant, and compile the query first.
        sql.run(
            """
            SELECT set_config(name, 'off', true)
            FROM unnest(ARRAY['enable_seqscan', 'enable_bitmapscan', 'jit']) name
            """
        )
        yield
        transaction.set_rollback(True)  # so that the caller's transaction keeps its settings


def _walk(
    row_type: type[T], select: str, children: str, roots: Collection[int], **parameters: Any
) -> list[T]:
    """Run `select` for each `root`, over the table `descendant`, which starts from `children`."""
    with by_index():
        return sql.fetch(
            row_type,
            f"""
            SELECT found.* FROM unnest(%(roots)s::bigint[]) root, LATERAL (
                WITH RECURSIVE descendant AS (
                    {children}
                    UNION ALL SELECT child.* FROM descendant, LATERAL (
                        SELECT {_COLUMNS} FROM shunter_job WHERE parent_id = descendant.id OFFSET 0
                    ) child
                )
                {select}
            ) found
            """,
            roots=sql.as_array(roots),
            **parameters,
        )
