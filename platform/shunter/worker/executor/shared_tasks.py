"""Follows the tasks that jobs start on a shared loop."""

import asyncio
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from weakref import WeakSet

from shunter.sdk.context import in_shared_process
from shunter.worker.executor.result_buffer import Header
from shunter.worker.executor.shared_attempt import SharedAttempt

_MOST_THREADS = 1_000

_prepared: WeakSet[asyncio.AbstractEventLoop] = WeakSet()


def prepare(loop: asyncio.AbstractEventLoop, header: Header) -> None:
    if loop in _prepared:
        return
    _prepared.add(loop)
    # Its own has a few threads, so one job's slow `to_thread` would hold up the others'.
    if not getattr(loop, "_default_executor", None):
        loop.set_default_executor(ThreadPoolExecutor(_MOST_THREADS, "asyncio"))
    given: Any = loop.get_task_factory()
    is_foreign = not isinstance(loop, asyncio.BaseEventLoop)

    def create_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
        if is_foreign:
            coroutine = _Noted(coroutine, header)
        task = (
            given(loop, coroutine, **options)
            if given
            else asyncio.Task(coroutine, loop=loop, **options)
        )
        if isinstance(attempt := in_shared_process.get(), SharedAttempt):
            attempt.tasks = attempt.tasks or WeakSet()
            attempt.tasks.add(task)
        return task

    loop.set_task_factory(create_task)


class _Noted(Coroutine[Any, Any, Any]):
    """Notes whose code a loop such as uvloop is in, whose callbacks cannot be followed."""

    def __init__(self, coroutine: Coroutine[Any, Any, Any], header: Header) -> None:
        self._coroutine = coroutine
        self._header = header

    def send(self, value: Any) -> Any:
        return self._step(self._coroutine.send, value)

    def throw(self, *error: Any) -> Any:
        return self._step(self._coroutine.throw, *error)

    def close(self) -> None:
        self._coroutine.close()

    def __await__(self) -> Generator[Any, Any, Any]:
        return self._coroutine.__await__()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._coroutine, name)

    def _step(self, advance: Callable[..., Any], *arguments: Any) -> Any:
        header, attempt = self._header, in_shared_process.get()
        outer = header.on_loop  # An eager task starts inside another.
        header.turns += 1
        header.on_loop = attempt.work.job if attempt else 0
        try:
            return advance(*arguments)
        finally:
            header.on_loop = outer
