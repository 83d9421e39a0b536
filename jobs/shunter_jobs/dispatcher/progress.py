"""What saved progress means for the end of an attempt."""

from collections.abc import Iterable

from shunter import limits
from shunter.protocol.states import Outcome
from shunter.protocol.wire import End
from shunter_jobs.models import FileUse
from shunter_jobs.services.files import uses
from shunter_jobs.store import changes, checkpoints, transitions

# After these, the job itself has said whether it saved anything.
_OWN_ENDS = (Outcome.SUCCEEDED, Outcome.FAILED, Outcome.ABORTED, Outcome.RETRY)


class SavedProgress:
    """For the ends that are recorded together, each with the number of its attempt."""

    def __init__(self, given: Iterable[tuple[End, int]]) -> None:
        ends = [(end, n) for end, n in given if end.saved or end.outcome not in _OWN_ENDS]
        self._ends = [end for end, _ in ends]
        last = [
            checkpoints.NewCheckpoint(end.job, number, end.saved.serial, value)
            for end, number in ends
            if end.saved and (value := end.saved.checkpoint)
            if len(value) <= limits.RESULT_BYTES and "\0" not in value
        ]
        if last:
            checkpoints.save(last)
        unfinished = {
            end.job: n for end, n in ends if end.outcome not in (Outcome.SUCCEEDED, Outcome.WAITING)
        }
        self.jobs = checkpoints.progressed(unfinished) if unfinished else set()

    def follow(self, recorded: list[int]) -> None:
        """Once those jobs have been moved."""
        if not self._ends:
            return
        moved, left, finished = set(recorded), [], []
        for end in (end for end in self._ends if end.job in moved):
            cursor = end.saved.cursor if end.saved else None
            if end.outcome is Outcome.WAITING:
                left.append(checkpoints.Left(end.job, end.seconds, cursor or 0))
            elif end.outcome is not Outcome.SUCCEEDED:
                seconds = end.seconds if end.job in self.jobs else None
                left.append(checkpoints.Left(end.job, seconds, None))
            elif cursor is None:
                finished.append(end.job)
            elif cursor:  # It has waited, and may leave a dependency open.
                left.append(checkpoints.Left(end.job, None, None))
        if finished:
            checkpoints.drop(finished)
            uses.release(FileUse.Role.CHECKPOINT, finished)
        if left:
            followed = checkpoints.follow_attempts(left)
            if followed.woken:
                transitions.wake(followed.woken)
            changes.note_jobs(followed.to_review)
