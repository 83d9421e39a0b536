"""Carries a worker's updates and the dispatcher's replies over RabbitMQ."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import amqp
import msgspec

from shunter.broker import topology
from shunter.broker.connection import connect
from shunter.broker.link import Receiver, Sender
from shunter.errors import Unavailable
from shunter.protocol.wire import (
    OUTDATED_DISPATCHER,
    OUTDATED_WORKER,
    PROTOCOL,
    Reply,
    Status,
    Update,
)
from shunter.worker.protocol import Events, ProtocolState

log = logging.getLogger(__name__)

SILENCE_SECONDS = 15
_REMINDER_SECONDS = 300
_REPLIES = msgspec.json.Decoder(Reply)


def check_login(url: str) -> None:
    """A broker that is down may come back, but one that says no has been given a wrong address."""
    connection = connect(url)
    try:
        connection.open()
    except (amqp.AccessRefused, amqp.NotAllowed) as error:
        raise Unavailable(
            f"RabbitMQ refuses this worker ({error.reply_text}). "
            "Check the user, password and virtual host in SHUNTER_BROKER_URL."
        ) from None
    except (OSError, amqp.AMQPError):
        connection.collect(socket_timeout=1)
    else:
        connection.release()


class Uplink:
    def __init__(self, url: str, protocol: ProtocolState) -> None:
        self._url = url
        self._protocol = protocol
        self._lock = threading.Lock()
        self._heard_at = time.monotonic()
        self._warned_at: float | None = None
        self._announced: tuple[int, int] | None = None  # the numbers of the worker's queues
        self._left = False
        self._their_protocol = PROTOCOL

    def start(
        self,
        status: Callable[[], Status | None],
        on_events: Callable[[ProtocolState, Events], None],
    ) -> None:
        """Both are called under the lock. `status` returns None until the worker is ready."""
        self._status = status
        self._on_events = on_events
        url, group = self._url, self._protocol.group
        may_declare = topology.may_declare_exchanges(url, group)
        self._sender = Sender(url, declare=[topology.UPDATES] if may_declare else [])
        replies = partial(topology.reply_queue, group, self._protocol.worker)
        self._receiver = Receiver(url, replies, self._on_reply)

    @contextmanager
    def talking(self) -> Iterator[ProtocolState]:
        """Holds the worker's one lock. All that is said meanwhile leaves in a single update."""
        with self._lock:
            yield self._protocol
            self.speak()

    @contextmanager
    def gathering(self) -> Iterator[ProtocolState]:
        """`talking`, but what is said waits for the next update."""
        with self._lock:
            yield self._protocol

    def flush(self) -> None:
        """Send an update if the status has changed."""
        with self._lock:
            self.speak()

    def speak(self) -> None:
        """Send what there is to say so far. Only while `talking`."""
        # Without a connection, repeats would only pile up in the sender.
        connected = self._sender.connected and self._receiver.connected
        if self._left or not connected or not (status := self._status()):
            return
        status.reply_queue = self._receiver.number
        if self._announced != (status.offer_queue, status.reply_queue):
            self._announced = (status.offer_queue, status.reply_queue)
            self._protocol.repeat()
        if update := self._protocol.next_update(time.monotonic(), status):
            self._send(update)

    def is_answered(self, now: float) -> bool:
        return self._protocol.known and now - self._heard_at <= SILENCE_SECONDS

    def warn_of_silence(self, now: float) -> None:
        reminded = self._warned_at is not None and now - self._warned_at < _REMINDER_SECONDS
        if now - self._heard_at > SILENCE_SECONDS and not reminded:
            self._warned_at = now
            log.warning(
                "No dispatcher has answered for %d seconds, so no job can start. %s",
                now - self._heard_at,
                "Check that `shunter dispatcher` runs, with the same SHUNTER_BROKER_URL."
                if self._receiver.connected
                else "RabbitMQ cannot be reached: check it, and SHUNTER_BROKER_URL.",
            )

    def leave(self) -> None:
        with self._lock:
            self._left = True
            if status := self._status():
                self._send(self._protocol.farewell(status))
        self._sender.close()
        self._receiver.close()

    def _send(self, update: Update) -> None:
        self._sender.send(msgspec.json.encode(update), exchange=topology.UPDATES.name)

    def _on_reply(self, body: bytes, user: str | None) -> None:
        reply = _REPLIES.decode(body)
        self._heard_at = time.monotonic()
        if self._warned_at is not None:
            self._warned_at = None
            log.info("A dispatcher answers again.")
        if reply.protocol not in (PROTOCOL, self._their_protocol):
            log.error(OUTDATED_DISPATCHER if reply.protocol < PROTOCOL else OUTDATED_WORKER)
        self._their_protocol = reply.protocol
        with self.talking() as protocol:
            self._on_events(protocol, protocol.receive(reply))
