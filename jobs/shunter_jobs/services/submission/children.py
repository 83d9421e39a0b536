"""Jobs that a job submitted. They are stored with its success, so they exist once or not at all."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby

from msgspec.structs import replace

from shunter import limits
from shunter.errors import InvalidInput
from shunter.protocol.spec import Child, Ref, Submission
from shunter_jobs.models import Job
from shunter_jobs.services.submission import intake
from shunter_jobs.services.submission.parents import Submitter
from shunter_jobs.store import lookups, sql, transitions

_LIMITS = {
    "jobs": limits.CHILDREN,
    "batches": limits.CHILD_BATCHES,
    "dependencies": limits.CHILD_DEPENDENCIES,
}


def submit(parent_id: int, children: Iterable[Child]) -> list[Ref]:
    """Call it in a transaction. It reads `children` as a stream."""
    job = Job.objects.select_related("owner").defer("args", "result").get(id=parent_id)
    owner, parent = job.owner, Submitter(parent_id)
    stored: list[Ref] = []
    for are_batches, neighbours in groupby(_within_limits(children), lambda child: child.batch):
        for chunk in sql.chunks(neighbours, 1 if are_batches else sql.SLICE):
            submissions = [_resolved(child, stored) for child in chunk]
            if are_batches:
                made = [Ref("batch", intake.submit_many(submissions[0], owner, parent=parent).pk)]
            else:
                ids = intake.submit_each(submissions, owner, parent=parent)
                made = [Ref("job", id) for id in ids]
            stored += made
            parent.made.update(made)
    if job.cancel_requested:  # It finished before its stop arrived.
        for some in sql.chunks(
            list(lookups.written_here(job.children.all()).values_list("id", flat=True))
        ):
            transitions.cancel(some, job.reason)
    return stored


def _within_limits(children: Iterable[Child]) -> Iterator[Child]:
    counts = Counter[str]()
    for child in children:
        jobs, options = len(child.submission.arguments), child.submission.options
        counts["jobs"] += jobs
        counts["batches"] += child.batch
        counts["dependencies"] += jobs * len((options.after or ()) + (options.after_finished or ()))
        for what, most in _LIMITS.items():
            if counts[what] > most:
                raise InvalidInput(
                    f"Its {what} are too many for one attempt, whose limit is {most:,}. "
                    "Have it submit a few jobs that each submit a part."
                )
        yield child


def _resolved(child: Child, stored: list[Ref]) -> Submission:
    """Stored siblings are named by their ids, and others by their place among those to come."""

    def resolve(parents: tuple[Ref, ...] | None) -> tuple[Ref, ...] | None:
        return parents and tuple(
            _sibling(parent, stored) if parent.kind == "sibling" else parent for parent in parents
        )

    options = child.submission.options
    after, after_finished = resolve(options.after), resolve(options.after_finished)
    options = replace(options, after=after, after_finished=after_finished)
    return replace(child.submission, options=options)


def _sibling(named: Ref, stored: list[Ref]) -> Ref:
    is_stored = 0 <= named.id < len(stored)
    return named.among(stored) if is_stored else replace(named, id=named.id - len(stored))
