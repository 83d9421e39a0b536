"""What a job's end, retry or cancel means for its batch and for the jobs around it.

Each call reviews about one slice of dependencies, one generation up or down. It leaves the rest as
changes for later steps, so no width or depth holds up the loop. Each returns the jobs it queued.
"""

from collections.abc import Collection, Mapping
from functools import partial

from shunter.protocol.states import FINAL, State
from shunter_jobs.dispatcher.background import Background, Thread
from shunter_jobs.models import Change
from shunter_jobs.services import notifications
from shunter_jobs.store import batches, changes, dependencies, job_rows, transitions
from shunter_jobs.store.changes import Taken
from shunter_jobs.store.dependencies import InheritedPriority, Link, Review, Scan
from shunter_jobs.store.job_rows import JobRow
from shunter_scheduler.estimates import Estimator

Kind = Change.Kind
_SCANS = {
    Kind.JOB_DEPENDANTS: Scan.ON_JOB,
    Kind.BATCH_DEPENDANTS: Scan.ON_BATCH,
    Kind.BATCH_MEMBERS: Scan.BATCH_MEMBERS,
}


class DependencyResolver:
    def __init__(self, estimator: Estimator, background: Background) -> None:
        self._estimator = estimator
        self._background = background
        self._passed_to_batch: dict[int, InheritedPriority] = {}

    def jobs_changed(self, rows: list[JobRow], turn: int) -> list[int]:
        """For jobs that are not ready to run: submitted, retried, changed or ended."""
        unreviewed = [row for row in rows if row.review_from is not None]
        queued = self._review_jobs(unreviewed, turn) if unreviewed else []
        parents = [
            row.id
            for row in rows
            if row.state in FINAL or row.cancel_requested or row.review_from == 0
        ]
        queued += self.parents_changed(parents)
        return queued + self.batches_changed({row.batch_id for row in rows if row.batch_id})

    def parents_changed(self, ids: Collection[int]) -> list[int]:
        return self._scan(Kind.JOB_DEPENDANTS, dict.fromkeys(ids, 0))

    def batches_changed(self, ids: Collection[int]) -> list[int]:
        """For batches that may have finished, or opened again."""
        states = batches.update_finished(ids) if ids else []
        changes.defer(Kind.BATCHES, [batch.id for batch in states if batch.locked])
        for batch in states:
            if batch.finished:
                self._passed_to_batch.pop(batch.id, None)
        # One that was retried and cancelled before either was read is finished, yet unchanged.
        moved = [batch.id for batch in states if batch.finished or batch.changed]
        return self._scan(Kind.BATCH_DEPENDANTS, dict.fromkeys(moved, 0))

    def resume(self, change: Taken) -> list[int]:
        if change.kind == Kind.BATCHES:
            return self.batches_changed(change.ids)
        if change.kind == Kind.DEPENDENCIES:
            return self._review(list(map(Review, change.ids)))
        cursors = dict(zip(change.ids, change.cursors, strict=True))
        return self._scan(Kind(change.kind), cursors, change.turn)

    def _scan(self, kind: Kind, cursors: Mapping[int, int], turn: int = 0) -> list[int]:
        if not cursors:
            return []
        found, rest = dependencies.scan(_SCANS[kind], cursors)
        changes.note_rest(kind, rest, turn + 1)
        ids = [id for each in found.values() for id in each]
        if kind == Kind.BATCH_MEMBERS:
            changes.note_jobs(dependencies.inherit(ids))
            return []
        return self._review(list(map(Review, ids)))

    def _review_jobs(self, rows: list[JobRow], turn: int) -> list[int]:
        """Review these jobs' own dependencies, and tell their parents what they ask of them."""
        locked = job_rows.lock(row.id for row in rows)
        # One that has changed since it was read is read again.
        cursors = {
            row.id: row.review_from or 0
            for row in rows
            if (now := locked.get(row.id))
            and (now.state, now.review_from) == (row.state, row.review_from)
        }
        changes.defer(Kind.JOBS, [row.id for row in rows if row.id not in cursors])
        if not cursors:
            return []
        found, rest = dependencies.scan(Scan.OF_JOB, cursors)
        reviews = []
        for row in rows:
            if links := found.get(row.id):
                needed_by = self._needed_by(row)
                reviews += [Review(link, row.priority, needed_by) for link in links]
        queued = self._review(reviews, reviewed=cursors.keys() - rest.keys(), cursors=rest)
        changes.note_jobs(list(rest), turn + 1)
        # What a retried job inherited is out of date.
        changes.note_jobs(dependencies.inherit([id for id in cursors if not cursors[id]]))
        return queued

    def _review(
        self, reviews: list[Review], reviewed: Collection[int] = (), cursors: Mapping[int, int] = {}
    ) -> list[int]:
        """`reviewed` and `cursors` say how far these reviews take their jobs."""
        links = dependencies.review(reviews) if reviews else []
        changes.defer(Kind.DEPENDENCIES, [link.id for link in links if link.locked])
        faults = {link.job: link for link in reversed(links) if link.waits and link.fault}
        closed = {link.job for link in links if link.waits and not link.pending}
        queued = []
        if candidates := closed.union(reviewed) - faults.keys():
            queued = transitions.unblock(candidates, reviewed).jobs
        if unsaved := dict.fromkeys(set(reviewed).difference(queued)) | dict(cursors):
            dependencies.save_cursors(unsaved)
        if faults:
            causes = [(job, link.id, link.fault or "") for job, link in faults.items()]
            changes.note_jobs(transitions.orphan(causes).jobs)
        if revived := [link.job for link in links if link.orphaned and not link.fault]:
            changes.note_jobs(transitions.retry(revived).jobs)
            self._background.run(Thread.BOOKKEEPING, partial(notifications.watch_again, revived))
        self._pass_upstream([link for link in links if link.changed and link.pending])
        return queued

    def _pass_upstream(self, links: list[Link]) -> None:
        if parents := {link.parent for link in links if link.parent}:
            changes.note_jobs(dependencies.inherit(parents))
        # Each job of a batch is read only if that batch is now needed more, or less, than before.
        if named := {link.parent_batch for link in links if link.parent_batch}:
            asked = dependencies.asked_of(named)
            changed = [each for each in asked if each != self._passed_to_batch.get(each.batch)]
            self._passed_to_batch |= {each.batch: each for each in changed}
            self._scan(Kind.BATCH_MEMBERS, {each.batch: 0 for each in changed})

    def _needed_by(self, row: JobRow) -> float | None:
        if row.deadline is None or row.state != State.NEW:
            return None
        profile = row.for_scheduler().profile
        estimate = self._estimator.estimate(profile.type, row.size, profile.declared, profile.user)
        return max(row.deadline - estimate.seconds, 0)
