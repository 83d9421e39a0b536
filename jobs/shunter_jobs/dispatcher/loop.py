"""The dispatch loop: hear workers, record outcomes, grant claims and make offers.

A step does a bounded amount of work and waits for no lock. Anything larger goes in slices that take
turns with starts, or to a `Background` thread. After any failure the loop is built anew.
"""

import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field

from django.db.models import Max

from shunter.protocol.states import Outcome
from shunter.protocol.wire import Update
from shunter_jobs.dispatcher import learning
from shunter_jobs.dispatcher.background import Background
from shunter_jobs.dispatcher.bookkeeping import Bookkeeper
from shunter_jobs.dispatcher.calls import Calls
from shunter_jobs.dispatcher.change_feed import ChangeFeed
from shunter_jobs.dispatcher.configuration import Configuration
from shunter_jobs.dispatcher.grants import Grants
from shunter_jobs.dispatcher.outbox import Outbox, Transport
from shunter_jobs.dispatcher.pacing import Pacer
from shunter_jobs.dispatcher.reports import Reports
from shunter_jobs.dispatcher.roll_call import RollCall
from shunter_jobs.dispatcher.timing import Timing
from shunter_jobs.dispatcher.workers import WorkerRegistry
from shunter_jobs.models import Grant
from shunter_jobs.store import fleet, sql
from shunter_jobs.store.lease import Lease
from shunter_scheduler.model import Offer, Preempt, Readmit, Reject, Yield
from shunter_scheduler.policies import Policy
from shunter_scheduler.scheduler import Scheduler

POLL_SECONDS = 0.25
SAVE_SECONDS = 1.0
REPLAN_SECONDS = 5.0
SLICES_SECONDS = 0.015  # after which a step begins no further slice


@dataclass
class Inbox:
    """All that has arrived since the last step."""

    updates: list[Update] = field(default_factory=list)
    probes: list[float] = field(default_factory=list)  # when each was sent
    hinted: bool = False  # Postgres has new changes, or a background thread a result


@dataclass
class _Timer:
    period: float
    action: Callable[[float], object]
    due: float = 0.0


class DispatchLoop:
    def __init__(
        self, lease: Lease, timing: Timing, transport: Transport, background: Background
    ) -> None:
        self._lease = lease
        self._transport = transport
        self._background = background
        self._used_its_time = False  # the last step left slices undone
        self._timers = [
            _Timer(POLL_SECONDS, self._poll),
            _Timer(timing.heartbeat, self._keep_leading),
            _Timer(SAVE_SECONDS, self._save),
            _Timer(REPLAN_SECONDS, lambda _: sql.plan_anew()),
            _Timer(3600, lambda _: self._workers.recall_departed()),
        ]
        with lease.fenced():
            now = self._stepped_at = lease.now()
            last_grant = Grant.objects.aggregate(last=Max("id"))["last"] or 0
            self._estimator = estimator = learning.load()
            self._bookkeeper = bookkeeper = Bookkeeper(background)
            configuration = Configuration(bookkeeper)
            # An epoch counts microseconds, so offers of different leaders never share an id.
            self._scheduler = scheduler = Scheduler(
                Policy(), estimator, first_run_id=max(lease.epoch, last_grant + 1)
            )
            self._pacer = Pacer(now)
            self._outbox = outbox = Outbox(transport, lease.epoch, timing.heartbeat, self._pacer)
            self._workers = WorkerRegistry(scheduler, timing, outbox, background, now)
            self._grants = grants = Grants(scheduler, outbox)
            grants.restore(now)
            self._roll_call = RollCall(timing.lost_after)

            def configure(now: float) -> None:
                configuration.apply(scheduler, now)
                self._workers.request_drains(now)

            self._feed = ChangeFeed(scheduler, estimator, grants, background, configure)
            self._reports = Reports(scheduler, estimator, grants, self._feed, outbox, background)
            self._calls = Calls(lease, grants, self._feed, outbox, background)
            configure(now)

    @property
    def _behind(self) -> bool:
        return any(each.behind for each in (self._feed, self._reports, self._grants, self._calls))

    def pause_seconds(self) -> float:
        """How long until the next step, whatever arrives."""
        due = self._stepped_at + self._pacer.step_seconds
        return 0 if self._behind else max(0.0, due - self._lease.now())

    def idle_seconds(self) -> float:
        """How long until the next step, if nothing arrives."""
        if self._behind:
            return 0
        due = min(timer.due for timer in self._timers)
        return max(0.0, min(due, self._scheduler.wake_at or due) - self._lease.now())

    def step(self, inbox: Inbox) -> None:
        now = self._stepped_at = self._lease.now()
        timers = [timer for timer in self._timers if timer.due <= now]
        with self._background.turn:
            causes = inbox.hinted, inbox.probes, timers, self._behind, self._background.has_results
            writes = any(causes) or not all(map(_is_idle, inbox.updates))
            with self._lease.fenced() if writes else nullcontext():
                if writes:
                    self._background.collect(now)
                self._act(inbox, timers, now)
        # Only now does Postgres hold what the replies grant and confirm.
        self._outbox.send_replies(
            now, self._grants.stops_for, self._workers.is_draining, self._scheduler.yielding
        )
        self._bookkeeper.send_alerts()
        if inbox.updates:
            self._pacer.busy_seconds += self._lease.now() - now

    def end(self) -> None:
        with self._lease.fenced():
            fleet.save_learned(self._estimator.changed())

    def _act(self, inbox: Inbox, timers: list[_Timer], now: float) -> None:
        updates = self._workers.hear(inbox.updates, now)
        for sent_at in inbox.probes:
            self._workers.notice_silence(sent_at, now)
        for timer in timers:
            timer.action(now)
            timer.due = now + timer.period
        self._calls.answer(updates, now)
        self._reports.take(updates, now)
        for grant, worker_id in self._roll_call.forgotten(updates, now):
            self._reports.write_off_forgotten(grant, worker_id)
        for worker in self._workers.departing():
            self._reports.write_off(worker)
        self._reports.record(now)
        for worker in self._workers.departing():
            if not self._grants.held_by(worker.spec.id):
                self._workers.dismiss(worker, now)
        # Before the claims, so that a weightier job can still overtake an offer.
        self._feed.has_changes |= inbox.hinted
        self._work_in_slices(now, has_claims=any(update.claims for update in updates))
        self._grants.answer(updates, now)
        # The job that should go first may be the last one to be read.
        if not self._feed.loading:
            self._decide()

    def _work_in_slices(self, now: float, *, has_claims: bool) -> None:
        if has_claims and self._used_its_time:
            self._used_its_time = False  # it is the claims' turn
            return
        until = time.monotonic() + SLICES_SECONDS
        while self._feed.behind:
            self._feed.advance(now)
            if time.monotonic() >= until:
                break
        self._used_its_time = self._feed.behind

    def _decide(self) -> None:
        actions = self._scheduler.decide(self._lease.now())
        self._outbox.send_offers([action for action in actions if isinstance(action, Offer)])
        for action in actions:
            if isinstance(action, Preempt):
                self._grants.stop(action.run, Outcome.PREEMPTED)
            elif isinstance(action, Yield):
                self._outbox.reply_to(action.worker)
        if screened := [action for action in actions if isinstance(action, Reject | Readmit)]:
            with self._lease.fenced():
                self._feed.store_rejections(screened)
            self._bookkeeper.note_rejections(each for each in screened if isinstance(each, Reject))

    def _poll(self, now: float) -> None:
        self._feed.poll()
        self._pacer.adjust(len(self._workers), now)
        self._reports.try_deferred()
        self._calls.try_deferred()

    def _keep_leading(self, now: float) -> None:
        self._lease.renew(self._workers.hears_broker(now))
        self._transport.probe(now)

    def _save(self, now: float) -> None:
        if not (self._feed.loading or self._bookkeeper.saving):
            self._bookkeeper.save(
                self._scheduler.forecast(now), self._workers.heard(), self._estimator.changed()
            )


def _is_idle(update: Update) -> bool:
    """Whether it needs no transaction. Calls see to their own."""
    said = update.claims or update.reports or update.output or update.progress
    return not (said or update.page_requests or update.leaving)
