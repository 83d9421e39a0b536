"""Runs a durable job's function, with its journal."""

import asyncio
import inspect
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import Context, copy_context
from functools import partial, wraps
from typing import Any

from shunter.client.waiting import finish
from shunter.sdk import context
from shunter.sdk.durable.journal import Branch, Journal, Suspended, branch
from shunter.sdk.durable.modes import Concurrent, Modes


def durably(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def run(**arguments: Any) -> Any:
        if not (modes := _open(is_async=False)):
            return function(**arguments)
        mode = modes.blocking
        with _replaying(mode.journal):
            if mode.journal.attempt.work.attempt > 1:
                finish(mode.refresh())
            return function(**arguments)

    @wraps(function)
    async def run_async(**arguments: Any) -> Any:
        if not (modes := _open(is_async=True)):
            return await function(**arguments)
        mode = modes.concurrent
        _follow_tasks(asyncio.get_running_loop())
        with _replaying(mode.journal):
            if mode.journal.attempt.work.attempt > 1:
                await mode.refresh()
            return await _conducted(mode, function(**arguments))

    is_async = any(map(inspect.iscoroutinefunction, (function, inspect.unwrap(function))))
    return run_async if is_async else run


def _open(*, is_async: bool) -> Modes | None:
    """None where nothing is stored."""
    attempt = context.running()
    if not (attempt and attempt.host):
        return None
    attempt.durable = Modes(Journal(attempt), is_async=is_async)
    return attempt.durable


@contextmanager
def _replaying(journal: Journal) -> Iterator[None]:
    """Whatever the function made of a suspension or a mismatch, that is how it ends."""
    token = branch.set(root := Branch(journal))
    try:
        yield
    except BaseException as error:
        if journal.halted in (None, error) or journal.attempt.stopping:
            raise
    finally:
        branch.reset(token)
    if journal.halted:
        raise journal.halted
    journal.finish(root)


async def _conducted(mode: Concurrent, function: Coroutine[Any, Any, Any]) -> Any:
    journal, main = mode.journal, asyncio.current_task()
    assert main

    async def conduct() -> None:
        try:
            await mode.conduct()
        except (Suspended, Exception) as error:
            journal.halt(error)
            main.cancel()

    outside = copy_context()
    outside.run(branch.set, None)
    conductor = asyncio.create_task(conduct(), context=outside)
    try:
        return await function
    except (Exception, asyncio.CancelledError) as error:
        # Other tasks' steps are let finish, so that the next attempt need not run them again.
        cause, journal.halted = journal.halted or error, Suspended()
        conductor.cancel()
        try:
            if not journal.attempt.stopping:
                await mode.finish_steps()
        finally:
            journal.halted = cause
        raise
    finally:
        for task in (left := [conductor, *mode.tasks]):
            task.cancel()
        await asyncio.wait(left)


def _follow_tasks(loop: asyncio.AbstractEventLoop) -> None:
    """From now on, each task that a durable job starts on this loop gets a branch of its own."""
    factory = loop.get_task_factory()
    if getattr(factory, "func", None) is not _create_task:
        loop.set_task_factory(partial(_create_task, factory))


def _create_task(
    factory: Any, loop: Any, coroutine: Any, context: Context | None = None, **options: Any
) -> Any:
    parent = branch.get(None) if context is None else context.get(branch)
    if parent:
        context = copy_context() if context is None else context.copy()
        context.run(branch.set, parent.fork())
    if factory:
        task = factory(loop, coroutine, context=context, **options)
    else:
        task = asyncio.Task(coroutine, loop=loop, context=context, **options)
    if parent and (modes := parent.journal.attempt.durable):
        modes.concurrent.tasks.add(task)
        task.add_done_callback(modes.concurrent.tasks.discard)
    return task
