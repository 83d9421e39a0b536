"""What a job's end, retry or cancel means for its batch and for the jobs around it.

A step goes one generation up or down. The jobs that it moves get a note, which brings the next
generation in the next step, so a long chain never holds up the dispatcher.
"""

from shunter_jobs import profiles
from shunter_jobs.models import Job
from shunter_jobs.store import batches, by_hand, changes, dependencies, sql
from shunter_jobs.store.dependencies import Link, Need
from shunter_scheduler.estimates import Estimator
from shunter_scheduler.outlook import Outlook

_MOST_ENDANGERED = 1_000


class Aftermath:
    def __init__(self, estimator: Estimator) -> None:
        self.finished: list[int] = []
        self.batches: set[int] = set()  # that may have finished, or opened again
        self.blocked: list[int] = []  # just submitted, retried, changed or cancelled
        self._estimator = estimator
        # Most jobs have no dependants, and these sets spare them a query.
        awaited = dependencies.awaited_parents()
        self._awaited_jobs = {job for job, _ in awaited if job}
        self._awaited_batches = {batch for _, batch in awaited if batch}

    def settle(self) -> bool:
        """Says whether any job was freed to be queued."""
        ended_jobs = self._awaited_jobs.intersection(self.finished)
        moved = batches.update_finished(self.batches) if self.batches else []
        ended_batches = self._awaited_batches.intersection(id for id, ended in moved if ended)
        reopened = [id for id, ended in moved if not ended]
        blocked = self.blocked
        self.finished, self.batches, self.blocked = [], set(), []
        if not (ended_jobs or ended_batches or reopened or blocked):
            return False

        self._awaited_jobs -= ended_jobs
        self._awaited_batches -= ended_batches
        waiting = self._state_needs(blocked)
        if waiting or reopened:
            revived = dependencies.lock_orphans(waiting, reopened)
            by_hand.retry(revived)
            changes.note_jobs(revived)
        links = dependencies.review(
            jobs=blocked, parents=[*ended_jobs, *waiting], batches=[*ended_batches, *reopened]
        )
        self._awaited_jobs.update(link.parent for link in links if link.open and link.parent)
        self._awaited_batches.update(
            link.parent_batch for link in links if link.open and link.parent_batch
        )
        if reasons := {
            link.job: _reason(link) for link in reversed(links) if link.broken or link.gone
        }:
            dependencies.orphan(reasons)
            changes.note_jobs(list(reasons))
        if blocked:
            _pass_upstream(set(blocked), links)
        return dependencies.unblock({*waiting, *(link.job for link in links if not link.open)}) > 0

    def endangered(self, outlook: Outlook) -> list[int]:
        """Blocked jobs whose deadline is at risk, because a parent is too late for them."""
        if not (self._awaited_jobs or self._awaited_batches):
            return []
        return dependencies.endangered(dict.fromkeys(outlook.at_risk), _MOST_ENDANGERED)

    def _state_needs(self, blocked: list[int]) -> list[int]:
        """Say what these jobs ask of their parents, and give those that are still waiting."""
        needs = []
        for chunk in sql.chunks(blocked):
            for stored in Job.objects.filter(id__in=chunk, finished_at=None):
                job = profiles.scheduler_job(stored)
                profile, needed_by = job.profile, job.deadline
                if needed_by is not None:
                    estimate = self._estimator.estimate(profile.type, job.size, profile.declared)
                    needed_by = max(needed_by - estimate.seconds, 0)
                needs.append(Need(job.id, profile.priority, needed_by))
        if needs:
            dependencies.state_needs(needs)
        return [need.job for need in needs]


def _pass_upstream(jobs: set[int], links: list[Link]) -> None:
    parents = {link.parent for link in links if link.parent and {link.job, link.parent} & jobs}
    parent_batches = {link.parent_batch for link in links if link.parent_batch and link.job in jobs}
    if parents or parent_batches:
        changes.note_jobs(dependencies.inherit(parents, parent_batches))


def _reason(link: Link) -> str:
    if link.gone:
        return "what it waited for has since been deleted; submit it anew"
    if link.parent:
        return f"job {link.parent}, which it waited for, did not succeed"
    return f"not every job succeeded in batch {link.parent_batch}, which it waited for"
