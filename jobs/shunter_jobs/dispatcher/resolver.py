"""What a job's end, retry or cancel means for its batch and for the jobs around it.

A step goes one generation up or down. The jobs that it moves get a note, which brings the next
generation in the next step, so a long chain never holds up the dispatcher.
"""

from shunter.protocol.states import State
from shunter_jobs.services import notifications
from shunter_jobs.store import batches, changes, dependencies, job_rows, manual, sql
from shunter_jobs.store.dependencies import InheritedPriority, Link, Need
from shunter_scheduler.estimates import Estimator
from shunter_scheduler.forecast.snapshot import Forecast, explain

_MOST_ENDANGERED = 1_000
_MOST_AT_ONCE = 4 * sql.CHUNK  # dependants; more are read from notes, a chunk in each step


class DependencyResolver:
    def __init__(self, estimator: Estimator) -> None:
        self.finished: list[int] = []
        self.batches: set[int] = set()  # that may have finished, or opened again
        self.blocked: list[int] = []  # just submitted, retried, changed or cancelled
        self._estimator = estimator
        # Most jobs have no dependants, and these sets spare them a query.
        awaited = dependencies.awaited_parents()
        self._awaited_jobs = {job for job, _ in awaited if job}
        self._awaited_batches = {batch for _, batch in awaited if batch}
        self._passed_to_batch: dict[int, InheritedPriority] = {}

    def settle(self) -> bool:
        """Says whether any job was freed to be queued."""
        ended_jobs = self._awaited_jobs.intersection(self.finished)
        moved = batches.update_finished(self.batches) if self.batches else []
        ended_batches = self._awaited_batches.intersection(id for id, ended in moved if ended)
        # A batch that was retried and cancelled before either was read has not moved.
        if unmoved := (self._awaited_batches & self.batches).difference(id for id, _ in moved):
            ended_batches.update(batches.finished(unmoved))
        reopened = [id for id, ended in moved if not ended]
        blocked = self.blocked
        self.finished, self.batches, self.blocked = [], set(), []
        if not (ended_jobs or ended_batches or reopened or blocked):
            return False

        self._awaited_jobs -= ended_jobs
        self._awaited_batches -= ended_batches
        for batch in ended_batches:
            self._passed_to_batch.pop(batch, None)
        pending = self._state_needs(blocked)
        if (pending or reopened) and (revived := dependencies.lock_orphans(pending, reopened)):
            manual.retry(revived)
            notifications.watch_again(revived)
            changes.note_jobs(revived)
        parents, parent_batches = [*ended_jobs, *pending], [*ended_batches, *reopened]
        if len(dependants := dependencies.dependants(parents, parent_batches)) > _MOST_AT_ONCE:
            changes.note_jobs(dependants)
            parents = parent_batches = []
        links = dependencies.review(jobs=blocked, parents=parents, batches=parent_batches)
        self._awaited_jobs.update(link.parent for link in links if link.open and link.parent)
        self._awaited_batches.update(
            link.parent_batch for link in links if link.open and link.parent_batch
        )
        faults = {link.job: link for link in reversed(links) if link.broken or link.gone}
        if orphans := job_rows.lock_or_put_off(faults):
            dependencies.orphan([faults[job] for job in orphans])
            changes.note_jobs(orphans)
        if blocked:
            self._pass_upstream(set(blocked), links)
        candidates = {*pending, *(link.job for link in links if not link.open)} - faults.keys()
        return dependencies.unblock(job_rows.lock_or_put_off(candidates)) > 0

    def endangered(self, forecast: Forecast) -> list[int]:
        """Blocked jobs whose deadline is at risk, because a parent is too late for them."""
        if not (self._awaited_jobs or self._awaited_batches):
            return []
        finishes: dict[int, float] = {}
        last_of_batch: dict[int, tuple[float, int]] = {}
        for row in job_rows.read({*forecast.at_risk, *forecast.running, *forecast.turns}):
            job, batch = job_rows.scheduler_job(row), row[4]
            awaited = job.id in self._awaited_jobs or batch in self._awaited_batches
            # A parent that anything needs in time has inherited a deadline.
            if awaited and job.deadline and (finish := explain(forecast, job, forecast.at).finish):
                if job.id in self._awaited_jobs:
                    finishes[job.id] = finish
                if batch in self._awaited_batches:
                    last_of_batch[batch] = max(last_of_batch.get(batch, (0, 0)), (finish, job.id))
        finishes.update({id: finish for finish, id in last_of_batch.values()})
        return dependencies.endangered(finishes, _MOST_ENDANGERED)

    def _state_needs(self, blocked: list[int]) -> list[int]:
        """Say what these jobs ask of their parents, and give those that are still waiting."""
        needs = []
        for chunk in sql.chunks(blocked):
            for row in job_rows.read(chunk):
                if row[1] != State.NEW:
                    continue
                job = job_rows.scheduler_job(row)
                profile, needed_by = job.profile, job.deadline
                if needed_by is not None:
                    estimate = self._estimator.estimate(profile.type, job.size, profile.declared)
                    needed_by = max(needed_by - estimate.seconds, 0)
                needs.append(Need(job.id, profile.priority, needed_by))
        if needs:
            dependencies.state_needs(needs)
        return [need.job for need in needs]

    def _pass_upstream(self, jobs: set[int], links: list[Link]) -> None:
        parents = {link.parent for link in links if link.parent and {link.job, link.parent} & jobs}
        named = {link.parent_batch for link in links if link.parent_batch and link.job in jobs}
        # Each job of a batch is read only if that batch is now needed more, or less, than before.
        asked = dependencies.asked_of(named & self._awaited_batches) if named else {}
        changed = {id for id, haste in asked.items() if haste != self._passed_to_batch.get(id)}
        self._passed_to_batch |= asked
        if parents or changed:
            changes.note_jobs(dependencies.inherit(parents, changed))
