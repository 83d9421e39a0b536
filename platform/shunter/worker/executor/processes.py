"""The worker's handles on its fork server and on each job process."""

import fcntl
import logging
import math
import os
import resource
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import msgspec

from shunter.errors import InvalidInput
from shunter.limits import KIB
from shunter.protocol.wire import Answer, Call
from shunter.sdk.context import Gpu
from shunter.worker.companion import Companion
from shunter.worker.executor import footprint, fork_server, trees
from shunter.worker.executor.job_process import DONE, GO, STOP_SIGNAL, Descriptors
from shunter.worker.executor.line import WorkerEnd
from shunter.worker.executor.result_buffer import Order, ResultBuffer
from shunter.worker.executor.shutdown import EXIT_SECONDS

log = logging.getLogger(__name__)

PIPE_BYTES = 64 * KIB
_DEATH_SECONDS = 5.0
_LAST_WORDS_BYTES = 4 * KIB
_DESCRIPTORS = 10_240


class ForkServerHandle:
    """Starts the fork server, and again if it dies."""

    def __init__(self, modules: Sequence[str]) -> None:
        self._modules = modules
        self._lock = threading.Lock()
        self._closed = False
        self._not_ours = trees.children()  # as of a script that ended in `exec shunter worker`
        trees.adopt_orphans()
        loaded = self._start()
        self.types = loaded.types
        for warning in loaded.warnings:
            log.warning("%s", warning)
        self._companions = loaded.companions

    def start_companions(self) -> list[Companion]:
        started = [Companion(each, self._modules, _environment()) for each in self._companions]
        self._not_ours |= {companion.process.pid for companion in started}
        return started

    @property
    def pid(self) -> int:
        return self._process.pid

    def spawn(self, descriptors: Descriptors) -> None:
        """It does not wait for the process. If none comes, the channel just closes."""
        with self._lock, suppress(OSError):
            socket.send_fds(self._control, [GO], descriptors)

    def keep_alive(self) -> None:
        """Blocks. Raises `InvalidInput` if the modules no longer load, or define other jobs."""
        while True:
            self._process.wait()
            with self._lock:
                if self._closed:
                    return
                log.warning("The parent of the job processes died. Starting another.")
                self._control.close()
                trees.end_strays(self._not_ours)
                if self._start().types != self.types:
                    self.close()
                    raise InvalidInput("The jobs' code has changed. Start the worker again.")

    def close(self) -> None:
        """Ends every job process, and all that they started."""
        self._closed = True
        self._stop()

    def _stop(self) -> None:
        self._control.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(EXIT_SECONDS)
        trees.end_strays(self._not_ours)

    def _start(self) -> fork_server.Loaded:
        loaded = self._launch(fork_server.IMPORT_FIRST)
        if loaded.import_in_each:
            log.info("The imports leave %s, so each job process makes them itself.", loaded.hazard)
            self._stop()
            self._launch(fork_server.IMPORT_IN_EACH)
        elif loaded.hazard:
            log.warning(
                "The imports listen on a port, so they run only once, and job processes are forks "
                "that lack their threads and share their connections. Open the port elsewhere."
            )
        return loaded

    def _launch(self, mode: str) -> fork_server.Loaded:
        self._control, theirs = socket.socketpair()
        with theirs:
            arguments = [str(theirs.fileno()), mode, *self._modules]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", fork_server.__name__, *arguments],
                stdin=subprocess.DEVNULL,
                env=_environment(),
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # so that Ctrl-C reaches the worker alone
            )
        try:
            with self._control.makefile("rb") as lines:
                line = lines.readline()
            if not line:
                raise InvalidInput(
                    f"Importing {', '.join(self._modules)} ended the process: "
                    f"it {describe_exit(self._process.wait())}."
                )
            loaded = msgspec.json.decode(line, type=fork_server.Loaded)
            if loaded.error:
                raise InvalidInput(loaded.error)
        except BaseException:
            self._process.kill()
            self.close()
            raise
        return loaded


def _environment() -> dict[str, str]:
    """For a process that imports the jobs' modules."""
    environment = {name: v for name, v in os.environ.items() if name != "SHUNTER_BROKER_URL"}
    if sys.platform == "darwin":
        environment.setdefault("OBJC_DISABLE_INITIALIZE_FORK_SAFETY", "YES")
    return environment


def allow_many_descriptors() -> None:
    """Each job process takes seven of the worker's, which on a large machine passes 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        wanted = _DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _DESCRIPTORS)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def describe_exit(code: int | None) -> str:
    if code is None:
        return "was lost with its parent"
    if code >= 0:
        return f"exited with status {code}"
    name = next((each.name for each in signal.Signals if each == -code), f"signal {-code}")
    hint = ", perhaps by the system for want of memory" if -code == signal.SIGKILL else ""
    return f"was killed by {name}{hint}"


class JobProcess:
    def __init__(self, fork_server: ForkServerHandle) -> None:
        self.buffer = ResultBuffer.create()
        self.header = self.buffer.header
        self.owner: str | int | None = None  # of the jobs that it ran last
        self.gpus: list[Gpu] = []
        self.threads: int | None = None
        self.busy = self.dead = False
        self.exit_code: int | None = None
        self._channel, theirs = socket.socketpair()
        self._output, output_in = os.pipe()
        if sys.platform == "linux":  # where pages are larger, one read would not empty it
            fcntl.fcntl(output_in, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        line, their_line = socket.socketpair()
        ends = theirs.fileno(), their_line.fileno()
        fork_server.spawn(Descriptors(*ends, self.buffer.descriptor, output_in, self._output))
        their_line.close()
        self.calls: list[Call] = []  # that it has made, for its slot to pass on
        self._line = WorkerEnd(line)
        theirs.close()
        os.close(output_in)
        self._woken, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        os.set_blocking(self._output, False)
        self._poller = select.poll()
        self._poller.register(self._channel, select.POLLIN)
        self._poller.register(self._woken, select.POLLIN)
        self._poller.register(self._line.descriptor, select.POLLIN)

    @property
    def idle_memory(self) -> int:
        return footprint.PROCESS_BYTES + int(self.header.retained)

    def is_alive(self) -> bool:
        self.wait(0)
        return not self.dead

    def give(self, order: Order) -> None:
        self.read_output()  # of threads that earlier jobs left, so it belongs to no attempt
        self.buffer.place(order)
        self.busy = True
        with suppress(OSError):
            self._channel.sendall(GO)

    def connect(self, commands: int, events: int) -> None:
        """Follow a shared order with the process's ends of its pipes."""
        with suppress(OSError):
            socket.send_fds(self._channel, [GO], [commands, events])

    def watch(self, descriptor: int, events: int) -> None:
        """Have `wait` return for these events too, or with none, no longer."""
        self._poller.register(descriptor, events)
        if not events:
            self._poller.unregister(descriptor)

    def wait(self, seconds: float, *, for_output: bool = False) -> bool:
        """Wait for its next word or for `wake`. True if there is output to read."""
        if for_output:
            self._poller.register(self._output, select.POLLIN)
        ready = dict(self._poller.poll(1000 * max(0.0, seconds)))
        if for_output:
            self._poller.unregister(self._output)
        if self._woken.fileno() in ready:
            self._woken.recv(4096)
        if self._line.descriptor in ready or self._line.unsent:
            self._tend_line()
        if self._channel.fileno() in ready:
            self._listen()
        return self._output in ready

    def answer(self, answers: list[Answer]) -> None:
        """Any thread may call it."""
        self._line.send(answers)
        if self._line.unsent:
            self.wake()

    def wake(self) -> None:
        with suppress(OSError):
            self._waker.send(GO)

    def read_output(self) -> bytes:
        try:
            return os.read(self._output, PIPE_BYTES)
        except BlockingIOError:
            return b""

    def ask_to_stop(self, index: int) -> None:
        self.header.stop, pid = index, self.header.pid
        started = [each for each in trees.descendants(self.header.reaper) if each.pid != pid]
        with suppress(ProcessLookupError):
            os.kill(pid, STOP_SIGNAL)
        trees.signal_all(started, signal.SIGTERM)

    def end(self, by: float = math.inf, read: Callable[[], object] | None = None) -> bytes:
        """Let it exit as a script does, or else kill it. Returns output not taken by `read`."""
        self._hang_up()
        said, deadline = b"", min(by, time.monotonic() + EXIT_SECONDS)
        while not self.dead and time.monotonic() < deadline:
            if self.wait(deadline - time.monotonic(), for_output=True):
                if read:
                    read()
                else:
                    said = (said + self.read_output())[:_LAST_WORDS_BYTES]
        self.kill()
        return said

    def signal_kill(self) -> None:
        """Any thread may call it."""
        if self.header.pid and not self.dead:
            trees.kill(self.header.pid)

    def kill(self) -> None:
        """Returns when the process and all that it started are gone."""
        self._hang_up()
        self.signal_kill()
        deadline = time.monotonic() + _DEATH_SECONDS
        while not self.dead and time.monotonic() < deadline:
            self.wait(deadline - time.monotonic())
        self.busy, self.dead = False, True

    def close(self) -> None:
        self.kill()
        for end in (self._channel, self._woken, self._waker, self._line, self.buffer):
            end.close()
        os.close(self._output)

    def _hang_up(self) -> None:
        """A process that waits for an order ends on this, also one that has no pid yet."""
        self.header.cut = True
        with suppress(OSError):
            self._channel.shutdown(socket.SHUT_WR)

    def _tend_line(self) -> None:
        if self._line.unsent:
            self._line.send([])
        if (calls := self._line.read()) is None:
            self.watch(self._line.descriptor, 0)
        else:
            self.calls += calls
            self.watch(
                self._line.descriptor, select.POLLIN | select.POLLOUT * bool(self._line.unsent)
            )

    def _listen(self) -> None:
        try:
            said = self._channel.recv(64)
        except ConnectionError:
            said = b""
        self.busy = False
        if said != DONE:
            exit_code = said.removeprefix(DONE)  # from the reaper
            self.dead, self.exit_code = True, int(exit_code) if exit_code else None
