"""The socket on which a job process calls the dispatcher, by way of its worker."""

import itertools
import os
import select
import socket
import threading
from concurrent.futures import Future
from contextlib import suppress

import msgspec

from shunter.protocol.saving import Request, Response
from shunter.protocol.wire import Answer, Call, Work
from shunter.worker.executor.shared_channel import Reader, frame

_ANSWERS = msgspec.json.Decoder(Answer)
_CALLS = msgspec.json.Decoder(Call)
_encode = msgspec.json.Encoder().encode
_decode_response = msgspec.json.Decoder(Response).decode


class ProcessEnd:
    """Any thread may call. The first call starts a thread that reads the answers."""

    def __init__(self, descriptor: int) -> None:
        self.sending = threading.RLock()  # A stop must not be raised in a thread that holds it.
        self._answers: Reader[Answer] = Reader(descriptor, _ANSWERS)
        self._numbers = itertools.count(1)
        self._pending: dict[int, Future[Response]] = {}

    def call(self, work: Work, request: Request) -> Future[Response]:
        future: Future[Response] = Future()
        future.set_running_or_notify_cancel()  # Once it is sent, it cannot be taken back.
        body = msgspec.Raw(_encode(request))
        with self.sending:
            if (number := next(self._numbers)) == 1:
                threading.Thread(target=self._listen, name="shunter-answers", daemon=True).start()
            self._pending[number] = future
            self._write(frame(Call(work.job, work.attempt, number, body)))
        return future

    def _write(self, data: bytes) -> None:
        unsent = memoryview(data)
        while unsent:
            try:
                unsent = unsent[os.write(self._answers.descriptor, unsent) :]
            except BlockingIOError:
                self._poller(select.POLLOUT).poll()

    def _listen(self) -> None:
        poller = self._poller(select.POLLIN)
        with suppress(OSError):  # The worker has gone, and this process is about to.
            while poller.poll() and not self._answers.at_end:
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
        self._calls: Reader[Call] = Reader(self.descriptor, _CALLS)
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
