"""The process that imports the jobs' modules and forks job processes.

It has none of the worker's threads or connections, so a fork takes a millisecond. If the imports
make forking unsafe, it says so and ends, and a second one starts that leaves them to each job
process. It outlives a killed worker for just long enough to end every job.
"""

import gc
import os
import select
import signal
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from shunter.errors import InvalidInput
from shunter.protocol.spec import TypeSpec
from shunter.sdk import scratch
from shunter.sdk.definition import JobType
from shunter.sdk.loading import load_modules
from shunter.worker.executor import (
    extensions,
    fork_safety,
    libraries,
    reaper,
    shutdown,
    streams,
    trees,
)
from shunter.worker.executor.job_process import Descriptors, JobLoop
from shunter.worker.executor.own_code import OwnCode

IMPORT_FIRST, IMPORT_IN_EACH = "import-first", "import-in-each"
# A service manager may send these to all of the worker's processes. The worker decides.
_OUTLASTED = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Loaded(msgspec.Struct):
    """The fork server's one message to the worker, as a line of JSON."""

    types: list[TypeSpec] = []
    error: str = ""
    hazard: str = ""  # what the imports left that makes forking unsafe
    listening: bool = False  # They took a port, so they cannot be made again.
    warnings: list[str] = []
    companions: list[str] = []

    @property
    def import_in_each(self) -> bool:
        return bool(self.hazard) and not self.listening


class ForkServer:
    def __init__(self, control: socket.socket) -> None:
        self._control = control
        self._reapers: set[int] = set()
        self._started_by_imports = trees.children()
        self._woken, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        signal.set_wakeup_fd(self._waker.fileno(), warn_on_full_buffer=False)
        self._handlers = {
            number: signal.signal(number, lambda *_: None)
            for number in (signal.SIGCHLD, *_OUTLASTED)
        }
        trees.adopt_orphans()

    def serve(self) -> Descriptors | None:
        """Returns in each job process, with its descriptors, and at last in the server itself."""
        scratch.sweep()
        poller = select.poll()
        poller.register(self._control, select.POLLIN)
        poller.register(self._woken, select.POLLIN)
        while True:
            ready = dict(poller.poll())
            if self._woken.fileno() in ready:
                self._woken.recv(4096)
                self._reap()
            if self._control.fileno() in ready:
                if not (descriptors := self._receive()):
                    break
                if self._fork(descriptors):
                    return descriptors
        for pid in self._reapers:
            trees.kill(pid)
        trees.end_strays(spared=self._started_by_imports)
        scratch.sweep()
        return None

    def _receive(self) -> Descriptors | None:
        with suppress(ConnectionError):
            asked, descriptors, *_ = socket.recv_fds(self._control, 1, len(Descriptors._fields))
            if asked:
                return Descriptors(*descriptors)
        return None

    def _fork(self, descriptors: Descriptors) -> bool:
        """True in the new job process."""
        try:
            pid = os.fork()
        except OSError as error:
            print(f"Cannot start a job process: {error}", file=sys.stderr)
        else:
            if pid == 0:
                signal.set_wakeup_fd(-1)
                for inherited in (self._control, self._woken, self._waker):
                    inherited.close()
                reaper.fork_job_process(descriptors)
                for number, handler in self._handlers.items():
                    signal.signal(number, handler)
                return True
            self._reapers.add(pid)
        for descriptor in descriptors:
            os.close(descriptor)
        return False

    def _reap(self) -> None:
        """A reaper that was killed has left its tree to this process."""
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = ended
                if pid in self._reapers:
                    self._reapers.remove(pid)
                    if status:
                        trees.end_strays(spared=self._reapers | self._started_by_imports)


def _import(modules: Sequence[str]) -> tuple[dict[str, JobType[..., Any]], Loaded]:
    imports = fork_safety.Imports()
    try:
        with imports.watched():
            types = load_modules(modules)
    except InvalidInput as error:
        return {}, Loaded(error=str(error))
    streams.flush_files()  # Unwritten output would be written again by every fork.
    specs = {job_type.spec.name: job_type.spec for job_type in types.values()}
    hazard = imports.hazard(OwnCode(types))
    return types, Loaded(
        types=list(specs.values()),
        hazard=hazard,
        listening=imports.listen_on_a_port(),
        warnings=extensions.warnings,
        companions=extensions.companions,
    )


def main(descriptor: str, mode: str, *modules: str) -> None:
    control = socket.socket(fileno=int(descriptor))
    control.set_inheritable(False)
    sys.argv[:] = ["shunter"]  # Jobs see those of a script that was given no arguments.
    streams.reopen()
    shutdown.install()
    seeds = libraries.Seeds()
    types, loaded = _import(modules) if mode == IMPORT_FIRST else (None, Loaded())
    seeds.note_imports()
    control.sendall(msgspec.json.encode(loaded) + b"\n")
    if not (loaded.error or loaded.import_in_each):
        # The collector would otherwise touch, and so copy, every shared page in every job process.
        gc.freeze()
        if descriptors := ForkServer(control).serve():
            seeds.apply()
            if not JobLoop(descriptors, modules, types).serve():
                os._exit(0)  # It ran nothing, so it has nothing to clean up.
    shutdown.begin()


if __name__ == "__main__":
    main(*sys.argv[1:])
