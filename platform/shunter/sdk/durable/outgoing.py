"""A job's entries on their way to the dispatcher. Those of many tasks travel together."""

from collections import deque

from shunter import limits
from shunter.protocol.references import MARK
from shunter.protocol.saving import ENTRIES_AT_ONCE, Entry

_BYTES_AT_ONCE = 256 * limits.KIB


class Outgoing:
    """An entry stays until it is confirmed, so another task can take over from a cancelled one."""

    def __init__(self) -> None:
        self.added = self.confirmed = 0  # counts
        self._entries: deque[Entry] = deque()

    def __bool__(self) -> bool:
        return bool(self._entries)

    def add(self, entry: Entry) -> None:
        self._entries.append(entry)
        self.added += 1

    def next(self) -> tuple[list[Entry], int]:
        """What to send, and the count to confirm then. One with files goes alone."""
        some: list[Entry] = []
        size = 0
        for entry in self._entries:
            size += _BYTES_AT_ONCE if MARK in bytes(entry.value) else len(entry.value)
            if some and (size >= _BYTES_AT_ONCE or len(some) == ENTRIES_AT_ONCE):
                break
            some.append(entry)
        return some, self.confirmed + len(some)

    def confirm(self, count: int) -> None:
        while self.confirmed < count:
            self._entries.popleft()
            self.confirmed += 1
