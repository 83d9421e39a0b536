"""The share of slot time that keeps a channel's oldest jobs from starving.

A job is overdue when younger ones have passed it for a while, and it has waited longer than it
would have under first in, first out. The while is counted in turnovers. In one turnover as many
jobs start as run side by side, be they milliseconds or days long.
"""

from collections import deque

OVERDUE_SHARE = 0.5
PATIENCE = 20  # turnovers
FADE = 0.99  # of the longest bearable wait, with each turnover


class StarvationGuard:
    def __init__(self) -> None:
        self.owed = 0.0  # seconds of work
        self.full = False  # it is owed so much that even jobs pressed for time must wait
        self._turnovers: deque[float] = deque(maxlen=PATIENCE)  # when each ended
        self._part = 0.0
        self.bearable = 0.0
        self._oldest: tuple[int, float] | None = None  # its id, and the wait that it must bear
        self._overdue = False

    def is_due(self, job: int, since: float, bearable: float, now: float) -> bool:
        """Whether the oldest job goes next. Just now, a job should bear a wait of `bearable`."""
        self.bearable = max(self.bearable, bearable)
        if self._oldest is None or self._oldest[0] != job:
            self._oldest = job, self.bearable  # fixed, or a growing backlog would outrun it
        passed = len(self._turnovers) == PATIENCE and since <= self._turnovers[0]
        self._overdue = passed and now - since > self._oldest[1]
        if not self._overdue:
            self.owed, self.full = 0.0, False
        return self.owed > 0

    def count_pass(self, running: int, now: float) -> None:
        self._part += 1 / running
        if self._part >= 1:
            self._part -= 1
            self._turnovers.append(now)
            self.bearable *= FADE

    def charge(self, work: float, overdue: bool, most: float) -> None:
        """Count work given to an overdue job or to another. It is never owed more than `most`."""
        if self._overdue:
            self.owed += -work if overdue else work * OVERDUE_SHARE / (1 - OVERDUE_SHARE)
            self.full = self.owed >= most
            self.owed = min(self.owed, most)
