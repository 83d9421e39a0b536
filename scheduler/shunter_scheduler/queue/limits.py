"""Concurrency and rate limits, and the lanes that wait for them out of everyone's way."""

from bisect import bisect_right, insort
from collections import deque
from collections.abc import Iterator
from heapq import heappop, heappush
from math import inf

from shunter.protocol.spec import Rate
from shunter_scheduler.model import Limit
from shunter_scheduler.queue.lanes import Entry, Lane


def _window(rate: Rate) -> float:
    """A little longer than the rate's own, since a job starts a moment after its grant."""
    return rate.seconds + min(0.1 * rate.seconds, 0.25)


class _Key:
    __slots__ = ("check_at", "held", "offered", "parked", "starts", "window")

    def __init__(self) -> None:
        self.held = 0  # offers and runs
        self.offered = 0
        self.starts: list[float] = []
        self.window = 0.0
        self.check_at = inf
        self.parked: dict[tuple[Limit, object], list[Entry]] = {}


class Limits:
    def __init__(self) -> None:
        self._keys: dict[str, _Key] = {}
        self._checks: list[tuple[float, str]] = []
        self._loosened: deque[str] = deque()

    def opens_at(self, limit: Limit) -> float:
        """When one more job may be offered. Infinite if that takes an end, or a claim."""
        key = self._keys.get(limit.key)
        if key is None:
            return -inf
        if limit.concurrency is not None and key.held >= limit.concurrency:
            return inf
        if limit.rate is None:
            return -inf
        allowed = limit.rate.starts - key.offered
        if allowed < 1:
            return inf
        return key.starts[-allowed] + _window(limit.rate) if len(key.starts) >= allowed else -inf

    def room(self, limit: Limit, now: float) -> float:
        """How many jobs may be offered at once."""
        key = self._keys.get(limit.key) or _Key()
        room = inf if limit.concurrency is None else limit.concurrency - key.held
        if limit.rate:
            recent = len(key.starts) - bisect_right(key.starts, now - _window(limit.rate))
            room = min(room, limit.rate.starts - key.offered - recent)
        return room

    def park(self, lane: Lane) -> None:
        limit = lane.profile.limit
        assert limit
        heappush(self._keys[limit.key].parked.setdefault((limit, lane.need.shape), []), lane.entry)
        self._check(limit.key, self.opens_at(limit))

    def offer(self, limit: Limit, jobs: int = 1) -> None:
        key = self._key(limit)
        key.held += jobs
        key.offered += jobs
        self.loosen(limit)

    def start(self, limit: Limit, at: float, jobs: int = 1) -> None:
        self._keys[limit.key].offered -= jobs
        for _ in range(jobs if limit.rate else 0):
            self.count_start(limit, at)

    def count_start(self, limit: Limit, at: float) -> None:
        if limit.rate:
            key = self._key(limit)
            key.window = max(key.window, _window(limit.rate))
            insort(key.starts, at)
            if key.starts[len(key.starts) // 2] + key.window < at:
                del key.starts[: len(key.starts) // 2]
            self.loosen(limit)

    def release(self, limit: Limit, started: bool, jobs: int = 1) -> None:
        key = self._keys[limit.key]
        key.held -= jobs
        key.offered -= 0 if started else jobs
        self.loosen(limit)

    def loosen(self, limit: Limit) -> None:
        """Have the next decision look at the lanes that are parked under this key."""
        self._loosened.append(limit.key)

    @property
    def wake_at(self) -> float:
        return -inf if self._loosened else self._checks[0][0] if self._checks else inf

    def unpark(self, now: float) -> Iterator[Lane]:
        """For each key with room, the best parked lane of each shape. The rest follow in turn."""
        while self._checks and self._checks[0][0] <= now:
            at, name = heappop(self._checks)
            if (key := self._keys.get(name)) and key.check_at == at:
                key.check_at = inf
                self._loosened.append(name)
        while self._loosened:
            name = self._loosened.popleft()
            if (key := self._keys.get(name)) is None:
                continue
            for (limit, shape), parked in list(key.parked.items()):
                if (opens_at := self.opens_at(limit)) > now:
                    self._check(name, opens_at)
                    continue
                while parked:
                    entry = heappop(parked)
                    if (lane := entry[-1]).entry is entry and lane.count:
                        yield lane
                        break
                if not parked:
                    key.parked.pop((limit, shape), None)
            if not key.held and not key.parked:
                if key.starts and key.starts[-1] + key.window > now:
                    self._check(name, key.starts[-1] + key.window)
                else:
                    del self._keys[name]

    def _key(self, limit: Limit) -> _Key:
        return self._keys.get(limit.key) or self._keys.setdefault(limit.key, _Key())

    def _check(self, name: str, at: float) -> None:
        key = self._keys[name]
        if at < key.check_at:
            key.check_at = at
            heappush(self._checks, (at, name))
