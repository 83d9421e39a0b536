"""The event loop that async jobs run on. It lasts, so that clients bound to it can be cached."""

import asyncio
import sys
import threading
import warnings
from collections.abc import Collection, Coroutine, Iterable
from typing import Any

_TURNS = 3  # of the loop, in which asyncio's own clean-up tasks end


class EventLoop(threading.local):
    """One loop for each thread that runs jobs. A job process has one such thread."""

    loop: asyncio.AbstractEventLoop | None = None
    cancelled_tasks = False  # A cached client may have lost a task that it relies on.

    def get(self) -> asyncio.AbstractEventLoop:
        if self.loop is None or self.loop.is_closed():
            self.loop = _current_loop()
        return self.loop

    def run(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        """Like `asyncio.run`, but a task that a successful job stores somewhere goes on."""
        loop = self.get()
        before = asyncio.all_tasks(loop)
        try:
            value = loop.run_until_complete(coroutine)
        except BaseException:
            self._cancel(loop, asyncio.all_tasks(loop) - before)
            raise
        for _ in range(_TURNS):
            if not (abandoned := unreferenced(asyncio.all_tasks(loop) - before)):
                return value
            abandoned.clear()
            loop.run_until_complete(asyncio.sleep(0))
        self._cancel(loop, unreferenced(asyncio.all_tasks(loop) - before))
        return value

    def run_until_readable(self, descriptor: int) -> None:
        """Between jobs, clients notice closed connections and keep up their heartbeats."""
        if (loop := self.loop) and not loop.is_closed():
            readable = asyncio.Event()
            loop.add_reader(descriptor, readable.set)
            loop.run_until_complete(readable.wait())
            loop.remove_reader(descriptor)

    def close(self, seconds: float) -> None:
        if (loop := self.loop) and not loop.is_closed():
            self._cancel(loop, asyncio.all_tasks(loop), seconds)
            loop.run_until_complete(loop.shutdown_asyncgens())

    def _cancel(
        self,
        loop: asyncio.AbstractEventLoop,
        tasks: Collection[asyncio.Task[Any]],
        seconds: float | None = None,
    ) -> None:
        if tasks:
            self.cancelled_tasks = True
            for task in tasks:
                task.cancel()
            loop.run_until_complete(asyncio.wait(tasks, timeout=seconds))


def _current_loop() -> asyncio.AbstractEventLoop:
    """The imports may have made a loop, and bound a client to it."""
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            if not (loop := asyncio.get_event_loop()).is_closed():
                return loop
    except RuntimeError:
        pass
    return asyncio.new_event_loop()


def unreferenced(tasks: set[asyncio.Task[Any]]) -> list[asyncio.Task[Any]]:
    """Those that nothing holds but this set, and the one callback that will wake them."""
    [(least, _)] = _count_references({object()})
    return [task for count, task in _count_references(tasks) if count <= least + 1]


def _count_references(items: Iterable[Any]) -> list[tuple[int, Any]]:
    return [(sys.getrefcount(item), item) for item in items]


event_loop = EventLoop()
