"""Suspends and resumes the process tree of one grant."""

import os
import signal
import threading
import time
from collections.abc import Collection
from contextlib import suppress

from shunter.worker.executor.result_buffer import Header


class Suspender:
    """Any thread may call it. Once it is closed, the tree runs and is never suspended again."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._closed = False
        self._targets: list[int] = []  # of signals, while it is suspended
        self._since = self._seconds = 0.0
        self._leader: Header | None = None  # while it is suspended

    @property
    def suspended(self) -> bool:
        return bool(self._targets)

    @property
    def seconds(self) -> float:
        """For how long it has been suspended, in all."""
        with self._lock:
            return self._seconds + (time.monotonic() - self._since if self._targets else 0.0)

    def suspend(self, leader: Header, others: Collection[int]) -> None:
        """The group has processes too new to be known, and `others` those that have left it."""
        with self._lock:
            if not self._closed and not self._targets:
                self._targets, self._since = [-leader.pid, *others], time.monotonic()
                self._leader = leader
                _send(signal.SIGSTOP, self._targets)

    def resume(self) -> None:
        with self._lock:
            if self._leader:
                self._seconds += time.monotonic() - self._since
                self._leader.yielded = self._seconds  # before any alarm of the job can go off
                _send(signal.SIGCONT, self._targets)
                self._targets, self._leader = [], None

    def close(self) -> None:
        self._closed = True
        self.resume()


def _send(number: int, targets: list[int]) -> None:
    for target in targets:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(target, number)
