"""Keeps hold of whole process trees, and ends them, without cgroups.

On Linux a job process's reaper adopts its orphans, so nothing leaves the tree by setsid or a double
fork. Elsewhere, what has left both the tree and the process group escapes.
"""

import ctypes
import os
import signal
import sys
import time
from collections.abc import Collection
from contextlib import suppress

import psutil

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_TRACKER_SECONDS = 2.0
_PATIENCE_SECONDS = 3.0  # a process that is stuck in the kernel cannot be killed

libc = ctypes.CDLL(None)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def adopt_orphans() -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def children() -> set[int]:
    return {child.pid for child in psutil.Process().children()}


def descendants(pid: int) -> list[psutil.Process]:
    try:
        return psutil.Process(pid).children(recursive=True)
    except psutil.Error:
        return []


def signal_all(processes: list[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)


def kill_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def kill(pid: int) -> None:
    """On Linux, its descendants then fall to its parent, which ends them."""
    strays = [] if sys.platform == "linux" else descendants(pid)
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
    signal_all(strays, signal.SIGKILL)


def end_strays(spared: Collection[int] = ()) -> None:
    """Kill and reap this process's children but the spared, and theirs as they fall to it."""
    started = time.monotonic()
    while _has_children() and (waited := time.monotonic() - started) < _PATIENCE_SECONDS:
        strays = [child for child in psutil.Process().children() if child.pid not in spared]
        if not strays:
            return
        doomed = [each for each in strays if waited > _TRACKER_SECONDS or not _is_tracker(each)]
        signal_all(doomed, signal.SIGKILL)
        psutil.wait_procs(doomed or strays, timeout=0.1)


def _has_children() -> bool:
    try:
        if sys.platform == "linux":  # It spares a look at every process of the machine.
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _is_tracker(process: psutil.Process) -> bool:
    """Once the others are gone, it removes the semaphores and shared memory that they left."""
    try:
        return any("resource_tracker import main" in word for word in process.cmdline())
    except psutil.Error:
        return False
