"""Waiting for jobs by looking again: soon at first, and less often as the wait grows long."""

import time
from collections.abc import Callable

from django.db import connection
from django.db.models import Exists, Max, OuterRef, QuerySet

from shunter.errors import InvalidInput
from shunter.protocol.states import UNFINISHED
from shunter_jobs.models import Batch, Job, LogPiece
from shunter_jobs.store import lookups, trees

_SHORTEST_PAUSE = 0.004
_LONGEST_PAUSE = 0.25
_WALKS_APART = 10  # times as long as one takes


def until(
    done: Callable[[], bool], timeout: float | None, pause: Callable[[float], None] = time.sleep
) -> None:
    """Return once `done()` or after `timeout` seconds, late by a twentieth of the wait at most."""
    start = time.monotonic()
    while not done():
        waited = time.monotonic() - start
        if timeout is not None and waited >= timeout:
            return
        seconds = min(max(waited / 20, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        pause(seconds if timeout is None else min(seconds, timeout - waited))


def have_ended(jobs: QuerySet[Job]) -> bool:
    return not jobs.filter(state__in=UNFINISHED).exists()


def unfinished_jobs(ids: set[int]) -> set[int]:
    return set(Job.objects.filter(id__in=ids, state__in=UNFINISHED).values_list("id", flat=True))


def unfinished_batches(ids: set[int]) -> set[int]:
    unfinished = Job.objects.filter(batch=OuterRef("id"), state__in=UNFINISHED)
    return set(Batch.objects.filter(Exists(unfinished), id__in=ids).values_list("id", flat=True))


class TreeWatcher:
    """A walk of a tree is dear. The next comes once a job that the last found unfinished ends."""

    def __init__(self) -> None:
        self._awaited: dict[int, int | None] = {}  # by root
        self._next_walk: dict[int, float] = {}

    def unfinished(self, roots: set[int]) -> set[int]:
        self._awaited = {root: job for root in roots if (job := self._awaited.get(root))}
        self._next_walk = {root: self._next_walk[root] for root in self._awaited}
        busy = unfinished_jobs({job for job in self._awaited.values() if job})
        for root in roots:
            began = time.monotonic()
            if self._awaited.get(root) not in busy and began >= self._next_walk.get(root, 0):
                found = trees.whole(root)
                self._awaited[root] = found.newest_unfinished if found else None
                self._next_walk[root] = began + _WALKS_APART * (time.monotonic() - began)
        return {root for root, job in self._awaited.items() if job}


def quiet_logs(cursors: set[tuple[int, int]]) -> set[tuple[int, int]]:
    """Of these pairs of a job and a piece of its log, those after which more is yet to come."""
    jobs = unfinished_jobs({job for job, _ in cursors})
    pieces = LogPiece.objects.filter(job__in=jobs, id__gt=min(piece for _, piece in cursors))
    newest = dict(pieces.values_list("job").annotate(Max("id")))
    return {(job, piece) for job, piece in cursors if job in jobs and newest.get(job, 0) <= piece}


def refuse_endless_wait(jobs: QuerySet[Job]) -> None:
    if connection.get_autocommit() or have_ended(jobs):
        return
    if lookups.written_here(jobs).filter(state__in=UNFINISHED).exists():
        raise InvalidInput(
            "This wait could never end: no worker sees the job until your transaction commits. "
            "Wait after the commit, as with transaction.on_commit()."
        )
    with connection.cursor() as cursor:
        cursor.execute("SELECT current_setting('transaction_isolation') NOT LIKE 'read %'")
        if cursor.fetchone()[0]:
            raise InvalidInput(
                "This wait could never end: at its isolation level your transaction never sees "
                "the job change. Wait outside the transaction."
            )
