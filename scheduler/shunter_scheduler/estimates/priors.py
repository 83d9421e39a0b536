"""Guesses for a type that has not run yet, from the jobs that have."""

from math import exp, log

import msgspec

USERS = 10_000
# Until any job has ended all unknown jobs tie, so these only have to be harmless.
FIRST_SECONDS = 1.0
FIRST_MEMORY = 64 * 2**20
TIME_MARGIN = 10
MEMORY_MARGIN = 2


class Average(msgspec.Struct):
    """A moving geometric mean."""

    gain: float
    level: float = 0.0
    count: int = 0
    announced: float = 0.0

    def add(self, value: float) -> bool:
        """Records a value, and says whether the mean has doubled or halved."""
        self.count += 1
        self.level += max(self.gain, 1 / self.count) * (log(value) - self.level)
        if self.count > 1 and abs(self.level - self.announced) < log(2):
            return False
        self.announced = self.level
        return True

    def mean(self, default: float) -> float:
        return exp(self.level) if self.count else default


class Priors:
    def __init__(self) -> None:
        self._seconds = Average(gain=0.05)
        self._memory = Average(gain=0.05)
        self._users: dict[str | int, Average] = {}

    def add_type(self, seconds: float, memory: float | None) -> bool:
        """Counts each type once, so that a flood of one does not speak for all."""
        return self._seconds.add(seconds) | bool(memory and self._memory.add(memory))

    def add_run(self, user: str | int, seconds: float) -> bool:
        average = self._users.pop(user, None)
        self._users[user] = average = average or Average(gain=0.4)  # Now the last to be dropped.
        if len(self._users) > USERS:
            del self._users[next(iter(self._users))]
        return average.add(seconds)

    def seconds(self, user: str | int | None) -> tuple[float, float]:
        """Typical and upper seconds."""
        anyone = self._seconds.mean(FIRST_SECONDS)
        typical = self._users[user].mean(anyone) if user in self._users else anyone
        return typical, TIME_MARGIN * max(typical, anyone)

    def memory(self) -> tuple[float, float]:
        """Typical and upper bytes."""
        typical = self._memory.mean(FIRST_MEMORY)
        return typical, MEMORY_MARGIN * typical
