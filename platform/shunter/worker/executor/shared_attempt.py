"""An attempt in a shared process, and how it is stopped without the others."""

import asyncio
import ctypes
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from weakref import WeakSet

import psutil

from shunter import limits
from shunter.parsing.wording import storable
from shunter.sdk import context, failures, runner
from shunter.sdk.event_loop import unreferenced
from shunter.worker.executor import trees

_UNWINDING_SECONDS = 0.05  # in which asyncio's own clean-up tasks end
_raise_in_thread = ctypes.pythonapi.PyThreadState_SetAsyncExc


class SharedAttempt(context.Running):
    """An attempt, with what its process needs to stop it and to report on it."""

    on_output: Callable[[int, str], None]
    processes: tuple[subprocess.Popen[Any], ...] = ()
    signalled: tuple[psutil.Process, ...] = ()  # those, and all that they had started by a stop
    progress: tuple[float | None, str] | None = None  # not yet sent
    began = 0.0, 0.0  # when it started, and when it was granted
    dropped = False  # It was parked, and its next attempt has not come here.
    task: asyncio.Task[None] | None = None
    tasks: WeakSet[asyncio.Task[Any]] | None = None  # that it has started
    thread: int | None = None  # only while a stop may be raised in it
    where = ""  # a stop found it

    def interrupt(self) -> None:
        self.stopping = True
        if self.thread is None:
            return
        self.where = storable(failures.stopped_at(self._stack()), limits.TRACEBACK_LENGTH)
        if self.task:
            self.task.cancel()
        else:
            _raise_in_thread(ctypes.c_ulong(self.thread), ctypes.py_object(runner.Stopped))

    def leave_thread(self) -> None:
        """From that thread. A stop that came too late is dropped."""
        self.thread = None
        _raise_in_thread(ctypes.c_ulong(threading.get_ident()), None)

    def signal_processes(self, number: int) -> None:
        for process in self.processes:
            if process.returncode is None:
                with suppress(psutil.Error):
                    tree = [psutil.Process(process.pid), *trees.descendants(process.pid)]
                    self.signalled += tuple(tree)
        trees.signal_all(list(set(self.signalled)), number)

    def cancel_abandoned_tasks(self) -> None:
        """Those that something holds go on: a client that other jobs use may rely on them."""

        def cancel() -> None:
            for task in unreferenced(set(self.tasks or ())):
                task.cancel()

        if self.task and self.tasks:
            self.task.get_loop().call_later(_UNWINDING_SECONDS, cancel)

    def _stack(self) -> traceback.StackSummary:
        if not self.task:
            return traceback.extract_stack(sys._current_frames().get(self.thread or 0))
        frames = []
        awaited: object = self.task.get_coro()
        while at := getattr(awaited, "cr_frame", None):
            frames.append((at, at.f_lineno))
            awaited = getattr(awaited, "cr_await", None)
        return traceback.StackSummary.extract(frames)
