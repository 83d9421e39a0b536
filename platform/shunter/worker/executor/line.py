"""The socket on which a job process calls the dispatcher, by way of its worker."""

import itertools
import os
import select
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

import msgspec

from shunter.limits import KIB
from shunter.protocol.saving import Request, Response
from shunter.protocol.wire import Answer, Call, Work
from shunter.worker.executor.shared_channel import Reader, frame

_READ_BYTES = 64 * KIB  # A larger buffer would be mapped anew for each small message.
_TURN_SECONDS = 0.01
_ANSWERS = msgspec.json.Decoder(Answer)
_CALLS = msgspec.json.Decoder(Call)
_encode = msgspec.json.Encoder().encode
_decode_response = msgspec.json.Decoder(Response).decode


class _Pending(Future[Response]):
    """Whoever blocks for it reads the answer. Whoever does not needs the line to listen."""

    def __init__(self, line: "ProcessEnd") -> None:
        super().__init__()
        self._line = line
        self.set_running_or_notify_cancel()  # Once it is sent, it cannot be taken back.

    def result(self, timeout: float | None = None) -> Response:
        self._line.read_until(self.done)
        return super().result(timeout)

    def add_done_callback(self, fn: Callable[[Future[Response]], object]) -> None:
        self._line.listen()
        super().add_done_callback(fn)


class ProcessEnd:
    """Any thread may call."""

    def __init__(self, descriptor: int) -> None:
        self.sending = threading.RLock()  # A stop must not be raised in a thread that holds it.
        self._answers: Reader[Answer] = Reader(descriptor, _ANSWERS, _READ_BYTES)
        self.shared = False  # A job's stop must then not cut short the reading of others' answers.
        self._listening = False
        self._reading = threading.Lock()
        self._readable = self._poller(select.POLLIN)
        self._numbers = itertools.count(1)
        self._pending: dict[int, Future[Response]] = {}

    def call(self, work: Work, request: Request) -> Future[Response]:
        future, body = _Pending(self), msgspec.Raw(_encode(request))
        if self.shared:
            self.listen()
        with self.sending:
            number = next(self._numbers)
            self._pending[number] = future
            self._write(frame(Call(work.job, work.attempt, number, body)))
        return future

    def listen(self) -> None:
        """From now on, a thread reads the answers."""
        with self.sending:
            if not self._listening:
                self._listening = True
                threading.Thread(target=self._listen, name="shunter-answers", daemon=True).start()

    def read_until(self, done: Callable[[], bool]) -> None:
        """Unless a thread listens."""
        while not (done() or self._listening or self._answers.at_end):
            if self._reading.acquire(timeout=_TURN_SECONDS):
                try:
                    if not done():
                        self._read()
                finally:
                    self._reading.release()

    def _write(self, data: bytes) -> None:
        unsent = memoryview(data)
        while unsent:
            try:
                unsent = unsent[os.write(self._answers.descriptor, unsent) :]
            except BlockingIOError:
                self._poller(select.POLLOUT).poll()

    def _listen(self) -> None:
        with self._reading, suppress(OSError):  # The worker has gone, and this process is about to.
            while not self._answers.at_end:
                self._read()

    def _read(self) -> None:
        self._readable.poll()
        for answer in self._answers.read():
            self._pending.pop(answer.number).set_result(_decode_response(answer.body))

    def _poller(self, events: int) -> "select.poll":
        poller = select.poll()
        poller.register(self._answers.descriptor, events)
        return poller


class WorkerEnd:
    """It never waits for the process."""

    def __init__(self, connection: socket.socket) -> None:
        self.descriptor = connection.fileno()
        self.unsent = bytearray()
        self._socket = connection
        self._calls: Reader[Call] = Reader(self.descriptor, _CALLS, _READ_BYTES)
        self._sending = threading.Lock()

    def read(self) -> list[Call] | None:
        """None once the process has closed its end, or has written something else to it."""
        with suppress(OSError, msgspec.DecodeError):
            calls = self._calls.read()
            if not self._calls.at_end:
                return calls
        return None

    def send(self, answers: list[Answer]) -> None:
        """From any thread. What the socket has no room for goes with a later call."""
        with self._sending:
            self.unsent += b"".join(map(frame, answers))
            try:
                del self.unsent[: self._socket.send(self.unsent, socket.MSG_DONTWAIT)]
            except BlockingIOError:
                pass
            except OSError:
                self.unsent.clear()

    def close(self) -> None:
        with self._sending:
            self._socket.close()
