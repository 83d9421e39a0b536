"""Lets a process end as a script does, without waiting long for what its jobs left running."""

import atexit
import gc
import os
import signal
import sys
import traceback
from contextlib import suppress
from types import FrameType

from shunter.sdk.event_loop import event_loop
from shunter.worker.executor import streams, trees

EXIT_SECONDS = 5.0  # after which whoever waits for the process kills it
_TASK_SECONDS = 1.0
_THREAD_SECONDS = 2


def install() -> None:
    """Call it before the imports, so that this handler runs after all of theirs."""
    atexit.register(streams.flush_files)


def begin() -> None:
    """The caller then returns from `main`, and the interpreter does the rest."""
    streams.flush_files()  # in case it is killed before the end
    gc.unfreeze()  # or what modules' globals hold would never be closed
    signal.signal(signal.SIGALRM, _stop_waiting)
    signal.alarm(_THREAD_SECONDS)
    with suppress(Exception):
        event_loop.close(_TASK_SECONDS)


def _stop_waiting(number: int, frame: FrameType | None) -> None:
    """The interpreter joins threads and child processes before it comes to most handlers."""
    with suppress(OSError):
        trees.signal_all(trees.descendants(os.getpid()), signal.SIGTERM)
    for caller, _ in traceback.walk_stack(frame):
        if (caller.f_globals.get("__name__"), caller.f_code.co_name) == ("threading", "_shutdown"):
            sys.unraisablehook = lambda _: None  # which would print the exception below
            os.write(2, b"The process ends without waiting longer for its threads.\n")
            raise TimeoutError
