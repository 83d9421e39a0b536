"""Bounds the offers that are on their way, as TCP's window bounds packets.

Without it, a burst on a large fleet queues for longer than an offer lasts. Every claim is then too
late, and no job starts at all.
"""

from collections import deque
from math import inf

OFFER_SECONDS = 2.0
SMALLEST, LARGEST = 20, 500  # offers


class Window:
    def __init__(self) -> None:
        self._size = LARGEST
        self._unanswered: deque[tuple[int, float]] = deque()  # each one's id and time
        self._moved_at = -inf  # the latest offer or answer
        self._shrunk_at = -inf

    @property
    def is_full(self) -> bool:
        return len(self._unanswered) >= self._size

    @property
    def opens_at(self) -> float:
        """Unless an answer comes sooner. The offers may all have gone to dead workers."""
        return self._moved_at + OFFER_SECONDS if self.is_full else -inf

    def offer(self, id: int, now: float) -> None:
        if now >= self._moved_at + OFFER_SECONDS:
            self._unanswered.clear()
        self._unanswered.append((id, now))
        self._moved_at = now

    def answer(self, id: int, now: float) -> None:
        """A claim or a decline. Earlier offers are then past every queue that they share."""
        while self._unanswered and self._unanswered[0][0] <= id:
            passed, offered_at = self._unanswered.popleft()
            self._moved_at = now
            if passed == id and now - offered_at < OFFER_SECONDS / 2:
                self._size = min(self._size + 1, LARGEST)
            elif passed == id and now - self._shrunk_at >= OFFER_SECONDS / 2:
                self._size, self._shrunk_at = max(self._size // 2, SMALLEST), now
