"""Takes workers' reports, has them recorded, and confirms them."""

from collections import OrderedDict
from functools import partial

from msgspec.structs import replace

from shunter.limits import KIB
from shunter.parsing.wording import storable
from shunter.protocol.states import Outcome
from shunter.protocol.wire import End, Report, Update
from shunter_jobs.dispatcher import learning, outcomes
from shunter_jobs.dispatcher.background import Background, Thread
from shunter_jobs.dispatcher.change_feed import ChangeFeed
from shunter_jobs.dispatcher.grants import ActiveGrant, Grants
from shunter_jobs.dispatcher.outbox import Outbox
from shunter_jobs.dispatcher.outcomes import Completion, Recorded
from shunter_jobs.dispatcher.workers import LiveWorker
from shunter_jobs.models import ChildSlice, Grant
from shunter_jobs.services import notifications
from shunter_jobs.store import attempt_data, transitions
from shunter_scheduler.estimates import Estimator
from shunter_scheduler.scheduler import Scheduler

# A step records no further report after so many ends. Each 2 KiB of results counts as one more.
_STEP_ENDS = 1_500
_BULK_ENDS = 200  # from which a second connection saves more than its own transaction costs
_BYTES_AN_END = 2 * KIB
_CLOSED_REMEMBERED = 50_000


class Reports:
    def __init__(
        self,
        scheduler: Scheduler,
        estimator: Estimator,
        grants: Grants,
        feed: ChangeFeed,
        outbox: Outbox,
        background: Background,
    ) -> None:
        self._scheduler = scheduler
        self._estimator = estimator
        self._grants = grants
        self._feed = feed
        self._outbox = outbox
        self._background = background
        # By grant: the reports to record, those that met a lock, and those in the background.
        self._due: dict[int, tuple[ActiveGrant, Report]] = {}
        self._deferred: dict[int, tuple[ActiveGrant, Report]] = {}
        self._under_way: set[int] = set()
        self._slow: set[int] = set()
        self._bulk_load = 0  # under way, in ends
        # Under load workers repeat reports, and a query for each would add to that load.
        self._closed: OrderedDict[int, None] = OrderedDict()
        # Each update with those of its grants that may be yet to be recorded.
        self._unconfirmed: dict[tuple[object, ...], tuple[Update, list[int]]] = {}

    @property
    def behind(self) -> bool:
        return not (self._under_way.issuperset(self._due) or self._saturated)

    @property
    def _saturated(self) -> bool:
        """Reports then wait with their slots held, so jobs run no faster than they are stored."""
        return self._bulk_load >= 3 * _STEP_ENDS

    def take(self, updates: list[Update], now: float) -> None:
        for update in updates:
            taken = [self._take(update.worker, report, now) for report in update.reports]
            if all(taken):
                # A repeat stands for the earlier updates with the same reports.
                grants = [report.grant for report in update.reports]
                self._unconfirmed[update.worker, *(grants or [update.number])] = update, grants
        self._save_output(updates)

    def write_off(self, worker: LiveWorker) -> None:
        """Count as lost whatever a departing worker has not reported."""
        error = f"Worker {worker.spec.name} {'fell silent' if worker.lost else 'exited'}"
        shortage = worker.status.shortage if worker.lost else {}
        if shortage:
            error += " while it was short of memory"
        for id, grant in self._grants.held_by(worker.spec.id).items():
            if not self._is_pending(id):
                seconds = max(0.0, worker.heard_at - grant.granted_at) / len(grant.attempts)
                end = End(0, Outcome.LOST, 0, seconds, error=error, suspect=bool(shortage))
                if len(grant.attempts) == 1 and not grant.run.process:
                    end.peak_memory = shortage.get(id)
                self._due[id] = grant, Report(id, [replace(end, job=job) for job in grant.attempts])

    def write_off_forgotten(self, id: int, worker: str) -> None:
        """Count as lost a grant that its worker no longer knows of."""
        if (grant := self._grants.held_by(worker).get(id)) and not self._is_pending(id):
            error = "The database went back to a time before its outcome"
            ends = [End(job, Outcome.LOST, 0, 0, error=error) for job in grant.attempts]
            self._deferred[id] = grant, Report(id, ends)  # This step may have no transaction.

    def try_deferred(self) -> None:
        self._due, self._deferred = self._due | self._deferred, {}

    def record(self, now: float) -> None:
        plain: list[Completion] = []
        attached: list[Completion] = []
        load = 0
        for id in [id for id in self._due if id not in self._under_way]:
            if load >= _STEP_ENDS or self._saturated:
                break
            completion = Completion.of(*self._due.pop(id))
            completion.outgrew = learning.outgrew(completion, self._scheduler)
            load += max(len(completion.ends), 1) + completion.result_bytes // _BYTES_AN_END
            if not completion.has_attachments:
                plain.append(completion)
            elif completion.report.sliced or id in self._slow:
                self._free_slot(completion, now)
                self._in_background(Thread.SLOW_OUTCOMES, [completion])
            else:
                attached.append(completion)
        if attached:
            self._in_background(Thread.OUTCOMES, attached)
        # Attempts commit in order, so a few go behind any that are under way.
        if plain and (self._bulk_load or sum(len(each.ends) for each in plain) >= _BULK_ENDS):
            self._in_bulk(plain, load, now)
        elif plain:
            self._follow(plain, outcomes.record(plain), now)
        self._confirm()

    def _take(self, worker: str, report: Report, now: float) -> bool:
        """Returns False if the worker has to send it again."""
        id = report.grant
        if id not in self._grants.held_by(worker):
            # A repeat, or a success of a worker that had been given up.
            succeeded = [end.job for end in report.ends if end.outcome is Outcome.SUCCEEDED]
            if not succeeded or id in self._closed:
                return True
            moves = transitions.reinstate(id, worker, succeeded)
            if not moves.jobs:
                return not moves.locked
            self._grants.adopt([Grant.objects.get(id=id)], now)
            self._background.run(Thread.BOOKKEEPING, partial(notifications.watch_again, moves.jobs))
        grant = self._grants.held_by(worker)[id]
        if (part := report.slice) and part.job in grant.attempts and 0 <= part.position < 2**15:
            row = ChildSlice(job_id=part.job, grant_id=id, position=part.position, data=part.data)
            ChildSlice.objects.bulk_create([row], ignore_conflicts=True)
        # A grant's last report holds all that its first one did.
        superseded = report.running is not None and self._is_pending(id)
        if report.partial:  # The next is sent only once this is recorded, so a repeat may be late.
            named = [*report.schema_mismatch, *(end.job for end in report.ends)]
            superseded = grant.attempts.keys().isdisjoint(named)
        if not (report.more_slices or superseded):
            self._deferred.pop(id, None)
            self._due[id] = grant, replace(report, slice=None)
        return True

    def _in_background(self, thread: Thread, completions: list[Completion]) -> None:
        self._under_way.update(each.grant.run.id for each in completions)
        self._background.run(
            thread,
            partial(outcomes.store_attachments, completions, patient=thread is not Thread.OUTCOMES),
            finish=outcomes.record_attached,
            then=partial(self._follow, completions),
        )

    def _in_bulk(self, completions: list[Completion], load: int, now: float) -> None:
        def then(recorded: Recorded | None, now: float) -> None:
            self._bulk_load -= load
            self._follow(completions, recorded, now)

        self._bulk_load += load
        for each in completions:
            self._under_way.add(each.grant.run.id)
            run = each.grant.run
            # A lone job's slot waits, so that its dependants can compete. Nor may more jobs
            # show as running than their limit allows.
            if len(each.ends) > 1 and not (run.together and run.jobs[0].profile.limit):
                self._free_slot(each, now)
        self._background.run(
            Thread.BULK_OUTCOMES,
            partial(outcomes.decide, completions),
            insert=outcomes.record_ends,
            finish=outcomes.finish_recording,
            then=then,
        )

    def _follow(self, tried: list[Completion], recorded: Recorded | None, now: float) -> None:
        stored = {each.grant.run.id for each in recorded.completions} if recorded else ()
        learning.learn(
            recorded.completions if recorded else [], self._scheduler, self._estimator, now
        )
        for completion in tried:
            grant, id = completion.grant, completion.grant.run.id
            self._under_way.discard(id)
            if id not in stored:
                self._free_slot(completion, now)
                self._slow.add(id)
                self._deferred[id] = self._due.pop(id, (grant, completion.report))
                continue
            self._slow.discard(id)
            if completion.remaining:
                self._grants.shrink(grant, completion.remaining)
            elif completion.running is None:
                self._grants.close(grant, now)
                self._remember_closed(completion)
                if (later := self._due.pop(id, None)) and later[1] != completion.report:
                    self._leave_unconfirmed(id)  # It may be a success, of a grant written off.
            else:
                self._grants.narrow(grant, completion.running)
        if recorded:
            self._feed.follow(recorded.moves, now, also=recorded.unrun)

    def _remember_closed(self, completion: Completion) -> None:
        """Only a grant that its worker closed: a lost one's success may yet be reported."""
        report = completion.report
        is_final = report.running is None and not report.partial
        if is_final and all(end.outcome is not Outcome.LOST for end in report.ends):
            self._closed[report.grant] = None
            if len(self._closed) > _CLOSED_REMEMBERED:
                self._closed.popitem(last=False)

    def _leave_unconfirmed(self, grant: int) -> None:
        """Its worker will then send the report again."""
        self._unconfirmed = {key: of for key, of in self._unconfirmed.items() if grant not in of[1]}

    def _free_slot(self, completion: Completion, now: float) -> None:
        """Other jobs do not wait while an outcome does."""
        if completion.is_last:
            self._scheduler.finish(completion.grant.run.id, now)
        elif completion.remaining:
            self._scheduler.shrink(completion.grant.run.id, len(completion.remaining))

    def _is_pending(self, grant: int) -> bool:
        return grant in self._due or grant in self._deferred or grant in self._under_way

    def _confirm(self) -> None:
        for key, (update, grants) in list(self._unconfirmed.items()):
            while grants and not self._is_pending(grants[-1]):
                grants.pop()
            if not grants:
                del self._unconfirmed[key]
                self._outbox.confirm(update)

    def _save_output(self, updates: list[Update]) -> None:
        pieces, progress = [], {}
        for update in updates:
            own = self._grants.held_by(update.worker)
            for piece in update.output:
                grant = self._grants.of_job.get(piece.job)
                running = grant and grant.run.id in own and grant.attempts[piece.job]
                if all(0 <= n < 2**31 for n in (piece.attempt, piece.position, piece.job >> 32)):
                    text = storable(piece.text, len(piece.text))
                    pieces.append(
                        attempt_data.NewOutput(
                            piece.job,
                            piece.attempt,
                            piece.position,
                            text,
                            update.worker,
                            running == piece.attempt,
                        )
                    )
            for each in update.progress:
                if each.grant in own:
                    progress[each.grant, each.job] = replace(each, note=storable(each.note, KIB))
        if pieces:
            attempt_data.save_output(pieces)
        if progress:
            attempt_data.save_progress(list(progress.values()))
