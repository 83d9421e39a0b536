"""What a job's end, retry or cancel means for its batch and for the jobs around it.

Each call reviews about one slice of dependencies, one generation up or down. It leaves the rest as
changes for later steps, so no width or depth holds up the loop. Each returns the jobs it queued.
"""

from collections.abc import Collection, Mapping
from functools import partial

from shunter.protocol.states import FINAL
from shunter_jobs.dispatcher import waking
from shunter_jobs.dispatcher.background import Background, Thread
from shunter_jobs.dispatcher.revival import revive
from shunter_jobs.models import Change
from shunter_jobs.services import notifications
from shunter_jobs.store import batches, changes, dependencies, job_rows, transitions, tree_members
from shunter_jobs.store.changes import Taken
from shunter_jobs.store.dependencies import InheritedPriority, Link, Review, Scan
from shunter_jobs.store.job_rows import JobRow
from shunter_scheduler.estimates import Estimator

Kind = Change.Kind
_SCANS = {
    Kind.JOB_DEPENDANTS: Scan.ON_JOB,
    Kind.BATCH_DEPENDANTS: Scan.ON_BATCH,
    Kind.BATCH_MEMBERS: Scan.BATCH_MEMBERS,
    Kind.TREE_MEMBERS: Scan.TREE_MEMBERS,
    Kind.MEMBERSHIPS: Scan.MEMBERSHIPS,
}


class DependencyResolver:
    def __init__(self, estimator: Estimator, background: Background) -> None:
        self._estimator = estimator
        self._background = background
        self._passed_to: dict[tuple[Kind, int], InheritedPriority] = {}  # batches and trees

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
        cursors = dict.fromkeys(ids, 0)
        return self._scan(Kind.MEMBERSHIPS, cursors) + self._scan(Kind.JOB_DEPENDANTS, cursors)

    def batches_changed(self, ids: Collection[int]) -> list[int]:
        """For batches that may have finished, or opened again."""
        states = batches.update_finished(ids) if ids else []
        changes.defer(Kind.BATCHES, [batch.id for batch in states if batch.locked])
        for batch in states:
            if batch.finished:
                self._passed_to.pop((Kind.BATCH_MEMBERS, batch.id), None)
        # One that was retried and cancelled before either was read is finished, yet unchanged.
        moved = [batch.id for batch in states if batch.finished or batch.changed]
        return self._scan(Kind.BATCH_DEPENDANTS, dict.fromkeys(moved, 0))

    def begin_waits(self, job_of_link: Mapping[int, int]) -> list[int]:
        """For the dependencies that running jobs have just been given."""
        rows = job_rows.read(set(job_of_link.values()))
        asked = {row.id: (row.priority, self._needed_by(row)) for row in rows}
        return self._review([Review(link, *asked[job]) for link, job in job_of_link.items()])

    def resume(self, change: Taken) -> list[int]:
        if change.kind == Kind.BATCHES:
            return self.batches_changed(change.ids)
        if change.kind == Kind.DEPENDENCIES:
            return self._review(list(map(Review, change.ids)))
        if change.kind == Kind.EVENTS:
            return waking.deliver_events(change.ids)
        if change.kind == Kind.INHERITANCE:
            _inherit(change.ids)
            return []
        if change.kind == Kind.MEMBERS:
            return self._settle(change.ids, change.turn)
        cursors = dict(zip(change.ids, change.cursors, strict=True))
        return self._scan(Kind(change.kind), cursors, change.turn)

    def _scan(self, kind: Kind, cursors: Mapping[int, int], turn: int = 0) -> list[int]:
        if not cursors:
            return []
        found, rest = dependencies.scan(_SCANS[kind], cursors)
        changes.note_rest(kind, rest, turn + 1)
        ids = [id for each in found.values() for id in each]
        if kind == Kind.BATCH_MEMBERS:
            _inherit(ids)
            return []
        if kind in (Kind.TREE_MEMBERS, Kind.MEMBERSHIPS):
            return self._settle(ids, turn)
        return self._review(list(map(Review, ids)))

    def _settle(self, members: list[int], turn: int) -> list[int]:
        """Follow these members of trees one generation down."""
        if not members:
            return []
        found = tree_members.settle(members)
        changes.defer(Kind.MEMBERS, found.locked)
        # Apart, so that a member with many children gets a whole slice for them.
        changes.note_slices(Kind.MEMBERS, found.partial, turn + 1)
        changes.note_slices(Kind.MEMBERS, found.ended, turn + 1)
        if found.unfinished:
            _inherit(found.unfinished)
        ended = tree_members.have_ended(found.closed_in) if found.closed_in else []
        for root in ended:
            self._passed_to.pop((Kind.TREE_MEMBERS, root), None)
        return self._scan(Kind.JOB_DEPENDANTS, dict.fromkeys(ended + found.retried_in, 0))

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
        changes.note_rest(Kind.JOBS, rest, turn + 1)
        # What a retried job inherited is out of date.
        _inherit([id for id in cursors if not cursors[id]])
        return queued

    def _review(
        self, reviews: list[Review], reviewed: Collection[int] = (), cursors: Mapping[int, int] = {}
    ) -> list[int]:
        """`reviewed` and `cursors` say how far these reviews take their jobs."""
        links = dependencies.review(reviews) if reviews else []
        changes.defer(Kind.DEPENDENCIES, [link.id for link in links if link.locked])
        faults = {link.job: link for link in reversed(links) if link.waits and link.fault}
        closed = {link.job for link in links if link.waits and not (link.pending or link.of_step)}
        queued = []
        if candidates := closed.union(reviewed) - faults.keys():
            queued = transitions.unblock(candidates, reviewed).jobs
        if unsaved := dict.fromkeys(set(reviewed).difference(queued)) | dict(cursors):
            dependencies.save_cursors(unsaved)
        if faults:
            causes = [(job, link.id, link.fault or "") for job, link in faults.items()]
            changes.note_jobs(transitions.orphan(causes).jobs)
        if mended := {link.id: link.job for link in links if link.orphaned and not link.fault}:
            if (revived := revive(mended.values())) is None:
                changes.defer(Kind.DEPENDENCIES, mended)
            elif revived:
                watch = partial(notifications.watch_again, revived)
                self._background.run(Thread.BOOKKEEPING, watch)
        if roots := {link.parent for link in links if link.tree and link.pending and link.parent}:
            changes.note_slices(Kind.MEMBERS, tree_members.begin(roots), 0)
        self._pass_upstream([link for link in links if link.changed and link.pending])
        return queued + waking.follow([link for link in links if link.of_step])

    def _pass_upstream(self, links: list[Link]) -> None:
        if parents := {link.parent for link in links if link.parent}:
            _inherit(parents)
        if named := {link.parent_batch for link in links if link.parent_batch}:
            self._scan(Kind.BATCH_MEMBERS, self._asked_anew(Kind.BATCH_MEMBERS, named))
        if roots := {link.parent for link in links if link.tree and link.parent}:
            changes.note_rest(Kind.TREE_MEMBERS, self._asked_anew(Kind.TREE_MEMBERS, roots), 1)

    def _asked_anew(self, members: Kind, ids: set[int]) -> dict[int, int]:
        """Cursors on the batches or trees that are now needed more, or less, than before."""
        asked = dependencies.asked_of(_SCANS[members], ids)
        changed = [each for each in asked if each != self._passed_to.get((members, each.id))]
        self._passed_to |= {(members, each.id): each for each in changed}
        return {each.id: 0 for each in changed}

    def _needed_by(self, row: JobRow) -> float | None:
        if row.deadline is None or row.state in FINAL:
            return None
        profile = row.for_scheduler().profile
        estimate = self._estimator.estimate(profile.type, row.size, profile.declared, profile.user)
        return max(row.deadline - max(estimate.seconds - profile.done, 0), 0)


def _inherit(ids: Collection[int]) -> None:
    heirs = dependencies.inherit(ids)
    changes.note_jobs([heir.id for heir in heirs if not heir.locked])
    changes.defer(Kind.INHERITANCE, [heir.id for heir in heirs if heir.locked])
