"""One dispatcher's time as leader. After any failure it is thrown away and built anew."""

import logging
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Protocol

import msgspec
from cronsim import CronSimError
from django.db import DataError, transaction
from django.db.models import Max

from shunter.protocol.states import Outcome, State
from shunter.protocol.wire import End, Reply, Update
from shunter_jobs.dispatcher import configuration, learning, live, outcomes, rates
from shunter_jobs.dispatcher.change_feed import Backlog
from shunter_jobs.dispatcher.grants import Grants
from shunter_jobs.dispatcher.outcomes import Completion
from shunter_jobs.dispatcher.resolver import DependencyResolver
from shunter_jobs.dispatcher.timing import Timing
from shunter_jobs.dispatcher.transport import on_the_wire
from shunter_jobs.dispatcher.workers import Fleet, Member
from shunter_jobs.models import Alert, Change, Grant
from shunter_jobs.services import schedules
from shunter_jobs.store import changes, snapshots, sql
from shunter_jobs.store.lease import Lease
from shunter_scheduler.model import Offer, Preempt, Readmit, Reject
from shunter_scheduler.placement.packing import TINY_SECONDS
from shunter_scheduler.scheduler import Scheduler

log = logging.getLogger(__name__)

POLL_SECONDS = 0.25
SAVE_SECONDS = 1.0
SCHEDULE_SECONDS = 1.0
REPLAN_SECONDS = 5.0
CLAIM_SECONDS = 0.005  # in which a worker nearby answers an offer


class Outbox(Protocol):
    def offer(self, offer: Offer) -> None: ...
    def reply(self, group: str, worker: str, reply: Reply) -> None: ...
    def probe(self, sent_at: float) -> None: ...


@dataclass
class News:
    """All that has arrived since the last step."""

    updates: list[Update] = field(default_factory=list)
    probes: list[float] = field(default_factory=list)  # when each was sent
    changed: bool = False  # Postgres hinted at new changes


@dataclass
class _Chore:
    period: float
    do: Callable[[float], object]
    due: float = 0.0


class DispatchLoop:
    def __init__(self, lease: Lease, timing: Timing, outbox: Outbox) -> None:
        self._lease = lease
        self._timing = timing
        self._outbox = outbox
        self._replies: dict[tuple[str, str], Reply] = {}
        self._behind = False  # there is more to read than one step took
        self._stall: str | None = ""
        self._chores = [
            _Chore(POLL_SECONDS, self._poll),
            _Chore(timing.heartbeat, self._keep_leading),
            _Chore(SAVE_SECONDS, self._save),
            _Chore(SCHEDULE_SECONDS, _fire_schedules),
            _Chore(REPLAN_SECONDS, lambda _: sql.plan_anew()),
            _Chore(60, lambda _: rates.forget_past()),
            _Chore(3600, lambda _: self._fleet.recall_departed()),
        ]
        with lease.fenced():
            now = lease.now()
            last_grant = Grant.objects.aggregate(last=Max("id"))["last"] or 0
            self._estimator = learning.load()
            self._policy = configuration.policy()
            # An epoch counts microseconds, so offers of different terms never share an id.
            self._scheduler = Scheduler(
                self._policy, self._estimator, first_run_id=max(lease.epoch, last_grant + 1)
            )
            self._fleet = Fleet(self._scheduler, timing, now)
            self._grants = Grants(self._scheduler)
            self._grants.restore(now)
            self._aftermath = DependencyResolver(self._estimator)
            self._backlog = Backlog(self._scheduler, self._grants, self._aftermath, self._stop)
            self._configure(now)
        for member in self._fleet.members.values():
            self._reply_to(member)

    @property
    def _catching_up(self) -> bool:
        return self._behind or self._backlog.loading

    def idle_seconds(self) -> float:
        """How long until the next step, if no news comes."""
        if self._catching_up:
            return 0
        due = min(chore.due for chore in self._chores)
        return max(0.0, min(due, self._scheduler.wake_at or due) - self._lease.now())

    def step(self, news: News, gather: Callable[[float], News] = lambda _: News()) -> None:
        """`gather` waits up to so many seconds for further news."""
        now = self._lease.now()
        chores = [chore for chore in self._chores if chore.due <= now]
        has_own_work = bool(chores) or self._catching_up
        lone = news == News(changed=True) and not has_own_work
        if lone and (note := self._backlog.read_lone_note(now)):
            # An offer writes nothing. So it leaves first, and the transaction for its grant begins
            # while it travels.
            offered = self._decide()
            with self._lease.fenced():
                changes.drop(note)
                news = gather(CLAIM_SECONDS if offered else 0)
                self._take(news, [])
        else:
            writes = news.changed or has_own_work or any(map(_needs_writing, news.updates))
            with self._lease.fenced() if writes else nullcontext():
                self._take(news, chores)
        # Only now does Postgres hold what the replies grant and confirm.
        self._send_replies(news.updates)

    def end(self) -> None:
        with self._lease.fenced():
            learning.save(self._estimator)

    def _take(self, news: News, chores: list[_Chore]) -> None:
        now = self._lease.now()
        changed = news.changed or self._catching_up
        updates = [update for update in news.updates if self._hear(update, now)]
        self._take_reports(updates, now)
        for sent_at in news.probes:
            for member in self._fleet.silent(sent_at, now):
                self._dismiss(member, now, lost=True)
        # Before the claims, so that a weightier job can still overtake an offer.
        if changed:
            self._take_changes(now)
        for chore in chores:
            chore.do(now)
            chore.due = now + chore.period
        self._settle(now)
        self._take_claims(updates, now)
        # The job that should go first may be the last one to be read.
        if not self._backlog.loading:
            self._decide()

    def _hear(self, update: Update, now: float) -> bool:
        if update.hello and update.worker not in self._fleet.members:
            try:
                with transaction.atomic():
                    self._fleet.admit(update, update.hello, now)
            except (DataError, ValueError, LookupError, CronSimError) as error:
                log.error("Cannot take in worker %r: %s", update.hello.name, error)
        member = self._fleet.members.get(update.worker)
        if member is None or member.worker.group != update.group:
            self._reply(update.group, update.worker).known = False
            return False
        self._fleet.hear(member, update, now)
        self._reply_to(member).known = True
        return True

    def _take_reports(self, updates: list[Update], now: float) -> None:
        live.record(updates, self._grants)
        closings: dict[int, Completion] = {}
        for update in updates:
            own = self._grants.held_by(update.worker)
            for report in update.reports:
                # A grant's last report holds all that its first one did.
                if report.grant in own and (report.running is None or report.grant not in closings):
                    closings[report.grant] = Completion.of(report, own[report.grant])
            for offer in update.declines:
                self._scheduler.decline(offer, update.worker, now)
        unrecorded = self._close(list(closings.values()), now)
        for update in updates:
            if any(report.grant in unrecorded for report in update.reports):
                continue  # without a confirmation its worker says it again
            self._reply(update.group, update.worker).confirmed.append(update.number)
            if update.leaving and (member := self._fleet.members.get(update.worker)):
                self._dismiss(member, now, lost=False)

    def _close(self, closings: list[Completion], now: float) -> set[int]:
        """Gives the grants whose closing could not be recorded yet."""
        unrecorded = {closing.held.run.id for closing in closings}
        for closing in closings:
            closing.outgrew = learning.outgrew(closing, self._scheduler)
        for recorded in outcomes.record(closings) if closings else ():
            for closing in recorded.closings:
                unrecorded.remove(closing.held.run.id)
                learning.learn(closing, self._scheduler, self._estimator, now)
                if closing.running is None:
                    self._grants.close(closing.held, now)
                else:
                    self._grants.narrow(closing.held, closing.running)
            self._aftermath.finished += recorded.finished
            self._aftermath.batches |= recorded.batches
            self._backlog.read(recorded.waiting_again, now)
        return unrecorded

    def _dismiss(self, member: Member, now: float, *, lost: bool) -> None:
        error = f"Worker {member.worker.name} {'fell silent' if lost else 'exited'}"
        closings = []
        for held in self._grants.held_by(member.worker.id).values():
            seconds = max(0.0, member.heard_at - held.granted_at) / len(held.attempts)
            ends = [End(job, Outcome.LOST, 0, seconds, error=error) for job in held.attempts]
            closings.append(Completion(held, ends))
        with self._lease.fenced():
            if not self._close(closings, now):  # otherwise the next probe finds it silent again
                self._fleet.dismiss(member, now, lost=lost)
            self._settle(now)

    def _settle(self, now: float) -> None:
        # A dependant is queued at once, to compete for the slot that its parent has just freed.
        while self._aftermath.settle():
            self._behind |= self._backlog.advance(now)

    def _take_changes(self, now: float) -> None:
        if self._backlog.loading:
            self._backlog.load_slice(now)
        notes = changes.take()
        self._behind = changes.may_have_more(notes)
        if self._behind:
            sql.plan_anew()
        self._backlog.read({id for _, ids, _ in notes for id in ids}, now)
        for kind, _, type in notes:
            if kind == Change.Kind.RESET:
                self._estimator.reset(type)
        if any(kind == Change.Kind.CONFIG for kind, _, _ in notes):
            self._configure(now)

    def _configure(self, now: float) -> None:
        if (policy := configuration.policy()) != self._policy:
            self._policy = policy
            self._scheduler.set_policy(policy, now)
        self._scheduler.set_paused(*configuration.paused(), now)
        for worker in self._fleet.request_drains(now):
            self._reply_to(self._fleet.members[worker])

    def _take_claims(self, updates: list[Update], now: float) -> None:
        claims = {
            (update.worker, offer): self._fleet.members[update.worker]
            for update in updates
            for offer in update.claims
            if update.worker in self._fleet.members
        }
        granted, left_out = self._grants.answer(claims, now)
        changes.put_off(left_out)
        for claim, member in claims.items():
            if claim in granted:
                self._reply_to(member).grants.append(granted[claim])
            else:
                self._reply_to(member).refusals.append(claim[1])

    def _decide(self) -> bool:
        """Says whether it made an offer."""
        actions = self._scheduler.decide(self._lease.now())
        for action in actions:
            match action:
                case Offer():
                    self._offer(action)
                case Preempt():
                    self._stop(action.run, Outcome.PREEMPTED)
                case Reject():
                    with self._lease.fenced():
                        self._backlog.move(action.jobs, State.QUEUED, State.REJECTED, action.reason)
                        message = f"Jobs of type {action.type} were rejected: {action.reason}."
                        Alert.note(Alert.Kind.REJECTION, action.type, message, len(action.jobs))
                case Readmit():
                    with self._lease.fenced():
                        self._backlog.move(action.jobs, State.REJECTED, State.QUEUED)
        return any(isinstance(action, Offer) for action in actions)

    def _offer(self, offer: Offer) -> None:
        """A tiny job that is not in a pack travels with a reply that its worker is due anyway."""
        run = offer.run
        reply = self._replies.get((run.worker.group, run.worker.id))
        if reply and not offer.shared and len(run.jobs) == 1 and run.expected <= TINY_SECONDS:
            reply.offers.append(on_the_wire(offer))
        else:
            self._outbox.offer(offer)

    def _stop(self, grant: int, outcome: Outcome, job: int | None = None) -> None:
        if worker := self._grants.stop(grant, outcome, job):
            self._reply_to(self._fleet.members[worker])

    def _poll(self, now: float) -> None:
        self._take_changes(now)
        self._behind |= self._backlog.advance(now)

    def _keep_leading(self, now: float) -> None:
        self._lease.renew(self._fleet.hears_broker(now))
        self._outbox.probe(now)

    def _save(self, now: float) -> None:
        if self._backlog.loading:
            return
        with sql.unless_locked():
            self._fleet.save()
            learning.save(self._estimator)
        forecast = self._scheduler.forecast(now)
        at_risk = forecast.at_risk + self._aftermath.endangered(forecast)
        forecast = msgspec.structs.replace(forecast, at_risk=at_risk)
        snapshots.save(msgspec.json.encode(forecast))
        if forecast.stalled != self._stall:
            self._stall = forecast.stalled
            if forecast.stalled:
                Alert.note(Alert.Kind.STALL, "", forecast.stalled)
            else:
                Alert.close(Alert.Kind.STALL)

    def _reply_to(self, member: Member) -> Reply:
        return self._reply(member.worker.group, member.worker.id)

    def _reply(self, group: str, worker: str) -> Reply:
        if (group, worker) not in self._replies:
            reply = Reply(epoch=self._lease.epoch, heartbeat=self._timing.heartbeat)
            self._replies[group, worker] = reply
        return self._replies[group, worker]

    def _send_replies(self, updates: list[Update]) -> None:
        listed = {update.worker: update.held for update in updates}
        for (group, worker), reply in self._replies.items():
            if reply.known and (member := self._fleet.members.get(worker)):
                reply.stops = self._grants.stops_for(worker, listed.get(worker, ()))
                reply.drain = member.drain_requested
            self._outbox.reply(group, worker, reply)
        self._replies.clear()


def _fire_schedules(now: float) -> None:
    with sql.unless_locked():
        schedules.fire(datetime.fromtimestamp(now, UTC))


def _needs_writing(update: Update) -> bool:
    return any(
        (
            update.hello,
            update.claims,
            update.reports,
            update.output,
            update.progress,
            update.leaving,
        )
    )
