"""Hanging up on clients that stall. Granian does so only while it reads a request's headers."""

import io
import queue
import socket
from contextlib import suppress
from functools import cache
from typing import Any

import psutil

from shunter import limits
from shunter_jobs.web.long_requests import free_connection

SECONDS = 60
_PIECE = 64 * limits.KIB  # the least that must arrive in that time, so that a trickle ends too


class Body(io.RawIOBase):
    """A request's body. Reading fails if it stalls or is cut short, so no view acts on a part."""

    def __init__(self, source: Any, length: int) -> None:
        self._source = source
        self._left = length
        self._is_broken = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not (size := min(len(buffer), self._left, _PIECE)):
            return 0
        if self._is_broken or not (piece := self._receive(size)):
            self._is_broken = True
            raise ConnectionAbortedError("The request's body stalled or was cut short.")
        buffer[: len(piece)] = piece
        self._left -= len(piece)
        return len(piece)

    def _receive(self, size: int) -> bytes:
        free_connection()
        if not hasattr(self._source, "_read_cb"):  # Another server has timeouts of its own.
            return bytes(self._source.read(size))
        arrived: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        cancel = self._source._read_cb(size, arrived.put)
        try:
            return arrived.get(timeout=SECONDS)
        except queue.Empty:
            cancel()  # Granian then closes the connection after the answer.
            return b""


@cache
def limit_unread_answers(port: str) -> None:
    """Have Linux drop a client that stops reading. Connections inherit it from their listener."""
    if not hasattr(socket, "TCP_USER_TIMEOUT"):
        return
    for each in psutil.Process().net_connections("tcp"):
        if each.laddr and str(each.laddr.port) == port:
            with suppress(OSError), socket.fromfd(each.fd, each.family, each.type) as line:
                line.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000 * SECONDS)
