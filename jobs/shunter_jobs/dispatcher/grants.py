"""The grants in force, which mirror their table, and the answers to claims and page requests."""

import math
from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass, field

import msgspec
from django.contrib.auth import get_user_model
from django.db.models.functions import Now
from msgspec import Raw

from shunter.limits import MIB
from shunter.protocol import wire
from shunter.protocol.states import Outcome
from shunter_jobs.dispatcher.outbox import Outbox
from shunter_jobs.models import Change, Grant, Job, RateStart
from shunter_jobs.services.files import signatures
from shunter_jobs.store import changes, job_rows, parent_results, rate_starts, sql, transitions
from shunter_jobs.store.transitions import GrantedJob
from shunter_scheduler.model import Limit, Run
from shunter_scheduler.scheduler import Scheduler

_STEP_BYTES = 2 * MIB  # of large arguments, after which the rest wait for the next step
_PAGES_WITH_GRANTS = 0.25  # of parents' results, shared by all the grants of a step
_NAME_SECONDS = 60  # for which a user's name is remembered

_decode_trace = msgspec.json.Decoder(wire.Trace).decode


@dataclass
class ActiveGrant:
    run: Run
    granted_at: float
    attempts: dict[int, int]  # the number of the attempt under way, for each job
    stops: dict[int | None, Outcome] = field(default_factory=dict)


class Grants:
    def __init__(self, scheduler: Scheduler, outbox: Outbox) -> None:
        self.of_job: dict[int, ActiveGrant] = {}
        self._scheduler = scheduler
        self._outbox = outbox
        self._by_worker: defaultdict[str, dict[int, ActiveGrant]] = defaultdict(dict)
        self._by_id: dict[int, ActiveGrant] = {}
        self._stopping: dict[int, ActiveGrant] = {}
        self._unsent: dict[int, None] = {}  # grants that are claimed again, or have large arguments
        self._names: dict[str | int, str | None] = {}
        self._names_until = -math.inf
        self._page_requests: dict[wire.PageRequest, ActiveGrant] = {}

    @property
    def behind(self) -> bool:
        return bool(self._unsent or self._page_requests)

    def held_by(self, worker: str) -> dict[int, ActiveGrant]:
        return self._by_worker.get(worker, {})

    def restore(self, now: float) -> None:
        """Take over the grants that an earlier leader made, and the starts that count for rates."""
        rows = list(Grant.objects.all())
        # The scheduler counts the jobs of grants in force as it takes them over.
        in_force = {row.pk: len(row.job_ids) for row in rows}
        for start in RateStart.objects.filter(until__gt=Now()).order_by("at"):
            limit = msgspec.convert(start.limit, Limit)
            for _ in range(start.count - in_force.get(start.pk, 0)):
                self._scheduler.restore_start(limit, start.at.timestamp())
        self.adopt(rows, now)
        changes.defer(Change.Kind.JOBS, self.of_job)  # any of them may have been cancelled

    def adopt(self, rows: list[Grant], now: float) -> None:
        ids = [id for row in rows for id in row.job_ids]
        jobs = job_rows.scheduler_jobs(ids)
        ended = dict(Job.objects.filter(id__in=ids).values_list("id", "attempts_ended"))
        for row in rows:
            granted_at = row.granted_at.timestamp()
            run = self._scheduler.restore(
                row.pk,
                [jobs[id] for id in row.job_ids],
                row.worker_id,
                wire.Resources(row.cpus, row.memory, row.resources),
                granted_at,
                now,
                row.process,
            )
            self._enter(ActiveGrant(run, granted_at, {id: ended[id] + 1 for id in row.job_ids}))

    def answer(self, updates: list[wire.Update], now: float) -> None:
        runs: dict[int, Run] = {}
        for update in updates:
            own = self.held_by(update.worker)
            for offer in update.declines:
                self._scheduler.decline(offer, update.worker, now)
            for offer in update.claims:
                if offer in own:
                    self._unsent[offer] = None
                elif run := self._scheduler.claim(offer, update.worker, now):
                    runs[offer] = run
                elif offer not in runs or runs[offer].worker.id != update.worker:
                    self._outbox.refuse(update, offer)
            for request in update.page_requests:
                if (grant := self.of_job.get(request.job)) and grant.run.id in own:
                    self._page_requests[request] = grant
        if runs:
            self._grant(list(runs.values()), now)
        self._send_large(now)

    def stop(self, grant_id: int, outcome: Outcome, job: int | None = None) -> None:
        """Ask for a stop, in every reply until the grant ends."""
        if grant := self._by_id.get(grant_id):
            grant.stops.setdefault(job, outcome)
            self._stopping[grant_id] = grant
            self._outbox.reply_to(grant.run.worker)

    def note_saved(self, jobs: Iterable[int], now: float) -> None:
        for job in jobs:
            if grant := self.of_job.get(job):
                self._scheduler.note_saved(grant.run.id, now)

    def stops_for(self, worker: str, listed: Iterable[int]) -> list[wire.Stop]:
        """What a worker must stop, given the grants that it says it holds."""
        own = self.held_by(worker)
        void = [wire.Stop(id, Outcome.LOST) for id in listed if id not in own]
        return void + [
            wire.Stop(id, outcome, job)
            for id, grant in self._stopping.items()
            if id in own
            for job, outcome in grant.stops.items()
        ]

    def narrow(self, grant: ActiveGrant, job: int) -> None:
        self._forget_jobs(grant)
        grant.attempts = {job: grant.attempts[job]}
        grant.run.jobs = [each for each in grant.run.jobs if each.id == job]
        grant.stops = {key: outcome for key, outcome in grant.stops.items() if key in (None, job)}
        self.of_job[job] = grant

    def shrink(self, grant: ActiveGrant, remaining: Container[int]) -> None:
        for job in [job for job in grant.attempts if job not in remaining]:
            del grant.attempts[job], self.of_job[job]
            grant.stops.pop(job, None)
        grant.run.jobs = [job for job in grant.run.jobs if job.id in remaining]
        self._scheduler.shrink(grant.run.id, len(grant.run.jobs))

    def close(self, grant: ActiveGrant, now: float) -> None:
        self._forget_jobs(grant)
        id, worker = grant.run.id, grant.run.worker.id
        del self._by_id[id], self._by_worker[worker][id]
        if not self._by_worker[worker]:
            del self._by_worker[worker]
        self._unsent.pop(id, None)
        self._stopping.pop(id, None)
        self._scheduler.finish(id, now)

    def _grant(self, runs: list[Run], now: float) -> None:
        started = {job.id: job for job in transitions.start(list(map(_new_grant, runs)))}
        left_out, small = [], []
        for run in runs:
            jobs = [started[job.id] for job in run.jobs if job.id in started]
            if len(jobs) < len(run.jobs):
                left_out += [job.id for job in run.jobs if job.id not in started]
                if not jobs:
                    self._scheduler.finish(run.id, now)
                    self._outbox.reply_to(run.worker).refusals.append(run.id)
                    continue
                run.jobs = [job for job in run.jobs if job.id in started]
            self._enter(grant := ActiveGrant(run, now, {job.id: job.attempt for job in jobs}))
            if all(job.args for job in jobs):
                small.append((grant, jobs))
            else:
                self._unsent[run.id] = None
        changes.defer(Change.Kind.JOBS, left_out)
        if counted := [
            start for run in runs if run.id in self._by_id for start in _starts(run, now)
        ]:
            rate_starts.add(counted)
        self._send(small, now)

    def _send_large(self, now: float) -> None:
        size = 0
        while self._unsent and size < _STEP_BYTES:
            grant = self._by_id[id := next(iter(self._unsent))]
            del self._unsent[id]
            jobs = job_rows.read_granted(grant.attempts)
            size += sum(len(job.args or "") for job in jobs) + transitions.SMALL_ARGS_BYTES
            self._send([(grant, jobs)], now)
        if self._page_requests:
            grant = self._page_requests.pop(request := next(iter(self._page_requests)))
            page = parent_results.read([request.job], request.after)[request.job]
            self._outbox.reply_to(grant.run.worker).pages.append((request, page))

    def _send(self, grants: list[tuple[ActiveGrant, list[GrantedJob]]], now: float) -> None:
        dependants = [job.id for _, jobs in grants for job in jobs if job.has_parents]
        pages = parent_results.read(dependants, pages=_PAGES_WITH_GRANTS) if dependants else {}
        for grant, jobs in grants:
            run, profile = grant.run, grant.run.jobs[0].profile
            owner = self._name_of(profile.user, now)
            work = [
                wire.Work(
                    job.id,
                    job.attempt,
                    Raw(job.args or ""),
                    owner=owner,
                    trace=_decode_trace(job.trace) if job.trace else None,
                )
                for job in jobs
            ]
            for each in work if pages else ():
                if page := pages.get(each.job):
                    each.parents = wire.PARENTS_TO_FETCH if page.next else page.entries
            message = wire.Grant(
                run.id,
                work,
                profile.timeout,
                signatures.sign(run.id),
                now - grant.granted_at,
                profile.user,
                profile.declared.cpus,
            )
            self._outbox.reply_to(run.worker).grants.append(message)

    def _name_of(self, user_id: str | int | None, now: float) -> str | None:
        if user_id is None:
            return None
        if now > self._names_until:
            self._names, self._names_until = {}, now + _NAME_SECONDS
        if user_id not in self._names:
            user = get_user_model()._default_manager.filter(pk=user_id).first()
            self._names[user_id] = str(user.get_username()) if user else None
        return self._names[user_id]

    def _enter(self, grant: ActiveGrant) -> None:
        self._by_id[grant.run.id] = self._by_worker[grant.run.worker.id][grant.run.id] = grant
        self.of_job.update(dict.fromkeys(grant.attempts, grant))

    def _forget_jobs(self, grant: ActiveGrant) -> None:
        for job in grant.attempts:
            del self.of_job[job]


def _new_grant(run: Run) -> transitions.NewGrant:
    return transitions.NewGrant(
        run.id,
        run.worker.id,
        [job.id for job in run.jobs],
        run.booked.cpus,
        run.booked.memory,
        sql.as_json(run.booked.named),
        run.expected,
        run.together,
        run.process.id if run.process else None,
    )


def _starts(run: Run, now: float) -> list[rate_starts.Starts]:
    limit = run.jobs[0].profile.limit
    if not (limit and limit.rate):
        return []
    return [rate_starts.Starts(run.id, limit, len(run.jobs), now, now + limit.rate.seconds)]
