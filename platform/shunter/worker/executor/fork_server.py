"""The process that imports the jobs' modules and forks job processes.

It has none of the worker's threads or connections, so a fork is safe and takes a millisecond. It
also outlives a killed worker for just long enough to end every job.
"""

import gc
import io
import os
import select
import signal
import socket
import sys
import traceback
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NoReturn

import msgspec

from shunter.errors import InvalidInput
from shunter.protocol.spec import TypeSpec
from shunter.sdk import scratch
from shunter.sdk.definition import JobType, load_modules
from shunter.worker.executor import trees
from shunter.worker.executor.job_process import Descriptors, JobLoop, flush_streams

# A service manager may send these to all of the worker's processes. The worker decides.
_OUTLASTED = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Loaded(msgspec.Struct):
    """The fork server's one message to the worker, as a line of JSON."""

    types: list[TypeSpec] = []
    error: str = ""


class ForkServer:
    def __init__(self, control: socket.socket, types: Mapping[str, JobType[..., Any]]) -> None:
        self._control = control
        self._types = types
        self._channels: dict[int, int] = {}  # by the pid of a job process
        self._started_by_imports = trees.children()
        self._woken, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        signal.set_wakeup_fd(self._waker.fileno(), warn_on_full_buffer=False)
        self._handlers = {
            number: signal.signal(number, lambda *_: None)
            for number in (signal.SIGCHLD, *_OUTLASTED)
        }
        trees.adopt_orphans()

    def serve(self) -> None:
        scratch.sweep()
        poller = select.poll()
        poller.register(self._control, select.POLLIN)
        poller.register(self._woken, select.POLLIN)
        try:
            while True:
                ready = dict(poller.poll())
                if self._woken.fileno() in ready:
                    self._woken.recv(4096)
                    self._reap()
                if self._control.fileno() in ready:
                    asked, descriptors, *_ = socket.recv_fds(
                        self._control, 1, len(Descriptors._fields)
                    )
                    if not asked:
                        return
                    self._fork(Descriptors(*descriptors))
        finally:
            for pid in self._channels:
                trees.kill_tree(pid)
            trees.end_strays()
            scratch.sweep()

    def _fork(self, descriptors: Descriptors) -> None:
        try:
            pid = os.fork()
        except OSError as error:
            print(f"Cannot start a job process: {error}", file=sys.stderr)
        else:
            if pid == 0:
                self._become_job_process(descriptors)
            self._channels[pid] = os.dup(descriptors.channel)
        for descriptor in descriptors:
            os.close(descriptor)

    def _become_job_process(self, descriptors: Descriptors) -> NoReturn:
        try:
            signal.set_wakeup_fd(-1)
            for number, handler in self._handlers.items():
                signal.signal(number, handler)
            for inherited in (self._control, self._woken, self._waker):
                inherited.close()
            for channel in self._channels.values():
                os.close(channel)
            JobLoop(self._types, descriptors).serve()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def _reap(self) -> None:
        """A slot learns of its process's death only when all that it started is dead too."""
        dead = []
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = ended
                if pid in self._channels:
                    trees.kill_group(pid)
                    dead.append((self._channels.pop(pid), os.waitstatus_to_exitcode(status)))
        if dead:
            trees.end_strays(spared=self._channels.keys() | self._started_by_imports)
        for channel, exit_code in dead:
            with suppress(OSError):
                os.write(channel, b"%d" % exit_code)
            os.close(channel)
        if dead:
            scratch.sweep()


class _Unseekable(io.FileIO):
    """Python remembers that a worker's log file can seek, but a job gets a pipe in its place."""

    def seekable(self) -> bool:
        return False


def _reopen(standard: Any) -> Any:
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
    return stream


def main(descriptor: str, *modules: str) -> None:
    control = socket.socket(fileno=int(descriptor))
    control.set_inheritable(False)
    for name in ("stdout", "stderr"):
        stream = _reopen(getattr(sys, name))
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)
    try:
        types = load_modules(modules)
    except InvalidInput as error:
        control.sendall(msgspec.json.encode(Loaded(error=str(error))) + b"\n")
        return
    # Unwritten output would be written again by every fork.
    flush_streams()
    trees.libc.fflush(None)
    # The collector would otherwise touch, and so copy, every shared page in every job process.
    gc.collect()
    gc.freeze()
    fork_server = ForkServer(control, types)
    specs = {job_type.spec.name: job_type.spec for job_type in types.values()}
    control.sendall(msgspec.json.encode(Loaded(list(specs.values()))) + b"\n")
    fork_server.serve()
    os._exit(0)  # without waiting for threads that the modules started


if __name__ == "__main__":
    main(*sys.argv[1:])
