"""Threads for the loop's work that may be slow or may wait for a lock."""

import logging
import queue
import threading
from collections.abc import Callable
from contextlib import ExitStack
from enum import StrEnum
from functools import partial
from typing import Any

from django.db import connection, transaction

from shunter_jobs.store import sql
from shunter_jobs.store.lease import Deposed, Lease

log = logging.getLogger(__name__)


class Thread(StrEnum):
    """Each has a connection of its own, and begins its tasks in order."""

    REGISTRY = "registry"  # workers, their types and their schedules
    BOOKKEEPING = "bookkeeping"
    BULK_OUTCOMES = "bulk outcomes"  # hundreds at a time, while the loop starts the next jobs
    STEPS = "steps"  # of running jobs, with children or files
    OUTCOMES = "outcomes"  # that bring children or files
    SLOW_OUTCOMES = "slow outcomes"  # that bring many, or have met a lock


# While one statement of outcomes runs, the last is committed and the next is made ready.
_AT_ONCE = {Thread.BULK_OUTCOMES: 2}


class Background:
    def __init__(self, lease: Lease, wake: Callable[[], None]) -> None:
        # The loop holds this during a step.
        self.turn = threading.RLock()
        # A task takes the second before it lets go of the first, so attempts commit in order.
        self._inserting, self._committing = threading.RLock(), threading.RLock()
        self._lease = lease
        self._wake = wake
        self._queues: dict[Thread, queue.SimpleQueue[Callable[[], None] | None]] = {}
        self._results: queue.SimpleQueue[Callable[[float], object]] = queue.SimpleQueue()
        self._closed = False

    def run(
        self,
        thread: Thread,
        work: Callable[[], Any],
        *,
        insert: Callable[[Any], Any] | None = None,
        finish: Callable[[Any], Any] | None = None,
        then: Callable[[Any, float], object] | None = None,
    ) -> None:
        """Call `work` on the thread, in a fenced transaction, once the caller's has committed.

        Each later stage takes the result of the one before, and one of them may store attempts.
        `insert` runs beside the loop, and `finish` ends the transaction between two of its steps.
        The loop then calls `then` with the last result and the time, or `None` after a failure.
        """
        self._submit(thread, partial(self._do, work, insert, finish, then))

    @property
    def has_results(self) -> bool:
        return not self._results.empty()

    def collect(self, now: float) -> None:
        """Raises what ended a task, if that must end the loop too."""
        while self.has_results:
            self._results.get()(now)

    def close(self) -> None:
        self._closed = True
        for thread, tasks in self._queues.items():
            for _ in range(_AT_ONCE.get(thread, 1)):
                tasks.put(None)

    def _submit(self, thread: Thread, task: Callable[[], None]) -> None:
        if thread not in self._queues:
            self._queues[thread] = queue.SimpleQueue()
            serve = partial(self._serve, thread)
            for _ in range(_AT_ONCE.get(thread, 1)):
                threading.Thread(target=serve, name=thread, daemon=True).start()
        # The task may read what this step has written, such as the last slice of children.
        transaction.on_commit(partial(self._queues[thread].put, task))

    def _serve(self, thread: Thread) -> None:
        while (task := self._queues[thread].get()) and not self._closed:
            task()
        connection.close()

    def _do(
        self,
        work: Callable[[], Any],
        insert: Callable[[Any], Any] | None,
        finish: Callable[[Any], Any] | None,
        then: Callable[[Any, float], object] | None,
    ) -> None:
        with ExitStack() as until_posted:
            try:
                with self._lease.fenced():
                    result = work()
                    if finish:
                        with self._inserting:
                            result = insert(result) if insert else result
                            until_posted.enter_context(self._committing)
                            if not insert:  # `finish` stores the attempts, so no other task may
                                until_posted.enter_context(self._inserting)
                        until_posted.enter_context(self.turn)
                        result = finish(result)
            except Exception as error:
                result = None
                if isinstance(error, Deposed) or sql.is_outage(error):
                    then = partial(_raise, error)
                elif not sql.is_lock_conflict(error):
                    log.exception("A task beside the dispatcher's loop failed.")
            if then:
                self._results.put(partial(then, result))
                self._wake()


def _raise(error: Exception, *_: object) -> None:
    raise error
