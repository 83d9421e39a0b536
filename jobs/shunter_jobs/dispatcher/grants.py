"""The book of grants, which mirrors their table, and the answers to claims."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from msgspec import Raw

from shunter import limits
from shunter.protocol import wire
from shunter.protocol.states import Outcome
from shunter_jobs import models
from shunter_jobs.dispatcher import rates
from shunter_jobs.services.files import signatures
from shunter_jobs.store import dependencies, job_rows, sql, transitions
from shunter_scheduler.model import Run
from shunter_scheduler.scheduler import Scheduler


@dataclass
class Held:
    run: Run
    granted_at: float
    attempts: dict[int, int]  # the number of the attempt under way, for each job
    stops: dict[int | None, Outcome] = field(default_factory=dict)


class Grants:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._by_worker: defaultdict[str, dict[int, Held]] = defaultdict(dict)
        self._by_id: dict[int, Held] = {}
        self.of_job: dict[int, Held] = {}

    def restore(self, now: float) -> None:
        """Take over the grants that an earlier leader made."""
        grants = list(models.Grant.objects.all())
        rates.restore(self._scheduler, besides=[grant.pk for grant in grants])
        ids = [id for grant in grants for id in grant.job_ids]
        jobs = job_rows.scheduler_jobs(ids)
        ended = dict(models.Job.objects.filter(id__in=ids).values_list("id", "attempts_ended"))
        for grant in grants:
            granted_at = grant.granted_at.timestamp()
            run = self._scheduler.restore(
                grant.pk,
                [jobs[id] for id in grant.job_ids],
                grant.worker_id,
                wire.Resources(grant.cpus, grant.memory, grant.resources),
                granted_at,
                now,
            )
            self._enter(Held(run, granted_at, {id: ended[id] + 1 for id in grant.job_ids}))

    def held_by(self, worker: str) -> dict[int, Held]:
        return self._by_worker.get(worker, {})

    def answer(
        self, claims: Iterable[tuple[str, int]], now: float
    ) -> tuple[dict[tuple[str, int], wire.Grant], list[int]]:
        """Grant what can be granted. Also gives the jobs that were left out, to be read again."""
        answers = {}
        runs = []
        for worker, offer in claims:
            if held := self.held_by(worker).get(offer):
                answers[worker, offer] = again = _message(held.run, transitions.work(held.attempts))
                again.age = now - held.granted_at
            elif offer not in self._by_id and (run := self._scheduler.claim(offer, worker, now)):
                runs.append(run)
        if not runs:
            return answers, []

        rows = {row[0]: row for row in transitions.grant([_row(run) for run in runs])}
        left_out = []
        for run in runs:
            work = [rows[job.id] for job in run.jobs if job.id in rows]
            if len(work) < len(run.jobs):
                left_out += [job.id for job in run.jobs if job.id not in rows]
                if not work:
                    self._scheduler.finish(run.id, now)
                    continue
                run.jobs = [job for job in run.jobs if job.id in rows]
            self._enter(Held(run, now, {row[0]: row[1] for row in work}))
            rates.keep(run, now)
            answers[run.worker.id, run.id] = _message(run, work)
        return answers, left_out

    def stop(self, grant: int, outcome: Outcome, job: int | None = None) -> str | None:
        """Ask for a stop until the grant ends. Gives the worker to tell."""
        if held := self._by_id.get(grant):
            held.stops.setdefault(job, outcome)
            return held.run.worker.id
        return None

    def stops_for(self, worker: str, listed: Iterable[int]) -> list[wire.Stop]:
        """What a worker must stop, given the grants that it says it holds."""
        own = self.held_by(worker)
        void = [wire.Stop(grant, Outcome.LOST) for grant in listed if grant not in own]
        return void + [
            wire.Stop(grant, outcome, job)
            for grant, held in own.items()
            for job, outcome in held.stops.items()
        ]

    def narrow(self, held: Held, job: int) -> None:
        self._forget_jobs(held)
        held.attempts = {job: held.attempts[job]}
        held.run.jobs = [each for each in held.run.jobs if each.id == job]
        held.stops = {key: outcome for key, outcome in held.stops.items() if key in (None, job)}
        self.of_job[job] = held

    def close(self, held: Held, now: float) -> None:
        self._forget_jobs(held)
        worker = held.run.worker.id
        del self._by_id[held.run.id], self._by_worker[worker][held.run.id]
        if not self._by_worker[worker]:
            del self._by_worker[worker]
        self._scheduler.finish(held.run.id, now)

    def _enter(self, held: Held) -> None:
        self._by_id[held.run.id] = self._by_worker[held.run.worker.id][held.run.id] = held
        self.of_job.update(dict.fromkeys(held.attempts, held))

    def _forget_jobs(self, held: Held) -> None:
        for job in held.attempts:
            del self.of_job[job]


def _row(run: Run) -> transitions.NewGrant:
    return transitions.NewGrant(
        run.id,
        run.worker.id,
        [job.id for job in run.jobs],
        run.needs.cpus,
        run.needs.memory,
        sql.as_json(run.needs.named),
        run.expected,
    )


def _message(run: Run, rows: list[transitions.WorkRow]) -> wire.Grant:
    work = [wire.Work(job, attempt, Raw(arguments)) for job, attempt, arguments, _ in rows]
    if sizes := {row[0]: row[3] for row in rows if row[3]}:
        parents = dependencies.results(
            [job for job, size in sizes.items() if size <= limits.PARENT_RESULTS_BYTES]
        )
        for each in work:
            if each.job in sizes:
                each.parents = Raw(parents.get(each.job, "null"))
    profile = run.jobs[0].profile
    return wire.Grant(
        run.id,
        work,
        profile.timeout,
        signatures.sign(run.id),
        owner=profile.user,
        declared_cpus=profile.declared.cpus,
    )
