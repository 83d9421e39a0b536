"""Requests that wait or transfer for long, and must leave threads and connections to others."""

import threading
import time
from collections.abc import Callable, Container, Hashable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from django.db import connection

from shunter_jobs.queries import polling

K = TypeVar("K", bound=Hashable)

MOST_POLLS = 1_000  # of one kind in one process, well below its threads

# Seconds for each waiting request, so that a crowd costs little more than one of them does.
_BETWEEN_QUERIES = 0.0002
_BETWEEN_WAKINGS = 0.004

_turns = threading.Semaphore(2)
_thread = threading.local()


class LongPoll(Generic[K]):
    """Requests that wait for one kind of event. Whichever looks next, looks for them all."""

    def __init__(self, still_pending: Callable[[set[K]], Container[K]]) -> None:
        self._still_pending = still_pending
        self._waiting: dict[threading.Event, K] = {}
        self._looking = threading.Lock()
        self._next_look = 0.0

    def wait(self, key: K, timeout: float) -> dict[str, str]:
        """Returns the reply's headers. When too many wait, it returns at once."""
        if len(self._waiting) >= MOST_POLLS:
            return {"Retry-After": "1"}
        over, deadline = threading.Event(), time.monotonic() + timeout

        def is_over() -> bool:
            self._look()
            return over.is_set()

        def pause(seconds: float) -> None:
            in_crowd = min(_BETWEEN_WAKINGS * len(self._waiting), deadline - time.monotonic())
            seconds = max(seconds, in_crowd)
            # Without a pool, connecting anew costs more than a short pause.
            if seconds > 0.05 or connection.settings_dict["OPTIONS"].get("pool"):
                free_connection()
            over.wait(seconds)

        self._waiting[over] = key
        had_turn = _end_turn()
        try:
            polling.until(is_over, timeout, pause)
        finally:
            del self._waiting[over]
        if had_turn:
            free_connection()
            _take_turn()
        return {}

    def _look(self) -> None:
        if time.monotonic() < self._next_look or not self._looking.acquire(blocking=False):
            return
        try:
            waiting = self._waiting.copy()
            pending = self._still_pending(set(waiting.values()))
            for over, key in waiting.items():
                if key not in pending:
                    over.set()
            self._next_look = time.monotonic() + _BETWEEN_QUERIES * len(waiting)
        finally:
            self._looking.release()


job_end = LongPoll(polling.unfinished_jobs)
batch_end = LongPoll(polling.unfinished_batches)
tree_end = LongPoll(polling.TreeWatcher().unfinished)
log_output = LongPoll(polling.quiet_logs)


@contextmanager
def taking_turns() -> Iterator[None]:
    """Long polls come and go in crowds. Only a few run at a time, so that other requests pass."""
    _take_turn()
    try:
        yield
    finally:
        _end_turn()


def free_connection() -> None:
    if not connection.in_atomic_block:
        connection.close()


def _take_turn() -> None:
    _thread.has_turn = _turns.acquire(timeout=30)  # Those ahead may be waiting for Postgres.


def _end_turn() -> bool:
    if had_turn := vars(_thread).pop("has_turn", False):
        _turns.release()
    return bool(had_turn)
