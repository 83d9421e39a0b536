"""Finds what the imports left behind that a fork would lose, or share with its siblings."""

import fcntl
import gc
import os
import socket
import stat
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from pathlib import Path
from typing import Any

from shunter.worker.executor import footprint, libraries
from shunter.worker.executor.own_code import OwnCode

_HARMLESS_DEVICES = ("/dev/null", "/dev/random", "/dev/urandom", "/dev/stdout", "/dev/stderr")
_HARMLESS_THREADS = (b"jemalloc_bg_thd",)  # The allocator goes on without it.
_THREAD_EXIT_SECONDS = 0.1


class Imports:
    """Create it before the imports, and make them inside `watched()`."""

    def __init__(self) -> None:
        self._descriptors = set(_open_descriptors())
        self._shared = _shared_mappings()
        self._temporary: list[str | bytes] = []

    @contextmanager
    def watched(self) -> Iterator[None]:
        mkdtemp, mkstemp = tempfile.mkdtemp, tempfile.mkstemp
        tempfile.mkdtemp, tempfile.mkstemp = self._noting(mkdtemp), self._noting(mkstemp)
        try:
            yield
        finally:
            tempfile.mkdtemp, tempfile.mkstemp = mkdtemp, mkstemp
            gc.collect()

    def listen_on_a_port(self) -> bool:
        """If so, no second process could make them."""
        return any(_socket_option(each, socket.SO_ACCEPTCONN) for each in self._new_descriptors())

    def hazard(self, own_code: OwnCode) -> str:
        """What makes a fork unsafe, or nothing."""
        for thread in threading.enumerate():
            if thread is not threading.current_thread():
                return f"a thread ({thread.name})"
        if not all(map(_is_shareable, self._new_descriptors())):
            return "an open file, connection or device"
        if _shared_mappings() - self._shared:
            return "shared memory or a lock"
        if any(map(os.path.exists, self._temporary)):
            return "a temporary file"  # The first process to end would remove it.
        if libraries.holds_random_generator(own_code):
            return "a random generator"
        if not _survives_a_trial_fork():
            return "CUDA in use"
        return "the threads of a compiled library" if _has_compiled_threads() else ""

    def _new_descriptors(self) -> set[int]:
        return set(_open_descriptors()) - self._descriptors

    def _noting(self, make: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(make)
        def noted(*args: Any, **kwargs: Any) -> Any:
            made = make(*args, **kwargs)
            if tempfile.mkdtemp.__dict__.get("__wrapped__"):  # A module may keep this wrapper.
                self._temporary.append(made[1] if isinstance(made, tuple) else made)
            return made

        return noted


def _open_descriptors() -> Iterator[int]:
    for descriptor in [int(path.name) for path in Path("/dev/fd").iterdir()]:
        with suppress(OSError):  # The listing had one of its own.
            os.fstat(descriptor)
            yield descriptor


def _socket_option(descriptor: int, option: int) -> int | None:
    if not stat.S_ISSOCK(os.fstat(descriptor).st_mode):
        return None
    with socket.socket(fileno=os.dup(descriptor)) as copy:
        return copy.getsockopt(socket.SOL_SOCKET, option)


def _is_shareable(descriptor: int) -> bool:
    """Logs and metrics are: what each process writes there arrives whole."""
    flags, status = fcntl.fcntl(descriptor, fcntl.F_GETFL), os.fstat(descriptor)
    return (
        flags & (os.O_APPEND | os.O_WRONLY) == os.O_APPEND | os.O_WRONLY
        or _socket_option(descriptor, socket.SO_TYPE) == socket.SOCK_DGRAM
        or any(
            path.exists() and os.path.samestat(status, path.stat())
            for path in map(Path, _HARMLESS_DEVICES)
        )
    )


def _shared_mappings() -> set[str]:
    maps = Path("/proc/self/maps")
    lines = maps.read_text(errors="replace").splitlines() if maps.exists() else []
    return {line for line in lines if line.split()[1] == "rw-s"}


def _survives_a_trial_fork() -> bool:
    """The trial also makes libraries that prepare for forks, like OpenBLAS, end their threads."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        pid = os.fork()
    if pid == 0:
        try:
            os._exit(libraries.cuda_is_poisoned())
        finally:
            os._exit(1)
    with suppress(ChildProcessError):  # The imports chose to ignore SIGCHLD.
        return os.waitpid(pid, 0)[1] == 0
    return True


def _has_compiled_threads() -> bool:
    if sys.platform != "linux":  # macOS keeps threads of its own in every process.
        return False
    deadline = time.monotonic() + _THREAD_EXIT_SECONDS
    while sum(name not in _HARMLESS_THREADS for name in footprint.thread_names()) > 1:
        if time.monotonic() > deadline:
            return True
        time.sleep(0.001)
    return False
