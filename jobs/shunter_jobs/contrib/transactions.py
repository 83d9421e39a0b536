"""Database access that must not depend on what becomes of the caller's transaction."""

import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from django.db import DEFAULT_DB_ALIAS, InterfaceError, OperationalError, connections, transaction

from shunter import current

P = ParamSpec("P")
R = TypeVar("R")

# The second connection of a job's main thread, kept until that job ends.
kept: list[Any] = []


@contextmanager
def outside_transaction() -> Iterator[None]:
    """Within the block, the default connection is one on which each write commits at once."""
    callers = connections[DEFAULT_DB_ALIAS]
    if not _in_transaction(callers) or _in_test_case(callers):
        yield
        return
    keep = current.id is not None and threading.current_thread() is threading.main_thread()
    second = kept.pop() if keep and kept else _copy(callers)
    connections[DEFAULT_DB_ALIAS] = second
    try:
        yield
    finally:
        connections[DEFAULT_DB_ALIAS] = callers
        if keep:
            kept.append(second)
        else:
            second.close()


def reconnecting(function: Callable[P, R]) -> Callable[P, R]:
    """Call it once more if the connection had died. Django replaces one only between requests."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        line = connections[DEFAULT_DB_ALIAS]
        reused = None if _in_transaction(line) else line.connection
        try:
            return function(*args, **kwargs)
        except (InterfaceError, OperationalError):
            if reused is None or not reused.closed:
                raise
            line.close()
        return function(*args, **kwargs)

    return call


def unless_committed(callback: Callable[[], object]) -> None:
    """Call it if the open `atomic` block's commit hooks are dropped, as a rollback does.

    Django has no hook for a rollback. It also drops the hooks that follow one that raises.
    """

    def committed() -> None:
        dropped.detach()

    dropped = weakref.finalize(committed, callback)
    dropped.atexit = False
    transaction.on_commit(committed)


def _in_transaction(line: Any) -> bool:
    return bool(line.in_atomic_block or (line.connection is not None and not line.autocommit))


def _in_test_case(line: Any) -> bool:
    """What a test writes must go when its transaction does."""
    return any(block._from_testcase for block in line.atomic_blocks)


def _copy(line: Any) -> Any:
    second = line.copy()
    # Threads that each hold one of a pool's connections would wait for each other's.
    second.settings_dict["OPTIONS"].pop("pool", None)
    second.settings_dict["OPTIONS"].pop("isolation_level", None)
    second.settings_dict["AUTOCOMMIT"] = True
    return second
