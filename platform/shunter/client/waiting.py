"""The two ways to wait for a backend: by blocking this thread, or on an event loop.

What the client does is written once, as coroutines that take a `Waiter`. With `blocking` they never
suspend, so `finish` runs them without a loop.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any, Protocol, TypeVar

from shunter import limits
from shunter.client.backend import Backend
from shunter.client.records import Record
from shunter.errors import Unavailable
from shunter.protocol.states import FINAL, WAITING

T = TypeVar("T")

_SILENT_SECONDS = 10
_SHORTEST_PAUSE = 0.01
_LONGEST_PAUSE = 0.5
_LONGEST_REST = 5
_CROWD = 20  # waits, above which those that time out are not each told why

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
        if timeout is None and (record := _say_if_stuck(home, job_id, _SILENT_SECONDS)):
            return record
        return _ended(home.wait(job_id, timeout))

    async def until(
        self, home: Backend, wait: Callable[[float | None], Record], timeout: float | None
    ) -> Record:
        return wait(timeout)


class _OnLoop:
    async def call(self, home: Backend, function: Callable[[], T]) -> T:
        return await home.off_loop(function)

    async def pause(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def job(self, home: Backend, job_id: int, timeout: float | None) -> Record:
        deadline = deadline_in(timeout)
        while not (record := await _Watcher.of(home).outcome(job_id, deadline)):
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
            await asyncio.sleep(pace.pause(deadline))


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


class _Watcher:
    """One task that asks about all the jobs that a loop awaits, so that they share a connection."""

    _running: dict[tuple[asyncio.AbstractEventLoop, int], "_Watcher"] = {}

    @classmethod
    def of(cls, home: Backend) -> "_Watcher":
        key = asyncio.get_running_loop(), id(home)
        watcher = cls._running.get(key)
        if watcher is None or watcher._task.done() or watcher._task.cancelling():
            watcher = cls._running[key] = cls(home)
            watcher._task.add_done_callback(lambda _: watcher._close(key))
        return watcher

    def __init__(self, home: Backend) -> None:
        self._home = home
        self._waits: dict[asyncio.Future[Record | None], tuple[int, float]] = {}
        self._joined = asyncio.Event()
        self._pace = Pace()
        # It outlives the caller that started it, so it takes nothing from that one's context.
        self._task = asyncio.create_task(self._watch(), name="shunter-watcher", context=Context())

    async def outcome(self, job_id: int, deadline: float) -> Record | None:
        """None if the caller has to ask for itself: the job is not found, or the time is up."""
        answer = asyncio.get_running_loop().create_future()
        self._waits[answer] = job_id, deadline
        self._pace.news_at = time.monotonic()
        self._joined.set()
        try:
            return await answer  # type: ignore[no-any-return]
        finally:
            del self._waits[answer]
            if not self._waits:
                self._task.cancel()

    async def _watch(self) -> None:
        say_why_at = time.monotonic() + _SILENT_SECONDS
        while True:
            self._joined.clear()
            waits = self._waits.copy()
            soonest = min((deadline for _, deadline in waits.values()), default=math.inf)
            try:
                await self._look(waits)
                if time.monotonic() >= say_why_at and (oldest := next(iter(waits.values()), None)):
                    say_why_at = math.inf
                    await self._ask(partial(_say_if_stuck, self._home, oldest[0], 0))
            except Exception as error:
                for answer in waits:
                    if not answer.done():
                        answer.set_exception(error)
            pause = self._pace.pause(soonest)
            await asyncio.sleep(rest := min(self._pace.rest, pause))
            with suppress(TimeoutError):
                async with asyncio.timeout(pause - rest):
                    await self._joined.wait()

    async def _look(self, waits: dict[asyncio.Future[Record | None], tuple[int, float]]) -> None:
        ids, now = list(dict.fromkeys(job_id for job_id, _ in waits.values())), time.monotonic()
        found = await self._pace.look(self._ask(partial(outcomes, self._home, ids)), math.inf) or {}
        for answer, (job_id, deadline) in waits.items():
            if answer.done():
                continue
            if job_id in found or (deadline <= now and len(waits) <= _CROWD):
                answer.set_result(found.get(job_id))
            elif deadline <= now:
                answer.set_exception(TimeoutError(f"Job {job_id} has not ended."))

    async def _ask(self, function: Callable[[], T]) -> T:
        return await self._home.off_loop(function, ahead=True)

    def _close(self, key: tuple[asyncio.AbstractEventLoop, int]) -> None:
        if self._running.get(key) is self:
            del self._running[key]
        for answer in self._waits:
            answer.cancel()


def _say_if_stuck(home: Backend, job_id: int, seconds: float) -> Record | None:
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
