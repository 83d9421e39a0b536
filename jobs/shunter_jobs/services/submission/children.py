"""Jobs that a job submitted. They are stored with its success, so they exist once or not at all."""

from itertools import groupby

from msgspec.structs import replace

from shunter import limits
from shunter.errors import InvalidInput
from shunter.protocol.spec import Child, Ref, Submission
from shunter_jobs.models import Job
from shunter_jobs.services.submission import intake
from shunter_jobs.store import sql


def submit(parent_id: int, children: list[Child]) -> None:
    _check_counts(children)
    owner = Job.objects.select_related("owner").only("owner").get(id=parent_id).owner
    stored: list[Ref] = []
    for are_batches, neighbours in groupby(children, lambda child: child.batch):
        if are_batches:
            for child in neighbours:
                batch = intake.submit_many(_resolved(child, stored), owner, parent=parent_id)
                stored.append(Ref("batch", batch.pk))
        else:
            # Postgres ends a leader's transaction that is idle for as long as its lease.
            for chunk in sql.chunks(neighbours):
                submissions = [_resolved(child, stored) for child in chunk]
                ids = intake.submit_each(submissions, owner, parent=parent_id)
                stored += [Ref("job", id) for id in ids]


def _check_counts(children: list[Child]) -> None:
    """The dispatcher starts nothing while it stores them, so that must be soon over."""
    jobs = dependencies = 0
    for child in children:
        count, options = len(child.submission.arguments), child.submission.options
        jobs += count
        dependencies += count * (len(options.after or ()) + len(options.after_finished or ()))
    for what, count, most in [
        ("jobs", jobs, limits.CHILDREN),
        ("batches", sum(child.batch for child in children), limits.CHILD_BATCHES),
        ("dependencies", dependencies, limits.CHILD_DEPENDENCIES),
    ]:
        if count > most:
            raise InvalidInput(
                f"{count:,} {what} are too many for one attempt, whose limit is {most:,}. "
                "Have it submit a few jobs that each submit a part."
            )


def _resolved(child: Child, stored: list[Ref]) -> Submission:
    """Stored siblings are named by their ids, and others by their place among those to come."""

    def resolve(parents: tuple[Ref, ...] | None) -> tuple[Ref, ...] | None:
        return parents and tuple(
            _sibling(parent.id, stored) if parent.kind == "sibling" else parent
            for parent in parents
        )

    options = child.submission.options
    after, after_finished = resolve(options.after), resolve(options.after_finished)
    options = replace(options, after=after, after_finished=after_finished)
    return replace(child.submission, options=options)


def _sibling(place: int, stored: list[Ref]) -> Ref:
    return stored[place] if 0 <= place < len(stored) else Ref("sibling", place - len(stored))
