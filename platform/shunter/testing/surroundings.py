"""What a worker's process gives a job, for one that runs in a test's."""

import asyncio
import io
import logging
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, TypeVar

T = TypeVar("T")

_thread = threading.local()


def without_a_loop(function: Callable[[], T]) -> T:
    """Jobs start loops of their own, so under a running one they need another thread.

    That loop stands still meanwhile. Otherwise what its tasks submit would count as the job's.
    """
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        if not hasattr(_thread, "helper"):
            _thread.helper = ThreadPoolExecutor(1, "shunter-sandbox")
        return _thread.helper.submit(function).result()  # type: ignore[no-any-return]
    return function()


@contextmanager
def copying_output() -> Iterator[io.StringIO]:
    """Collects what is printed and logged, which still goes where it would have."""
    copy, root = io.StringIO(), logging.getLogger()
    handler = logging.StreamHandler(copy)
    if root.handlers:  # Without any, logging writes to stderr.
        root.addHandler(handler)
    out: Any = _Tee(sys.stdout, copy)
    err: Any = _Tee(sys.stderr, copy)
    try:
        with redirect_stdout(out), redirect_stderr(err):
            yield copy
    finally:
        root.removeHandler(handler)


class _Tee:
    def __init__(self, stream: TextIO, copy: TextIO) -> None:
        self._stream = stream
        self._copy = copy

    def write(self, text: str) -> int:
        self._copy.write(text)
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
