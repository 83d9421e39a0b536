"""The two ways in which an action waits: by blocking, or on the event loop.

Each action is one coroutine that takes a mode. With `Blocking` it never yields.
"""

import asyncio
import heapq
import inspect
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from shunter.errors import Fail
from shunter.protocol.saving import Entry, Request, Response, Sync
from shunter.sdk import context, tracing
from shunter.sdk.durable.journal import Journal, Suspended
from shunter.sdk.event_loop import event_loop

T = TypeVar("T")

_SETTLING_TURNS = 8  # of the loop, in which the end of one wait reaches whoever gathers it
_ROUNDS_GIVEN_WAY = 5  # by a step's failure, which a stream of other steps must not hold up
_REQUESTS_AT_ONCE = 16  # so that one job's submissions hold up no other's
_LOOK_SECONDS = 0.1  # between looks at the waits, while a step runs


class Mode(ABC):
    def __init__(self, journal: Journal) -> None:
        self.journal = journal

    @abstractmethod
    async def result(self, future: Future[T]) -> T: ...

    @abstractmethod
    async def call(self, function: Callable[[], Any]) -> Any:
        """Its value, whether it is plain or async."""

    @abstractmethod
    async def outcome(self, key: str) -> Entry:
        """A stored entry, once it is over."""

    async def ask(self, request: Request) -> Response:
        response = await self.result(self.journal.call(request))
        if response.refusal:
            self.journal.fail(f"The job's progress cannot be stored: {response.refusal}")
        return response

    async def store(self) -> None:
        """Returns when all that has been added to the journal so far is stored."""
        await self._store_up_to(self.journal.outgoing.added)

    async def store_step(self, entry: Entry) -> None:
        self.journal.add(entry)
        await self.store()

    async def give_way(self) -> None:
        """Let all that has ended so far go first, as it will in a replay."""
        return

    async def _store_up_to(self, count: int) -> None:
        outgoing = self.journal.outgoing
        while outgoing.confirmed < count:
            entries, confirmed = outgoing.next()
            await self.ask(Sync(entries))
            outgoing.confirm(confirmed)

    async def refresh(self) -> list[Entry]:
        """Read what has been stored, or has ended, since the last time."""
        news: list[Entry] = []
        while True:
            page = await self.ask(Sync(after=self.journal.cursor))
            self.journal.take(page)
            news += page.entries
            if not page.more:
                return news

    async def suspend(self) -> None:
        """End the attempt. It returns only if the next one goes on from here."""
        journal = self.journal
        journal.parked = True
        parked = journal.park()
        since = time.time_ns()
        resumed = parked is not None and await self.result(parked)
        journal.parked = False
        if journal.halted or not resumed:
            raise journal.halt(Suspended())
        tracing.note_resumed(journal.attempt, since)


class Blocking(Mode):
    async def result(self, future: Future[T]) -> T:
        return context.result_of(future)

    async def call(self, function: Callable[[], Any]) -> Any:
        value = function()
        return event_loop.run(value) if inspect.iscoroutine(value) else value

    async def outcome(self, key: str) -> Entry:
        entries = self.journal.entries
        while entries[key].open:
            self.journal.go_past_failures()
            await self.store()
            await self.refresh()
            if entries[key].open:
                await self.suspend()
        return entries[key]


class Concurrent(Mode):
    """Its conductor resumes tasks in the order in which their entries ended, so that a race has
    the same winner in every replay. It suspends the job once all that is left are waits.
    """

    def __init__(self, journal: Journal) -> None:
        super().__init__(journal)
        self.tasks: set[asyncio.Future[Any]] = set()  # that the job has started, outside steps
        self._busy = 0  # steps and requests under way
        self._waiting: dict[str, asyncio.Future[None]] = {}
        self._over: list[tuple[int, str]] = []  # a heap of those
        self._unread = False  # a step has been stored, and waits for its turn
        self._stirred = asyncio.Event()
        self._storing = asyncio.Lock()
        self._resuming = asyncio.Lock()
        self._asking = asyncio.Semaphore(_REQUESTS_AT_ONCE)

    async def ask(self, request: Request) -> Response:
        with self._working():
            async with self._asking:
                return await super().ask(request)

    async def store(self) -> None:
        count = self.journal.outgoing.added
        with self._working():
            async with self._storing:
                await self._store_up_to(count)

    async def store_step(self, entry: Entry) -> None:
        """A wait may have ended before it, unseen. Reading the step back puts them in order."""
        if not self._waiting:
            await super().store_step(entry)
            await self._let_others_react()
            return
        with self._turn(entry.key) as turn:
            await super().store_step(entry)
            self._unread = True
            await turn

    async def give_way(self) -> None:
        entries, outgoing = self.journal.entries, self.journal.outgoing
        for _ in range(_ROUNDS_GIVEN_WAY):
            added = outgoing.added
            await self.store()
            if turns := [turn for key, turn in self._waiting.items() if not entries[key].open]:
                await asyncio.wait(turns)
            await self._let_others_react()
            if outgoing.added == added:
                return

    async def result(self, future: Future[T]) -> T:
        return await asyncio.wrap_future(future)

    async def call(self, function: Callable[[], Any]) -> Any:
        with self._working():
            return await call_on_loop(function)

    async def outcome(self, key: str) -> Entry:
        journal, entry = self.journal, self.journal.entries[key]
        if not entry.open:
            if not self.tasks:
                return entry
            heapq.heappush(self._over, (entry.serial, key))
        try:
            with self._turn(key) as turn:
                await turn
        except asyncio.CancelledError:
            journal.abandon(key)
            raise
        return journal.entries[key]

    async def conduct(self) -> None:
        """Ends only by raising."""
        while True:
            self._stirred.clear()
            if self._over:
                await self._resume_next()
            elif not self._waiting:
                await self._stirred.wait()
            elif self._unread:
                await self._look()
            elif self._busy:
                await self._look_while_busy()
            elif self.journal.may_be_failing:
                await asyncio.sleep(_LOOK_SECONDS / 10)
            else:
                await _settle()
                if self._waiting and not (self._busy or self._over or self.journal.may_be_failing):
                    await self._look_or_suspend()

    async def finish_steps(self) -> None:
        while self._busy:
            self._stirred.clear()
            await self._stirred.wait()
            await _settle()

    async def _let_others_react(self) -> None:
        """Tasks go on one at a time, in the order in which they come here."""
        if self.tasks:
            with self._working():
                async with self._resuming:
                    await _settle()

    async def _resume_next(self) -> None:
        await self._let_others_react()
        turn = self._waiting.get(heapq.heappop(self._over)[1])
        if turn and not turn.done():
            turn.set_result(None)

    async def _look_while_busy(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_LOOK_SECONDS):
                while self._busy and not (self._over or self._unread):
                    self._stirred.clear()
                    await self._stirred.wait()
                return
        await self._look()

    async def _look_or_suspend(self) -> None:
        self.journal.go_past_failures()
        await self._look()
        await _settle()
        has_work = self._busy or self._over or self._unread or self.journal.outgoing
        if self._waiting and not has_work:
            await self.suspend()

    async def _look(self) -> None:
        self._unread = False
        await self.store()
        for entry in await self.refresh():
            if not entry.open and entry.key in self._waiting:
                heapq.heappush(self._over, (entry.serial, entry.key))

    @contextmanager
    def _turn(self, key: str) -> Iterator[asyncio.Future[None]]:
        self._waiting[key] = turn = asyncio.get_running_loop().create_future()
        self._stirred.set()
        try:
            yield turn
        finally:
            self._waiting.pop(key).cancel()

    @contextmanager
    def _working(self) -> Iterator[None]:
        self._busy += 1
        try:
            yield
        finally:
            self._busy -= 1
            self._stirred.set()


async def call_on_loop(function: Callable[[], Any]) -> Any:
    is_async = inspect.iscoroutinefunction(function)
    value = function() if is_async else await asyncio.to_thread(function)
    return await value if inspect.iscoroutine(value) else value


async def _settle() -> None:
    for _ in range(_SETTLING_TURNS):
        await asyncio.sleep(0)


class Modes:
    """Those that a job may use."""

    def __init__(self, journal: Journal, *, is_async: bool) -> None:
        self.journal = journal
        self.blocking = Blocking(journal)
        self._concurrent = Concurrent(journal) if is_async else None

    @property
    def concurrent(self) -> Concurrent:
        if not self._concurrent:
            raise Fail("Only an `async def` job can await its steps. Use the plain form.")
        return self._concurrent

    def for_wait(self, instead: str) -> Blocking:
        if self._concurrent:
            raise Fail(f"This wait would block the job's other tasks. Use `await {instead}`.")
        return self.blocking
