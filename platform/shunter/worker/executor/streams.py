"""Standard output and error, which go to a pipe in a job process."""

import faulthandler
import gc
import io
import logging
import logging.handlers
import os
import sys
from contextlib import suppress
from typing import Any

from shunter.worker.executor.trees import libc

_BUFFERED = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)


class _Unseekable(io.FileIO):
    """Python remembers that a worker's log file can seek, but a job gets a pipe in its place."""

    def seekable(self) -> bool:
        return False


def reopen() -> None:
    """Call it before the imports, which may keep references to the streams."""
    for name in ("stdout", "stderr"):
        standard = getattr(sys, name)
        raw = _Unseekable(standard.fileno(), "w", closefd=False)
        raw.name = standard.name
        stream: Any = io.TextIOWrapper(
            raw if standard.write_through else io.BufferedWriter(raw),
            encoding="utf-8",
            errors="backslashreplace",
            line_buffering=True,
            write_through=standard.write_through,
        )
        stream.mode = standard.mode
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)


def redirect(pipe: int) -> None:
    os.dup2(pipe, 1)
    os.dup2(pipe, 2)
    os.close(pipe)
    faulthandler.enable(2)


def flush_files() -> None:
    """Flush every open file in the process, whoever holds it."""
    for each in gc.get_objects():
        if issubclass(type(each), _BUFFERED):  # isinstance would wake lazy objects.
            with suppress(Exception):
                each.flush()
    libc.fflush(None)


class JobOutput:
    """The streams and logging as the imports left them, which every job starts with."""

    def __init__(self) -> None:
        logging.basicConfig(level=logging.INFO, format="%(levelname)s %(name)s: %(message)s")
        self._stdout, self._stderr = sys.stdout, sys.stderr
        buffering = logging.handlers.BufferingHandler
        self._buffers = [each for each in logging.root.handlers if isinstance(each, buffering)]
        self._buffers += _flush_standard()

    def finish(self) -> None:
        """Send on all that a job wrote. Raises if the job closed a stream."""
        if sys.stdout is not self._stdout or sys.stderr is not self._stderr:
            _flush_standard()
            sys.stdout, sys.stderr = self._stdout, self._stderr
        libc.fflush(None)
        for buffer in self._buffers:
            buffer.flush()


def _flush_standard() -> list[Any]:
    """Returns those that can be flushed. A job or a module may have put anything in their place."""
    flushed: list[Any] = []
    streams: tuple[Any, ...] = (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)
    for stream in streams:
        if stream not in flushed:
            with suppress(Exception):
                stream.flush()
                flushed.append(stream)
    return flushed
