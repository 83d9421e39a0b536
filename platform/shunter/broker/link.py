"""A sender and a receiver, each with its own thread and connection, that reconnect for ever.

They never block their caller and they may drop messages: the protocol repeats what matters.
"""

import logging
import math
import queue
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from amqp import ChannelError
from kombu import Exchange, Producer, Queue

from shunter import limits
from shunter.broker import topology
from shunter.broker.connection import Connection, connect

log = logging.getLogger(__name__)

# Larger messages travel in parts, so that a broker's own size limit never matters.
PART_BYTES = 512 * limits.KIB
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


class Sender(_Link):
    def __init__(self, url: str, declare: Iterable[Exchange] = ()) -> None:
        self._declare = list(declare)
        self._outbox: queue.SimpleQueue[tuple[float, bytes, dict[str, Any]]] = queue.SimpleQueue()
        self._bytes_in = self._bytes_out = 0
        super().__init__(url, "sender")

    def send(self, body: bytes, exchange: str = "", routing_key: str = "", **options: Any) -> None:
        """`options` are those of kombu's `publish`. Not for two threads at once."""
        if self._bytes_in - self._bytes_out < _BACKLOG_BYTES:
            self._bytes_in += len(body)
            options |= {"exchange": exchange, "routing_key": routing_key}
            self._outbox.put((time.monotonic(), body, options))

    def _serve(self, connection: Connection) -> None:
        producer = Producer(connection.channel())
        for exchange in self._declare:
            producer.maybe_declare(exchange)
        defaults = {
            # RabbitMQ checks this against the login, which tells the receiver who sent a message.
            "user_id": connection.info()["userid"],
            "expiration": topology.MESSAGE_LIFE_SECONDS,
            "delivery_mode": "transient",
            "content_type": "application/octet-stream",
        }
        self.connected = True
        while not (self._closing.is_set() and self._outbox.empty()):
            try:
                queued_at, body, options = self._outbox.get(timeout=_TICK_SECONDS)
            except queue.Empty:
                with suppress(TimeoutError):  # a publish reads what the broker has said, too
                    connection.drain_events(timeout=0)
            else:
                self._bytes_out += len(body)
                if time.monotonic() - queued_at < topology.MESSAGE_LIFE_SECONDS:
                    for part, position in _split(body):
                        producer.publish(part, **defaults | options | position)
            connection.heartbeat_check()


def _split(body: bytes) -> Iterator[tuple[bytes, dict[str, Any]]]:
    if len(body) <= PART_BYTES:
        yield body, {}
        return
    whole = uuid.uuid4().hex
    for start in range(0, len(body), PART_BYTES):
        headers = {"whole": whole, "start": start, "length": len(body)}
        yield body[start : start + PART_BYTES], {"headers": headers}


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
        # Not a kombu `Consumer`, which would decompress whatever a sender marks as compressed.
        source.consume(callback=self._receive, no_ack=True)
        self.connected = True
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
