"""Keeps the scheduler's waiting jobs in step with Postgres, a slice at a time."""

from collections.abc import Callable, Iterable

from shunter.protocol.states import Outcome, State
from shunter_jobs.dispatcher.background import Background
from shunter_jobs.dispatcher.grants import Grants
from shunter_jobs.dispatcher.resolver import DependencyResolver
from shunter_jobs.models import Change
from shunter_jobs.store import changes, job_rows, sql, transitions
from shunter_jobs.store.job_rows import JobRow
from shunter_jobs.store.transitions import Moves
from shunter_scheduler.estimates import Estimator
from shunter_scheduler.model import Job, Readmit, Reject
from shunter_scheduler.scheduler import Scheduler

_REPLAN_SLICES = 10  # in a row, after which a table may have outgrown its plans


class ChangeFeed:
    def __init__(
        self,
        scheduler: Scheduler,
        estimator: Estimator,
        grants: Grants,
        background: Background,
        configure: Callable[[float], None],
    ) -> None:
        self.has_changes = True
        self._scheduler = scheduler
        self._estimator = estimator
        self._grants = grants
        self._configure = configure
        self._resolver = DependencyResolver(estimator, background)
        self._loaded_up_to = {State.QUEUED: 0, State.REJECTED: 0}
        self._has_due_jobs = False
        self._slices = 0

    @property
    def loading(self) -> bool:
        """It is still reading what waited when this dispatcher took over."""
        return bool(self._loaded_up_to)

    @property
    def behind(self) -> bool:
        return self.loading or self.has_changes or self._has_due_jobs

    def poll(self) -> None:
        changes.release_deferred()
        self.has_changes = self._has_due_jobs = True

    def advance(self, now: float) -> None:
        """Do one slice of each kind of work that there is."""
        if self._slices % _REPLAN_SLICES == 1:
            sql.plan_anew()
        if self.loading:
            self._load(now)
        if self.has_changes:
            self._take_changes(now)
        if self._has_due_jobs:
            expired, queued = transitions.expire().jobs, transitions.queue_due().jobs
            self._has_due_jobs = sql.SLICE in (len(expired), len(queued))
            self._read(expired + queued, now)
        self._slices = self._slices + 1 if self.behind else 0

    def follow(self, moves: Moves, now: float, also: list[int]) -> None:
        """After attempts have ended. Dependants are queued at once, to compete for the slots."""
        self._read(moves.waiting + also, now)
        freed = self._resolver.parents_changed(moves.parents)
        self._read(freed + self._resolver.batches_changed(moves.batches), now)

    def begin_waits(self, job_of_link: dict[int, int], now: float) -> None:
        self._read(self._resolver.begin_waits(job_of_link), now)

    def store_rejections(self, actions: list[Reject | Readmit]) -> None:
        readmitted = [job for each in actions if isinstance(each, Readmit) for job in each.jobs]
        reasons = {
            j: each.reason for each in actions if isinstance(each, Reject) for j in each.jobs
        }
        if readmitted:
            changes.defer(Change.Kind.JOBS, transitions.readmit(readmitted).locked)
        if reasons:
            changes.defer(Change.Kind.JOBS, transitions.reject(reasons).locked)

    def _load(self, now: float) -> None:
        state, after = next(iter(self._loaded_up_to.items()))
        rows = job_rows.read_slice(state, after)
        self._apply(rows, now)
        if len(rows) == sql.SLICE:
            self._loaded_up_to[state] = rows[-1].id
        else:
            del self._loaded_up_to[state]

    def _take_changes(self, now: float) -> None:
        taken = changes.take()
        self.has_changes = sum(change.size for change in taken) >= sql.SLICE
        jobs = [change for change in taken if change.kind == Change.Kind.JOBS]
        turn = max((change.turn for change in jobs), default=0)
        self._read({id for change in jobs for id in change.ids}, now, turn)
        for change in taken:
            if change.kind == Change.Kind.RESET:
                self._estimator.reset(change.type)
            elif change.kind not in (Change.Kind.JOBS, Change.Kind.CONFIG):
                self._read(self._resolver.resume(change), now)
        if any(change.kind == Change.Kind.CONFIG for change in taken):
            self._configure(now)

    def _read(self, ids: Iterable[int], now: float, turn: int = 0) -> None:
        if ids:
            self._apply(job_rows.read(ids), now, turn)

    def _apply(self, rows: list[JobRow], now: float, turn: int = 0) -> None:
        ready: dict[str, list[Job]] = {State.QUEUED: [], State.REJECTED: []}
        others = []
        granted = self._grants.of_job
        for row in rows:
            if row.id in granted:
                if row.cancel_requested:
                    self._grants.stop(granted[row.id].run.id, Outcome.CANCELLED, row.id)
            elif row.state in ready and not row.cancel_requested:
                ready[row.state].append(row.for_scheduler())
            else:
                others.append(row)
        for state, jobs in ready.items():
            if jobs:
                self._scheduler.submit(jobs, now, rejected=state == State.REJECTED)
        if others:
            self._scheduler.withdraw([row.id for row in others], now)
            if marked := [row.id for row in others if row.cancel_requested]:
                moves = transitions.finish_cancel(marked)
                changes.defer(Change.Kind.JOBS, moves.locked)
                changes.note_jobs(moves.jobs)  # for what they waited for
            self._read(self._resolver.jobs_changed(others, turn), now)
