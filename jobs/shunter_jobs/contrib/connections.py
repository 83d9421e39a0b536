"""Database connections: none crosses a fork, spoils the next job or is used by an event loop."""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

from asgiref.sync import SyncToAsync
from django import db
from django.db import connections

from shunter.sdk import context, runner
from shunter_jobs.contrib import transactions

P = ParamSpec("P")
R = TypeVar("R")

_inherited: list[object] = []  # Closing one, as the collector might, would end the parent's too.
_clean_up_is_due = threading.Event()  # in asgiref's thread


def prepare_for_jobs() -> None:
    """Call it in a worker, after the imports and before the first fork."""
    for connection in connections.all():
        # One that was kept from an earlier job is tried before its first use.
        connection.settings_dict["CONN_HEALTH_CHECKS"] = True
        connection.close()
        if connection.alias in _pools(connection):
            connection.close_pool()  # type: ignore[attr-defined]
    drop_in_forks()
    if _clean_up_after not in runner.around_call:
        runner.around_call.append(_clean_up_after)
        runner.after_task.append(_clean_up_soon)


@cache
def drop_in_forks() -> None:
    os.register_at_fork(after_in_child=_abandon)


def async_safe(function: Callable[P, R]) -> Callable[P, R]:
    """For Celery's calls, which async views may make, while Django refuses queries there."""

    def then_close(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        finally:
            connections.close_all()

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        if not _in_event_loop():
            return function(*args, **kwargs)
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(copy_context().run, lambda: then_close(*args, **kwargs)).result()

    return call


def _in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _clean_up_after(call: runner.Call, arguments: dict[str, Any]) -> Any:
    try:
        return call(arguments)
    finally:
        _clean_up()
        if context.in_shared_process.get():
            _clean_up_soon()
        else:
            while transactions.kept:
                transactions.kept.pop().close()
            if threading.active_count() > 1:  # An async job's queries run in asgiref's thread.
                SyncToAsync.single_thread_executor.submit(_clean_up).result()


def _clean_up_soon() -> None:
    """In a shared process, where no job's end may wait behind another job's slow query."""

    def clean_up() -> None:
        _clean_up_is_due.clear()
        _clean_up()

    if threading.active_count() > 1 and not _clean_up_is_due.is_set():
        _clean_up_is_due.set()
        SyncToAsync.single_thread_executor.submit(clean_up)


def _clean_up() -> None:
    for connection in connections.all(initialized_only=True):
        if connection.in_atomic_block:  # The job never left it, so it is rolled back.
            connection.close()
            del connections[connection.alias]
    db.close_old_connections()
    db.reset_queries()


def _abandon() -> None:
    while transactions.kept:
        _inherited.append(transactions.kept.pop())
    for connection in connections.all(initialized_only=True):
        _inherited.append((connection, _pools(connection).pop(connection.alias, None)))
        del connections[connection.alias]


def _pools(connection: object) -> dict[str, object]:
    return getattr(connection, "_connection_pools", {})
