"""One-way lines to RabbitMQ, each on its own thread and connection, that reconnect for ever.

They never block their caller and they may drop messages: the protocol repeats what matters.
"""

import logging
import queue
import select
import threading
import time
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, cast

import amqp
from kombu import Connection, Exchange, Queue

from shunter import limits
from shunter.broker import topology

log = logging.getLogger(__name__)

# Larger messages travel in parts, so that a broker's own size limit never matters.
PART_BYTES = 512 * limits.KIB
_TICK_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 2.0
_BACKLOG_BYTES = 64 * limits.MIB
_AT_ONCE_BYTES = 1536  # a socket that calls itself writable takes this much without blocking

_Outgoing = tuple[float, bytes, str, str, dict[str, Any]]


class _Line:
    def __init__(self, url: str, name: str) -> None:
        self.connected = False
        self._url = url
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_connected, name=name, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join(timeout=2)

    def _serve(self, connection: Connection) -> None:
        raise NotImplementedError

    def _keep_connected(self) -> None:
        failures = 0
        while not self._closing.is_set():
            connection = None
            try:
                connection = topology.connect(self._url)
                connection.ensure_connection(max_retries=0)
                self._serve(connection)
                connection.release()
            except Exception as error:  # py-amqp reports some lost connections as AttributeError
                failures = 1 if self.connected else failures + 1
                if failures == 1:
                    log.warning("No connection to RabbitMQ (%s). Trying until it is back.", error)
                self.connected = False
                if connection:
                    connection.collect(socket_timeout=1)
                self._closing.wait(min(0.1 * failures, _LONGEST_PAUSE_SECONDS))


class Sender(_Line):
    """A small message leaves on its caller's thread, unless it would have to wait."""

    def __init__(self, url: str, declare: Iterable[Exchange | Queue] = ()) -> None:
        self._declare = list(declare)
        self._outbox: queue.SimpleQueue[_Outgoing] = queue.SimpleQueue()
        self._bytes_in = self._bytes_out = 0
        self._outlet: _Outlet | None = None
        self._turn = threading.Lock()  # to use the outlet
        super().__init__(url, "sender")

    def send(
        self, body: bytes, exchange: str = "", routing_key: str = "", **properties: Any
    ) -> None:
        """Not for two threads at once."""
        if len(body) <= _AT_ONCE_BYTES and self._turn.acquire(blocking=False):
            try:
                if self._bytes_in == self._bytes_out and self._outlet and self._outlet.has_room():
                    self._outlet.publish(body, exchange, routing_key, properties)
                    return
            except (OSError, amqp.AMQPError):
                pass  # the thread meets the same error, and reconnects
            finally:
                self._turn.release()
        if self._bytes_in - self._bytes_out < _BACKLOG_BYTES:
            self._bytes_in += len(body)
            self._outbox.put((time.monotonic(), body, exchange, routing_key, properties))

    def _serve(self, connection: Connection) -> None:
        self._outlet = outlet = _Outlet(connection, self._declare)
        self.connected = True
        try:
            while not (self._closing.is_set() and self._outbox.empty()):
                with suppress(queue.Empty):
                    queued_at, body, exchange, key, more = self._outbox.get(timeout=_TICK_SECONDS)
                    with self._turn:
                        self._bytes_out += len(body)
                        if time.monotonic() - queued_at < topology.MESSAGE_LIFE_SECONDS:
                            outlet.publish(body, exchange, key, more)
                with self._turn:
                    outlet.keep_alive()
        finally:
            with self._turn:
                self._outlet = None


class _Outlet:
    def __init__(self, connection: Connection, declare: list[Exchange | Queue]) -> None:
        self._connection = connection
        self._channel = channel = cast(Any, connection.channel())
        for entity in declare:
            entity(channel).declare()
        # RabbitMQ checks this against the login, which tells the receiver who sent a message.
        self._stamp = {
            "user_id": connection.info()["userid"],
            "expiration": str(1000 * topology.MESSAGE_LIFE_SECONDS),
        }
        line = channel.connection
        # With this set, py-amqp reads from the socket before each message that it writes.
        line.client_properties["capabilities"]["connection.blocked"] = False
        self._writable = select.poll()
        self._writable.register(line.sock, select.POLLOUT)

    def has_room(self) -> bool:
        return any(events == select.POLLOUT for _, events in self._writable.poll(0))

    def publish(self, body: bytes, exchange: str, key: str, properties: dict[str, Any]) -> None:
        for message in _split(body, self._stamp | properties):
            self._channel.basic_publish(message, exchange, key)

    def keep_alive(self) -> None:
        """Raises whatever the broker has complained of."""
        with suppress(TimeoutError):
            self._connection.drain_events(timeout=0)
        self._connection.heartbeat_check()


def _split(body: bytes, properties: dict[str, Any]) -> Iterable[amqp.Message]:
    if len(body) <= PART_BYTES:
        yield amqp.Message(body, **properties)
        return
    whole = uuid.uuid4().hex
    for start in range(0, len(body), PART_BYTES):
        headers = {"whole": whole, "start": start, "length": len(body)}
        yield amqp.Message(
            body[start : start + PART_BYTES], application_headers=headers, **properties
        )


class Receiver(_Line):
    """Calls `on_message(body, broker user who sent it)` on its own thread."""

    def __init__(
        self,
        url: str,
        source: Queue,
        on_message: Callable[[bytes, str | None], None],
        on_connect: Callable[[], None] = lambda: None,
    ) -> None:
        self._source = source
        self._on_message = on_message
        self._on_connect = on_connect
        self._partial: dict[tuple[str | None, str], tuple[float, bytearray]] = {}
        super().__init__(url, "receiver")

    def _serve(self, connection: Connection) -> None:
        channel: Any = connection.channel()
        source = self._source(channel)
        source.declare()
        channel.basic_consume(source.name, callback=self._receive, no_ack=True)
        channel.connection.read_ahead()
        self.connected = True
        self._on_connect()
        while not self._closing.is_set():
            with suppress(TimeoutError):
                connection.drain_events(timeout=_TICK_SECONDS)
            connection.heartbeat_check()

    def _receive(self, message: Any) -> None:
        user = message.properties.get("user_id")
        try:
            is_part = "whole" in (message.headers or ())  # a broker may add headers of its own
            body = self._join(message, user) if is_part else message.body
            if body is not None:
                self._on_message(body, user)
        except Exception:
            log.exception("Dropped a message from %r that could not be read.", user)

    def _join(self, part: Any, user: str | None) -> bytes | None:
        now = time.monotonic()
        self._partial = {
            key: entry
            for key, entry in self._partial.items()
            if now - entry[0] < topology.MESSAGE_LIFE_SECONDS
        }
        key = (user, part.headers["whole"])
        _, body = self._partial.pop(key, (now, bytearray()))
        if part.headers["start"] != len(body):
            return None  # an earlier part went missing
        body += part.body
        if len(body) == part.headers["length"]:
            return bytes(body)
        self._partial[key] = (now, body)
        return None
