"""Reads the messages of a connection that only consumes.

py-amqp makes nine reads for each message, and decodes every field of it. That is a tenth of the
dispatcher's time for a start in a large fleet. All other frames are still left to it.
"""

import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from amqp import RecoverableConnectionError, spec
from amqp.serialization import decode_properties_basic

from shunter.limits import KIB

_READ_BYTES = 64 * KIB
_METHOD, _HEADER, _BODY = 1, 2, 3
_FRAME = struct.Struct(">BHI")  # its kind, channel and size. A byte ends it, after the payload.
_CONTENT = struct.Struct(">4xQ")  # the size of a message's body. Its properties follow.
_DELIVER = struct.pack(">HH", *spec.Basic.Deliver)

Properties = dict[str, Any]


class Deliveries:
    def __init__(self, connection: Any) -> None:
        """`connection` is py-amqp's, with one consumer."""
        self._connection = connection
        self._unread = bytearray()
        self._properties: Properties = {}
        self._body = bytearray()
        self._size = 0

    def read(self) -> Iterator[tuple[bytes, Properties]]:
        """The messages that one read of the socket completes."""
        for kind, channel, payload in self._frames():
            if kind == _HEADER:
                [self._size] = _CONTENT.unpack_from(payload)
                self._properties, self._body = _decode(payload[_CONTENT.size :]), bytearray()
            elif kind == _BODY:
                self._body += payload
            else:
                if not (kind == _METHOD and payload.startswith(_DELIVER)):
                    self._connection.on_inbound_frame((kind, channel, payload))
                continue
            if len(self._body) == self._size:
                yield bytes(self._body), self._properties

    def _frames(self) -> Iterator[tuple[int, int, bytes]]:
        if not (data := self._connection.sock.recv(_READ_BYTES)):
            raise RecoverableConnectionError("RabbitMQ closed the connection")
        self._connection.bytes_recv += 1  # by which it knows that the broker is alive
        unread = self._unread
        unread += data
        while len(unread) >= _FRAME.size:
            kind, channel, size = _FRAME.unpack_from(unread)
            if len(unread) <= (end := _FRAME.size + size):
                return
            payload = bytes(unread[_FRAME.size : end])
            del unread[: end + 1]
            yield kind, channel, payload


@lru_cache(maxsize=16)
def _decode(properties: bytes) -> Properties:
    """A sender's are mostly the same."""
    decoded: Properties = decode_properties_basic(properties, 0)[0]
    return decoded
