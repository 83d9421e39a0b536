"""A sender and a receiver, each with its own thread and connection, that reconnect for ever.

They never block their caller and they may drop messages: the protocol repeats what matters.
"""

import logging
import math
import queue
import select
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from amqp import ChannelError, Message
from kombu import Exchange, Queue

from shunter import limits
from shunter.broker import topology
from shunter.broker.connection import Connection, connect
from shunter.broker.deliveries import Deliveries, Properties

log = logging.getLogger(__name__)

# Larger messages travel in parts, so that a broker's own size limit never matters.
PART_BYTES = 512 * limits.KIB
_SMALL_BYTES = 4 * limits.KIB  # A socket that polls as writable has room for more.
_TICK_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 2.0
_RECOVERED_SECONDS = 20  # without a failure, after which the next one begins a new outage
_BACKLOG_BYTES = 64 * limits.MIB


class Outage:
    """A run of failures to use RabbitMQ. It logs each cause once."""

    def __init__(self) -> None:
        self._causes: set[str] = set()
        self._failures = 0
        self._failed_at = -math.inf

    def record(self, error: Exception) -> float:
        """Returns how long to pause before the next try."""
        now = time.monotonic()
        if now - self._failed_at > _RECOVERED_SECONDS:
            self._causes, self._failures = set(), 0
        self._failed_at, self._failures = now, self._failures + 1
        if (cause := type(error).__name__) not in self._causes:
            self._causes.add(cause)
            if not isinstance(error, ChannelError):
                log.warning("No connection to RabbitMQ (%s). Trying until it is back.", error)
            elif "no exchange" in str(error):
                log.warning("Waiting for a dispatcher to set RabbitMQ up (%s).", error)
            else:
                log.warning("RabbitMQ refuses a request (%s). Trying until it agrees.", error)
        return min(0.1 * self._failures, _LONGEST_PAUSE_SECONDS)


class _Link:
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
        outage = Outage()
        while not self._closing.is_set():
            connection = None
            try:
                connection = connect(self._url)
                connection.open()
                self._serve(connection)
                connection.release()
            except Exception as error:  # py-amqp reports some lost connections as AttributeError
                self.connected = False
                if connection:
                    connection.collect(socket_timeout=1)
                self._closing.wait(outage.record(error))


class _Outgoing(NamedTuple):
    queued_at: float
    body: bytes
    exchange: str
    routing_key: str
    properties: dict[str, Any]


class Sender(_Link):
    """Its thread sends only what could block the caller, since waking it costs more than a send."""

    def __init__(self, url: str, declare: Iterable[Exchange] = ()) -> None:
        self._declare = list(declare)
        self._outbox: queue.SimpleQueue[_Outgoing] = queue.SimpleQueue()
        self._bytes_in = self._bytes_out = 0
        self._using = threading.Lock()
        self._publisher: _Publisher | None = None
        super().__init__(url, "sender")

    def send(
        self, body: bytes, exchange: str = "", routing_key: str = "", **properties: Any
    ) -> None:
        """`properties` are those of an AMQP message. Not for two threads at once."""
        message = _Outgoing(time.monotonic(), body, exchange, routing_key, properties)
        backlog = self._bytes_in - self._bytes_out
        if (backlog or not self._sent_at_once(message)) and backlog < _BACKLOG_BYTES:
            self._bytes_in += len(body)
            self._outbox.put(message)

    def _sent_at_once(self, message: _Outgoing) -> bool:
        if len(message.body) > _SMALL_BYTES or not self._using.acquire(blocking=False):
            return False
        try:
            if not (self._publisher and self._publisher.has_room()):
                return False
            self._publisher.publish(message)
        except Exception:  # The thread meets it too, and connects again.
            return False
        finally:
            self._using.release()
        return True

    def _serve(self, connection: Connection) -> None:
        self._publisher = publisher = _Publisher(connection, self._declare)
        self.connected = True
        try:
            while not (self._closing.is_set() and self._outbox.empty()):
                self._send_queued(publisher)
                with self._using:
                    with suppress(TimeoutError):
                        connection.drain_events(timeout=0)
                    connection.heartbeat_check()
        finally:
            with self._using:
                self._publisher = None

    def _send_queued(self, publisher: "_Publisher") -> None:
        try:
            message = self._outbox.get(timeout=_TICK_SECONDS)
        except queue.Empty:
            return
        with self._using:
            self._bytes_out += len(message.body)
            if time.monotonic() - message.queued_at < topology.MESSAGE_LIFE_SECONDS:
                publisher.publish(message)


class _Publisher:
    """Writes to an open connection, and never reads from it."""

    def __init__(self, connection: Connection, exchanges: list[Exchange]) -> None:
        line: Any = connection.connection
        self._channel = line.channel()
        for exchange in exchanges:
            exchange.bind(self._channel).declare()
        # Or py-amqp would read before each message, and wait there to reopen a closed channel.
        line.client_properties["capabilities"]["connection.blocked"] = False
        self._writable = select.poll()
        self._writable.register(line.sock, select.POLLOUT)
        self._defaults = {
            # RabbitMQ checks this against the login, which tells the receiver who sent a message.
            "user_id": connection.info()["userid"],
            "expiration": str(1000 * topology.MESSAGE_LIFE_SECONDS),
        }

    def has_room(self) -> bool:
        """For a small message."""
        return bool(self._writable.poll(0))

    def publish(self, message: _Outgoing) -> None:
        for part, position in _split(message.body):
            content = Message(part, **self._defaults | message.properties | position)
            self._channel.basic_publish(content, message.exchange, message.routing_key)


def _split(body: bytes) -> Iterator[tuple[bytes, dict[str, Any]]]:
    if len(body) <= PART_BYTES:
        yield body, {}
        return
    whole = uuid.uuid4().hex
    for start in range(0, len(body), PART_BYTES):
        headers = {"whole": whole, "start": start, "length": len(body)}
        yield body[start : start + PART_BYTES], {"application_headers": headers}


class Receiver(_Link):
    """Calls `on_message(body, broker user who sent it)` on its own thread.

    `source` gives the queue for each connection, by the number of connections before it.
    """

    def __init__(
        self,
        url: str,
        source: Callable[[int], Queue],
        on_message: Callable[[bytes, str | None], None],
    ) -> None:
        self.number = -1  # of the latest connection
        self._source = source
        self._on_message = on_message
        self._partial: dict[tuple[str | None, str], tuple[float, bytearray]] = {}
        super().__init__(url, "receiver")

    def _serve(self, connection: Connection) -> None:
        self.number += 1
        source: Any = self._source(self.number).bind(connection.channel())
        source.declare()
        source.consume(no_ack=True)
        line: Any = connection.connection
        line.sock.settimeout(_TICK_SECONDS)
        deliveries, check_at = Deliveries(line), 0.0
        self.connected = True
        while not self._closing.is_set():
            with suppress(TimeoutError):
                for body, properties in deliveries.read():
                    self._receive(body, properties)
            if (now := time.monotonic()) >= check_at:
                check_at = now + _TICK_SECONDS
                connection.heartbeat_check()

    def _receive(self, body: bytes, properties: Properties) -> None:
        user, headers = properties.get("user_id"), properties.get("application_headers", {})
        try:
            is_part = "whole" in headers  # a broker may add headers of its own
            whole = self._join(body, headers, user) if is_part else body
            if whole is not None:
                self._on_message(whole, user)
        except Exception:
            log.exception("Dropped a message from %r that could not be read.", user)

    def _join(self, part: bytes, headers: dict[str, Any], user: str | None) -> bytes | None:
        now = time.monotonic()
        self._partial = {
            key: entry
            for key, entry in self._partial.items()
            if now - entry[0] < topology.MESSAGE_LIFE_SECONDS
        }
        key = (user, headers["whole"])
        _, body = self._partial.pop(key, (now, bytearray()))
        if headers["start"] != len(body):
            return None  # an earlier part went missing
        body += part
        if len(body) == headers["length"]:
            return bytes(body)
        self._partial[key] = (now, body)
        return None
