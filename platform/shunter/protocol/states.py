"""The states of a job, the legal moves between them, and the ways that an attempt ends."""

from enum import StrEnum


class State(StrEnum):
    NEW = "new"
    QUEUED = "queued"
    REJECTED = "rejected"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


WAITING = (State.NEW, State.QUEUED, State.REJECTED)
UNFINISHED = (*WAITING, State.RUNNING)
FINAL = (State.SUCCEEDED, State.FAILED, State.CANCELLED)

# A member of a pack runs for milliseconds, so it leaves `queued` straight for its outcome.
MOVES: dict[State, tuple[State, ...]] = {
    State.NEW: (State.QUEUED, State.CANCELLED),
    State.QUEUED: (State.NEW, State.REJECTED, State.RUNNING, *FINAL),
    State.REJECTED: (State.QUEUED, State.CANCELLED),
    State.RUNNING: (State.NEW, State.QUEUED, *FINAL),
    State.SUCCEEDED: (),
    State.FAILED: (State.NEW, State.RUNNING),  # the latter when a lost attempt proves a success
    State.CANCELLED: (State.NEW,),
}


class IllegalMove(AssertionError):
    """A fault in Shunter. The transaction that made the move is rolled back."""


def check_move(source: State, target: State) -> None:
    if source != target and target not in MOVES[source]:
        raise IllegalMove(f"A job may not go from {source} to {target}.")


class Outcome(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"  # it raised an exception
    ABORTED = "aborted"  # `Fail`, `sys.exit` or an unstorable result
    RETRY = "retry"  # the job raised `Retry`
    WAITING = "waiting"  # a durable job gave up its slot, to wait
    TIMED_OUT = "timed_out"
    CRASHED = "crashed"  # its process died
    LOST = "lost"  # its worker died or fell silent
    OUT_OF_MEMORY = "out_of_memory"  # stopped because the worker ran short
    PREEMPTED = "preempted"
    HANDED_BACK = "handed_back"  # its worker shut down
    CANCELLED = "cancelled"
