"""Deletes what has been finished for longer than an operator chose to keep it."""

import time
from collections.abc import Callable
from datetime import datetime
from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from shunter_jobs.models import Alert, Batch, CeleryNote, Period
from shunter_jobs.queries.retention import period
from shunter_jobs.store import periods, pruning, rollup, sql
from shunter_jobs.store.lease import Fence

ROWS_AT_ONCE = 5_000
_REST_FACTOR = 100  # so that looking at rows which must stay takes at most 1% of the time


def _delete_jobs(ids: list[int]) -> None:
    rollup.roll_up()  # the totals outlive the jobs
    pruning.delete_jobs(ids)


def _delete_batches(ids: list[int]) -> None:
    """Through the ORM, which deletes what goes with a batch."""
    Batch.objects.filter(id__in=ids).delete()


class Pruner:
    def __init__(self, fence: Fence = transaction.atomic) -> None:
        self._fence = fence
        self._resting_until = 0.0

    def prune(self) -> None:
        if time.monotonic() < self._resting_until or (cutoff := _cutoff()) is None:
            return
        rollup.roll_up()
        wasted = _sweep("shunter_batch", _delete_batches, cutoff, self._fence)
        wasted += _sweep("shunter_job", _delete_jobs, cutoff, self._fence)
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


def _sweep(
    table: pruning.Table, delete: Callable[[list[int]], None], cutoff: datetime, fence: Fence
) -> float:
    """Walk a table from its oldest row, and return the seconds spent on stretches that all stay.

    Nothing finishes before it is created, so the order of ids serves. An index on the finishing
    time would cost the dispatcher a write for each job.
    """
    after, wasted, trees = 0, 0.0, pruning.Trees(cutoff)
    # An operator who sees a mistake can stop a long sweep by raising the period.
    while (allowed := _cutoff()) is not None and allowed >= cutoff:
        began = time.monotonic()
        with fence():
            if (last := pruning.next_stretch(table, after, ROWS_AT_ONCE, cutoff)) is None:
                break
            expired = pruning.lock_expired(table, after, last, cutoff)
            if ids := expired and trees.spare(table, expired):
                delete(ids)
            else:
                wasted += time.monotonic() - began
        after = last
    return wasted
