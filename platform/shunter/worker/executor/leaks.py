"""Tells a cache, which levels off, from a leak, which goes on."""

from shunter.limits import MIB

_LEAST_STEP = 8 * MIB
_STEPS = 12  # of growth, after which it has not levelled off
_REPEAT_STEPS = 4  # A cache seldom grows twice for the same arguments.


class LeakDetector:
    """Watches what one process retains after each order."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._level = 0
        self._steps = self._rises = 0
        self._grew_for: set[int] = set()

    def is_leaking(self, retained: int, arguments: bytes, rises: int = 0) -> bool:
        """`rises` counts the readings so far that showed growth. A pack can have many."""
        growth = retained - self._level
        steps = growth // max(_LEAST_STEP, self._level // 20)
        new_rises, self._rises = rises - self._rises, rises
        if steps < 1:
            return False
        self._level = retained
        least = _REPEAT_STEPS if hash(arguments) in self._grew_for else 1
        self._steps += max(least, min(steps, new_rises))
        self._grew_for.add(hash(arguments))
        # A job must not be stopped for memory that those before it leaked.
        next_would_not_fit = self._steps > 2 and retained + growth > self._capacity
        return self._steps >= _STEPS or next_would_not_fit
