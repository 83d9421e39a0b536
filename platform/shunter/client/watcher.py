"""One task asks about all the jobs that a loop awaits, so that they share a connection."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import TypeVar

from shunter.client import waiting
from shunter.client.backend import Backend
from shunter.client.records import Record

T = TypeVar("T")

_CROWD = 20  # waits, above which those that time out are not each told why
_LAST_LOOK_SECONDS = 10  # past a deadline, after which a site that hangs is not waited for


class Watcher:
    """It lasts for as long as something waits."""

    _running: dict[tuple[asyncio.AbstractEventLoop, int], "Watcher"] = {}

    @classmethod
    def of(cls, home: Backend) -> "Watcher":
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
        self._pace = waiting.Pace()
        # It outlives the caller that started it, so it takes nothing from that one's context.
        self._task = asyncio.create_task(self._watch(), name="shunter-watcher", context=Context())

    async def outcome(self, job_id: int, deadline: float) -> Record | None:
        """None if the caller has to ask for itself: the job is not found, or the time is up."""
        answer = asyncio.get_running_loop().create_future()
        self._waits[answer] = job_id, deadline
        self._pace.news_at = time.monotonic()
        self._joined.set()
        left = deadline - time.monotonic()
        try:
            async with asyncio.timeout(None if left == math.inf else left + _LAST_LOOK_SECONDS):
                return await answer  # type: ignore[no-any-return]
        finally:
            del self._waits[answer]
            if not self._waits:
                self._task.cancel()

    async def _watch(self) -> None:
        say_why_at = time.monotonic() + waiting.SILENT_SECONDS
        while True:
            self._joined.clear()
            waits = self._waits.copy()
            soonest = min((deadline for _, deadline in waits.values()), default=math.inf)
            try:
                await self._look(waits)
                if time.monotonic() >= say_why_at and (oldest := next(iter(waits.values()), None)):
                    say_why_at = math.inf
                    await self._ask(partial(waiting.say_if_stuck, self._home, oldest[0], 0))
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
        asking = self._ask(partial(waiting.outcomes, self._home, ids))
        found = await self._pace.look(asking, math.inf) or {}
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
