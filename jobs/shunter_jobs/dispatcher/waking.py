"""What events and children's ends mean for the durable jobs that wait for them.

Each function returns the jobs that it queued.
"""

from collections.abc import Collection

from shunter_jobs.dispatcher.revival import revive
from shunter_jobs.models import Change
from shunter_jobs.store import changes, job_rows, transitions, waits
from shunter_jobs.store.dependencies import Link


def deliver_events(jobs: Collection[int]) -> list[int]:
    # With the lock, a job either waits already, or will find the news as its attempt is recorded.
    free = job_rows.lock(jobs)
    changes.defer(Change.Kind.EVENTS, [id for id in jobs if id not in free])
    return _wake(waits.end_for_events(free))


def follow(links: list[Link]) -> list[int]:
    """For the dependencies of waits, just reviewed, whose jobs are therefore locked."""
    if dropped := [link.id for link in links if link.cancelled and link.pending]:
        _cancel_children(dropped)
    if not (ended := {link.id for link in links if link.waits and not link.pending}):
        return []
    # A retry of the job takes back the cancel that it passed on.
    if revived := waits.cancelled_children(ended):
        revive([child.id for child in revived])
        again = {child.link for child in revived}
        changes.defer(Change.Kind.DEPENDENCIES, again)
        ended -= again
    return _wake(waits.end_for_children(ended)) if ended else []


def _cancel_children(links: list[int]) -> None:
    if children := waits.unfinished_children(links):
        free = job_rows.lock(child.id for child in children)
        changes.note_jobs(transitions.cancel(free, waits.PARENT_CANCELLED).jobs, first_turn=1)
        rest = {child.link for child in children}
        if free:
            changes.note(Change.Kind.DEPENDENCIES, rest, turn=2)
        else:
            changes.defer(Change.Kind.DEPENDENCIES, rest)


def _wake(jobs: list[int]) -> list[int]:
    return transitions.wake(set(jobs)).jobs if jobs else []
