"""The two ways to wait for a backend: by blocking this thread, or on an event loop.

What the client does is written once, as coroutines that take a `Waiter`. With `blocking` they never
suspend, so `finish` runs them without a loop.
"""

import logging
import math
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Protocol, TypeVar

from shunter import limits
from shunter.client.backend import Backend
from shunter.client.records import Record
from shunter.errors import Unavailable
from shunter.protocol.states import FINAL, WAITING

T = TypeVar("T")

SILENT_SECONDS = 10
_SHORTEST_PAUSE = 0.01
_LONGEST_PAUSE = 0.5
_LONGEST_REST = 5

logger = logging.getLogger(__name__)


class Waiter(Protocol):
    async def call(self, home: Backend, function: Callable[[], T]) -> T:
        """Call a function that uses this backend."""

    async def pause(self, seconds: float) -> None: ...

    async def job(self, home: Backend, job_id: int, timeout: float | None) -> Record:
        """The job's outcome. Raises `TimeoutError`."""

    async def until(
        self, home: Backend, wait: Callable[[float | None], Record], timeout: float | None
    ) -> Record:
        """Like `wait(timeout)`, which gives a record once that is `finished` or the time is up."""


class _Blocking:
    async def call(self, home: Backend, function: Callable[[], T]) -> T:
        return function()

    async def pause(self, seconds: float) -> None:
        time.sleep(seconds)

    async def job(self, home: Backend, job_id: int, timeout: float | None) -> Record:
        if timeout is None and (record := say_if_stuck(home, job_id, SILENT_SECONDS)):
            return record
        return _ended(home.wait(job_id, timeout))

    async def until(
        self, home: Backend, wait: Callable[[float | None], Record], timeout: float | None
    ) -> Record:
        return wait(timeout)


class _OnLoop:
    """It imports asyncio late, which takes a third as long as all the rest of the client."""

    async def call(self, home: Backend, function: Callable[[], T]) -> T:
        return await home.off_loop(function)

    async def pause(self, seconds: float) -> None:
        import asyncio

        await asyncio.sleep(seconds)

    async def job(self, home: Backend, job_id: int, timeout: float | None) -> Record:
        from shunter.client.watcher import Watcher

        deadline = deadline_in(timeout)
        while not (record := await Watcher.of(home).outcome(job_id, deadline)):
            # Only the caller's own connection can tell a job that is gone from an uncommitted one.
            record = await home.off_loop(partial(home.wait, job_id, 0))
            if record["state"] in FINAL or time.monotonic() >= deadline:
                return _ended(record)
        return record

    async def until(
        self, home: Backend, wait: Callable[[float | None], Record], timeout: float | None
    ) -> Record:
        deadline, pace = deadline_in(timeout), Pace()
        while True:
            record = await pace.look(home.off_loop(partial(wait, 0)), deadline)
            if record and (record["finished"] or time.monotonic() >= deadline):
                return record
            await self.pause(pace.pause(deadline))


blocking: Waiter = _Blocking()
on_loop: Waiter = _OnLoop()


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    """The value of a coroutine that waits only by `blocking`."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    raise AssertionError("A blocking call tried to use an event loop.")


def deadline_in(timeout: float | None) -> float:
    return math.inf if timeout is None else time.monotonic() + timeout


class Pace:
    """When to look again: soon after news, seldom in a long wait, and at most half of the time."""

    def __init__(self) -> None:
        self.news_at = time.monotonic()
        self.rest = _SHORTEST_PAUSE
        self._down_since = math.inf

    async def look(self, asking: Coroutine[Any, Any, T], deadline: float) -> T | None:
        """None in an outage, which is sat out until the deadline."""
        start = time.monotonic()
        try:
            answer = await asking
        except Unavailable as error:
            if start < self._down_since:
                self._down_since = start
                logger.warning("%s Trying again.", error)
            if time.monotonic() >= min(deadline, self._down_since + limits.OUTAGE_SECONDS):
                raise
            return None
        self._down_since = math.inf
        self.rest = min(max(time.monotonic() - start, _SHORTEST_PAUSE), _LONGEST_REST)
        return answer

    def pause(self, deadline: float) -> float:
        now = time.monotonic()
        seconds = max(min((now - self.news_at) / 20, _LONGEST_PAUSE), self.rest)
        return max(min(seconds, deadline - now), _SHORTEST_PAUSE)


def outcomes(home: Backend, job_ids: Sequence[int]) -> dict[int, Record | None]:
    """`Backend.outcomes` for any number of jobs."""
    found: dict[int, Record | None] = {}
    for start in range(0, len(job_ids), limits.IDS_AT_ONCE):
        found |= home.outcomes(job_ids[start : start + limits.IDS_AT_ONCE])
    return found


def say_if_stuck(home: Backend, job_id: int, seconds: float) -> Record | None:
    """A long wait must not hide that, say, no worker has the job's type. Gives a job that ended."""
    with suppress(Unavailable, LookupError):  # The wait that follows deals with these.
        record = home.wait(job_id, seconds)
        if record["state"] in FINAL:
            return record
        if record["state"] in WAITING and not record["expected_start"]:
            logger.warning("%s", _still(record))
    return None


def _ended(record: Record) -> Record:
    if record["state"] not in FINAL:
        raise TimeoutError(_still(record))
    return record


def _still(record: Record) -> str:
    return f"Job {record['id']} is still {record['state']}: {record['reason']}"
