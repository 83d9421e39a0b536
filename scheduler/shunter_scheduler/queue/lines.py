"""The channels, and the totals of what waits in each channel and group."""

from shunter_scheduler.model import Profile
from shunter_scheduler.queue.lanes import Lane, Timing
from shunter_scheduler.queue.starvation import StarvationGuard

URGENT, DEDICATED, GENERAL = range(3)
DUE_LANES = 64  # that are looked through one by one


def channel_of(profile: Profile) -> int:
    return URGENT if profile.urgent else GENERAL if profile.group is None else DEDICATED


class Line:
    def __init__(self) -> None:
        self.depth = 0
        self.work = 0.0
        self.load = 0.0  # the same, as `smart` counts it
        # Lanes by the arrival of their heads: those that compete, and those set aside.
        self.ages: list[tuple[float, int, Lane]] = []
        self.ages_aside: list[tuple[float, int, Lane]] = []
        self.starvation_guard = StarvationGuard()
        self._due: dict[Lane, float] = {}  # the earliest deadline of each lane that has any
        self._due_work = 0.0

    def count_in(self, lane: Lane) -> None:
        lane.work = lane.count * lane.need.seconds
        self.depth += lane.count
        self.work += lane.work
        self.load += lane.count * lane.need.load
        if lane.timing is Timing.DUE:
            self._due[lane] = lane.at(0).deadline or 0.0
            self._due_work += lane.work

    def count_out(self, lane: Lane) -> None:
        self.depth -= lane.count
        self.work -= lane.work
        self.load -= lane.count * lane.need.load
        if lane.timing is Timing.DUE:
            del self._due[lane]
            self._due_work -= lane.work

    def work_due_by(self, deadline: float) -> float:
        """Errs high: a lane counts whole, and all count when there are too many to look through."""
        if len(self._due) > DUE_LANES:
            return self._due_work
        return sum([lane.work for lane, earliest in self._due.items() if earliest <= deadline])
