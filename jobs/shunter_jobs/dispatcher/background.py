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
    """Each does its tasks in order, with a connection of its own."""

    REGISTRY = "registry"  # workers, their types and their schedules
    BOOKKEEPING = "bookkeeping"
    BULK_OUTCOMES = "bulk outcomes"  # hundreds at a time, while the loop starts the next jobs
    STEPS = "steps"  # of running jobs, with children or files
    OUTCOMES = "outcomes"  # that bring children or files
    SLOW_OUTCOMES = "slow outcomes"  # that bring many, or have met a lock


class Background:
    def __init__(self, lease: Lease, wake: Callable[[], None]) -> None:
        # The loop holds this during a step.
        self.turn = threading.RLock()
        # Held from a task's first attempt to its commit, so that attempts commit in order.
        self._in_order = threading.RLock()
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
        finish: Callable[[Any], Any] | None = None,
        then: Callable[[Any, float], object] | None = None,
    ) -> None:
        """Call `work` on the thread, in a fenced transaction, once the caller's has committed.

        `finish` takes its result, and ends that transaction between two steps of the loop. The
        loop then calls `then` with the last result and the time, or with `None` after a failure.
        """
        self._submit(thread, partial(self._do, thread, work, finish, then))

    @property
    def has_results(self) -> bool:
        return not self._results.empty()

    def collect(self, now: float) -> None:
        """Raises what ended a task, if that must end the loop too."""
        while self.has_results:
            self._results.get()(now)

    def close(self) -> None:
        self._closed = True
        for tasks in self._queues.values():
            tasks.put(None)

    def _submit(self, thread: Thread, task: Callable[[], None]) -> None:
        if thread not in self._queues:
            self._queues[thread] = queue.SimpleQueue()
            threading.Thread(target=self._serve, args=[thread], name=thread, daemon=True).start()
        # The task may read what this step has written, such as the last slice of children.
        transaction.on_commit(partial(self._queues[thread].put, task))

    def _serve(self, thread: Thread) -> None:
        while (task := self._queues[thread].get()) and not self._closed:
            task()
        connection.close()

    def _do(
        self,
        thread: Thread,
        work: Callable[[], Any],
        finish: Callable[[Any], Any] | None,
        then: Callable[[Any, float], object] | None,
    ) -> None:
        with ExitStack() as until_posted:
            try:
                with self._lease.fenced():
                    if thread is Thread.BULK_OUTCOMES:
                        until_posted.enter_context(self._in_order)
                    result = work()
                    if finish:
                        until_posted.enter_context(self._in_order)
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
