"""Deletes what has been finished for longer than an operator chose to keep it."""

import time
from collections.abc import Callable
from datetime import datetime
from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from shunter_jobs.maintenance.unused_files import release as release_files
from shunter_jobs.models import (
    Alert,
    Attempt,
    Batch,
    CeleryNote,
    Dependency,
    LogPiece,
    Notice,
    Period,
    Watch,
)
from shunter_jobs.queries.retention import period
from shunter_jobs.store import periods, rollup, sql

ROWS_AT_ONCE = 5_000
_REST_FACTOR = 100  # so that looking at rows which must stay takes at most 1% of the time


def _needed(link: str) -> str:
    """Whether a job that stays, and so may run or be retried, depends on a parent."""
    return f"""EXISTS (
        SELECT FROM shunter_dependency JOIN shunter_job dependant ON dependant.id = job_id
        WHERE {link} AND coalesce(dependant.finished_at >= %(cutoff)s, true) OFFSET 0
    )"""


# What may be pruned. A batch goes first, and only when all of it may go. Its jobs then follow a
# few at a time, so nobody ever sees a batch with some of its jobs missing.
_BATCH_MAY_GO = f"""
    finished_at < %(cutoff)s AND NOT {_needed("parent_batch_id = old.id")} AND NOT EXISTS (
        SELECT FROM shunter_job member WHERE batch_id = old.id AND (
            coalesce(finished_at >= %(cutoff)s, true)
            OR {_needed("shunter_dependency.parent_id = member.id")}
        ) OFFSET 0
    )
"""
_JOB_MAY_GO = f"""
    finished_at < %(cutoff)s AND NOT {_needed("shunter_dependency.parent_id = old.id")}
    AND (batch_id IS NULL OR NOT EXISTS (SELECT FROM shunter_batch WHERE id = old.batch_id))
"""

# What goes with a job, besides its files. Each has a column `job_id`.
_WITH_A_JOB = (Attempt, LogPiece, Dependency, Notice, Watch, CeleryNote)


def _delete_jobs(ids: list[int]) -> None:
    rollup.roll_up()  # the totals outlive the jobs
    array = sql.as_array(ids)
    for model in _WITH_A_JOB:
        sql.run(f"DELETE FROM {model._meta.db_table} WHERE job_id = ANY(%(ids)s)", ids=array)
    release_files(ids)
    sql.run("DELETE FROM shunter_job WHERE id = ANY(%(ids)s)", ids=array)


def _delete_batches(ids: list[int]) -> None:
    """Through the ORM, which deletes what goes with a batch."""
    Batch.objects.filter(id__in=ids).delete()


class Pruner:
    def __init__(self) -> None:
        self._resting_until = 0.0

    def prune(self) -> None:
        if time.monotonic() < self._resting_until or (cutoff := _cutoff()) is None:
            return
        rollup.roll_up()
        wasted = _sweep("shunter_batch", _BATCH_MAY_GO, _delete_batches, cutoff)
        wasted += _sweep("shunter_job", _JOB_MAY_GO, _delete_jobs, cutoff)
        self._resting_until = time.monotonic() + _REST_FACTOR * wasted
        # Longer periods stay for ever, as the totals behind reports.
        minutes_until = min(cutoff, sql.now() - periods.MINUTES_KEPT)
        _delete_all(Period.objects.filter(seconds=periods.MINUTE, start__lt=minutes_until))
        _delete_all(Alert.objects.filter(closed_at__lt=minutes_until, due_at=None))
        _delete_all(CeleryNote.objects.filter(job_id=None, written_at__lt=cutoff))


def _delete_all(rows: QuerySet[Any]) -> None:
    while keys := list(rows.values_list("pk", flat=True)[:ROWS_AT_ONCE]):
        rows.filter(pk__in=keys).delete()


def _cutoff() -> datetime | None:
    kept = period()
    return None if kept is None else sql.now() - kept


def _sweep(table: str, may_go: str, delete: Callable[[list[int]], None], cutoff: datetime) -> float:
    """Walk a table from its oldest row, and give the seconds spent on stretches that all stay.

    Nothing finishes before it is created, so the order of ids serves. An index on the finishing
    time would cost the dispatcher a write for each job.
    """
    after, wasted = 0, 0.0
    # An operator who sees a mistake can stop a long sweep by raising the period.
    while (allowed := _cutoff()) is not None and allowed >= cutoff:
        began = time.monotonic()
        with transaction.atomic():
            [(last, *_)] = sql.run(
                f"""
                SELECT max(id) FILTER (WHERE created_at < %(cutoff)s),
                    set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true)
                FROM (
                    SELECT id, created_at FROM {table} WHERE id > %(after)s
                    ORDER BY id LIMIT %(count)s
                ) next
                """,
                after=after,
                cutoff=cutoff,
                count=ROWS_AT_ONCE,
            )
            if last is None:
                break
            rows = sql.run(
                f"""
                SELECT id FROM {table} old WHERE id > %(after)s AND id <= %(last)s AND {may_go}
                FOR UPDATE SKIP LOCKED
                """,
                after=after,
                last=last,
                cutoff=cutoff,
            )
            if rows:
                delete([id for (id,) in rows])
            else:
                wasted += time.monotonic() - began
        after = last
    return wasted
