"""The share of slot time that keeps a channel's oldest jobs from starving.

Time is counted in turnovers. In one turnover as many jobs start as run side by side, be they
milliseconds or days long.
"""

from collections import deque

OVERDUE_SHARE = 0.2
PATIENCE = 20  # turnovers for which younger jobs may pass the oldest


class Arrears:
    def __init__(self) -> None:
        self.owed = 0.0  # seconds of work
        self.full = False  # it is owed so much that even jobs pressed for time must wait
        self._turnovers: deque[float] = deque(maxlen=PATIENCE)  # when each ended
        self._part = 0.0
        self._overdue = False
        self._promised: tuple[int, float] | None = None

    def is_due(self, oldest: float) -> bool:
        """Whether the job that has waited since `oldest` goes next."""
        self._overdue = len(self._turnovers) == PATIENCE and oldest <= self._turnovers[0]
        if not self._overdue:
            self.owed, self.full = 0.0, False
        return self.owed > 0

    def promise(self, job: int, at: float) -> float:
        """By when passing jobs must end. It never slips, or each overrun would let more pass."""
        if self._promised is None or self._promised[0] != job or at < self._promised[1]:
            self._promised = job, at
        return self._promised[1]

    def count_pass(self, running: int, now: float) -> None:
        self._part += 1 / running
        if self._part >= 1:
            self._part -= 1
            self._turnovers.append(now)

    def charge(self, work: float, overdue: bool, most: float) -> None:
        """Count work given to an overdue job or to another. It is never owed more than `most`."""
        if self._overdue:
            self.owed += -work if overdue else work * OVERDUE_SHARE / (1 - OVERDUE_SHARE)
            self.full = self.owed >= most
            self.owed = min(self.owed, most)
