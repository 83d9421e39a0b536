"""Keeps the scheduler's waiting jobs in step with Postgres."""

from collections.abc import Callable, Iterable
from typing import Any

from shunter.protocol.states import FINAL, Outcome, State
from shunter_jobs.dispatcher.grants import Grants
from shunter_jobs.dispatcher.resolver import DependencyResolver
from shunter_jobs.store import changes, job_rows, sql
from shunter_scheduler.model import Job
from shunter_scheduler.scheduler import Scheduler

_LOAD_SLICE = 20_000


class Backlog:
    def __init__(
        self,
        scheduler: Scheduler,
        grants: Grants,
        aftermath: DependencyResolver,
        stop: Callable[[int, Outcome, int], None],
    ) -> None:
        self._scheduler = scheduler
        self._grants = grants
        self._aftermath = aftermath
        self._stop = stop
        self._loaded_up_to = {State.QUEUED: 0, State.REJECTED: 0}
        changes.put_off(grants.of_job)  # any of them may have been cancelled

    @property
    def loading(self) -> bool:
        return bool(self._loaded_up_to)

    def load_slice(self, now: float) -> None:
        """Read on in what was already waiting when this dispatcher took over."""
        for state, last_id in list(self._loaded_up_to.items()):
            rows = job_rows.read_after(state, last_id, _LOAD_SLICE)
            self._apply(rows, now)
            if len(rows) == _LOAD_SLICE:
                self._loaded_up_to[state] = rows[-1][0]
                return
            del self._loaded_up_to[state]

    def read_lone_note(self, now: float) -> int | None:
        """Take in the only unread note's jobs, if that needs no write. Gives the note's id."""
        note, rows = job_rows.read_lone_note()
        granted = self._grants.of_job
        if not rows or any(row[1] != State.QUEUED or row[2] or row[0] in granted for row in rows):
            return None
        self._apply(rows, now)
        return note

    def read(self, ids: Iterable[int], now: float) -> None:
        """Read jobs again that have changed."""
        for chunk in sql.chunks(sorted(ids)):
            self._apply(job_rows.read(chunk), now)

    def move(self, ids: list[int], source: State, target: State, reason: str = "") -> None:
        for chunk in sql.chunks(ids):
            job_rows.move(job_rows.lock_or_put_off(chunk), source, target, reason)

    def advance(self, now: float) -> bool:
        """Make the moves that time alone brings. Says whether more may be due."""
        moved = job_rows.cancel_expired() + job_rows.queue_due()
        self.read(moved, now)
        return len(moved) >= sql.CHUNK

    def _apply(self, rows: list[tuple[Any, ...]], now: float) -> None:
        ready: dict[str, list[Job]] = {State.QUEUED: [], State.REJECTED: []}
        gone = []
        cancelled = []
        granted = self._grants.of_job
        for row in rows:
            id, state, cancel_requested, blocked, batch = row[:5]
            if id in granted:
                if cancel_requested:
                    self._stop(granted[id].run.id, Outcome.CANCELLED, id)
            elif state in ready and not cancel_requested:
                ready[state].append(job_rows.scheduler_job(row))
            else:
                gone.append(id)
                if state in FINAL:
                    self._aftermath.finished.append(id)
                elif cancel_requested:
                    cancelled.append(id)
                if blocked:
                    self._aftermath.blocked.append(id)
                if batch is not None:
                    self._aftermath.batches.add(batch)
        if cancelled := job_rows.lock_or_put_off(cancelled):
            job_rows.finish_cancel(cancelled)
            self._aftermath.finished += cancelled
        if gone:
            self._scheduler.withdraw(gone, now)
        for state, jobs in ready.items():
            if jobs:
                self._scheduler.submit(jobs, now, rejected=state == State.REJECTED)
