"""Keeps hold of whole process trees, and ends them, without cgroups.

On Linux a job process adopts its orphans, so nothing leaves its tree by setsid or a double fork.
When it dies, they fall to the fork server, which ends them. Elsewhere, what has left both
the tree and the process group escapes.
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


def kill_tree(leader: int) -> None:
    """Kill a job process. On Linux, the fork server sees to whatever is outside its group."""
    strays = [] if sys.platform == "linux" else descendants(leader)
    kill_group(leader)
    signal_all(strays, signal.SIGKILL)


def end_strays(spared: Collection[int] = ()) -> None:
    """Kill and reap this process's children but the spared, and theirs as they fall to it."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        strays = [child for child in psutil.Process().children() if child.pid not in spared]
        if not strays:
            return
        signal_all(strays, signal.SIGKILL)
        psutil.wait_procs(strays, timeout=0.1)
