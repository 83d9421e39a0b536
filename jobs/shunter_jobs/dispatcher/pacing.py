"""Asks workers to gather their reports while the loop is short of time.

A message costs the dispatcher more than the outcome in it, so fewer and larger ones raise its
ceiling just when that matters. The same goes for the loop's own steps. An idle dispatcher hears of
every end at once.
"""

BUSY_SHARE = 0.6  # of the loop's time
_SHORTEST_SECONDS = 0.02
_LONGEST_SECONDS = 1.0
_SECONDS_A_WORKER = 0.002  # A few workers cannot flood it, and their slots would stand idle.
_STEPS_A_PACE = 20


class Pacer:
    def __init__(self, now: float) -> None:
        self.seconds = 0.0  # that a worker leaves between its reports
        self.busy_seconds = 0.0  # since the last adjustment
        self._adjusted_at = now

    @property
    def step_seconds(self) -> float:
        """From the start of one step to the next, at least."""
        return self.seconds / _STEPS_A_PACE

    def adjust(self, workers: int, now: float) -> None:
        busy = self.busy_seconds > BUSY_SHARE * (now - self._adjusted_at)
        wanted = max(2 * self.seconds, _SHORTEST_SECONDS) if busy else 0.7 * self.seconds
        wanted = min(wanted, workers * _SECONDS_A_WORKER, _LONGEST_SECONDS)
        self.seconds = wanted if wanted >= _SHORTEST_SECONDS else 0.0
        self.busy_seconds, self._adjusted_at = 0.0, now
