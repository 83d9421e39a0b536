"""The Celery worker: offers arrive as its tasks, and the gate stands between prefetch and pool.

Celery's loop stands still while it reconnects, so nothing that a running job needs happens on it.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Annotated, Any

import msgspec
from amqp import AMQPError, ChannelError, RecoverableConnectionError
from celery.app.trace import setup_worker_optimizations
from celery.events.event import event_exchange
from celery.worker import WorkController, state
from celery.worker.consumer import Consumer
from celery.worker.request import Request
from kombu import Queue

from shunter.broker import topology
from shunter.broker.connection import HEARTBEAT_SECONDS
from shunter.broker.link import Outage
from shunter.protocol.wire import Hello, Offer
from shunter.worker.celery.gate import Ticket
from shunter.worker.celery.group_queue import GroupQueueCheck
from shunter.worker.celery.remote import Control

log = logging.getLogger(__name__)

_EVENTS_SECONDS = 0.5
_EXIT_SECONDS = 2.0

_Offers = Annotated[list[Offer], msgspec.Meta(min_length=1)]


class JobsFailed(Exception):
    """Makes a task show as failed in Flower. The error itself may quote arguments."""


class OfferRequest(Request):
    """Pool threads leave their events for Celery's loop, so a bad connection holds up no job."""

    events: deque[tuple[str, dict[str, Any]]] = deque(maxlen=10_000)

    def send_event(self, type: str, **fields: Any) -> None:
        self.events.append((type, {"uuid": self.id, "timestamp": time.time(), **fields}))

    def revoked(self) -> bool:
        return False  # only the dispatcher withdraws an offer, by refusing the claim


class _Task:
    """A task's offers, which pass the gate one by one. The first to pass runs as the task."""

    def __init__(
        self, owner: "OfferConsumer", request: Any, to_pool: Callable[[Request], None], offers: int
    ) -> None:
        self._owner = owner
        self._request = request
        self._to_pool = to_pool
        self._started = False
        self._undiscarded = offers

    def start(self, offer: Offer) -> None:
        if not self._started:
            self._started = True
            self._owner.run_as_task.add(offer.id)
            self._to_pool(self._request)
        elif not offer.process:  # A shared process has a thread of its own.
            self._owner.run_beside(offer.id)

    def discard(self) -> None:
        self._undiscarded -= 1
        if not self._undiscarded:
            _discard(self._request)


class _CancellableQueue(Queue):
    """py-amqp ends the whole connection when RabbitMQ cancels a consumer that has no callback."""

    on_cancel: Callable[[str], None]

    def consume(self, *arguments: Any, **options: Any) -> Any:
        options["on_cancel"] = self.on_cancel
        return super().consume(*arguments, **options)


class GatedConsumer(Consumer):
    """Its methods run on Celery's event loop, except `follow_soon`."""

    app: Any
    event_dispatcher: Any
    hub: Any
    task_consumer: Any

    def __init__(self, on_task_request: Callable[[Request], None], **options: Any) -> None:
        self._owner: OfferConsumer = options["worker_options"]["owner"]
        self._to_pool = on_task_request
        self._group_queue = GroupQueueCheck(self._owner.url, self._owner.group, self.follow_soon)
        self._outage = Outage()
        self._pause = 0.0
        self._queue_number = -1
        self._connections: list[Any] = []  # py-amqp's own: one for tasks, and one for events
        super().__init__(self._to_gate, **options)

    def _to_gate(self, request: Any) -> None:
        try:
            offers = msgspec.convert(request.args, _Offers)
        except msgspec.ValidationError as error:
            log.warning("Dropped a task that is not an offer: %s", error)
            _discard(request)
            return
        task, now = _Task(self._owner, request, self._to_pool, len(offers)), time.monotonic()
        self._owner.on_tickets(
            [Ticket(offer, now, partial(task.start, offer), task.discard) for offer in offers]
        )

    def connect(self) -> Any:
        owner = self._owner
        connection = super().connect()
        self._queue_number += 1
        own_queue = topology.worker_queue(owner.group, owner.identity, self._queue_number)
        self.app.amqp.queues = [own_queue]
        return connection

    def ensure_connected(self, conn: Any) -> Any:
        # Celery's own pauses grow to half a minute, and it logs every try as an error.
        while True:
            time.sleep(self._pause)
            state.maybe_shutdown()
            try:
                conn.open()
            except (AMQPError, OSError) as error:
                self._pause = self._outage.record(error)
                conn.maybe_switch_next()
            else:
                self._pause = 0.0
                self._connections.append(conn.connection)
                return conn

    def on_connection_error_after_connected(self, exc: Exception) -> None:
        self._owner.set_connected(False)
        self._pause = self._outage.record(exc)
        super().on_connection_error_after_connected(exc)

    def register_with_event_loop(self, hub: Any) -> None:
        super().register_with_event_loop(hub)
        hub.call_repeatedly(_EVENTS_SECONDS, self.send_events)
        hub.call_repeatedly(_EVENTS_SECONDS, self._require_connections)

    def _require_connections(self) -> None:
        """Celery passes over some errors: those of its loop's first read, and of sending events.

        If one closed a connection, kombu opens another unasked, but without its channels.
        """
        if not all(connection.connected for connection in self._connections):
            raise RecoverableConnectionError("RabbitMQ closed the connection")

    def on_ready(self) -> None:
        super().on_ready()
        self._owner.queue_number = self._queue_number
        self._owner.set_connected(True)
        self._group_queue.again()

    def on_close(self) -> None:
        self._owner.set_connected(False)
        self._connections.clear()
        super().on_close()

    def on_send_event_buffered(self) -> Any:
        """Events wait for `send_events`: one message for many costs the broker far less."""

    def send_events(self) -> None:
        if dispatcher := self.event_dispatcher:
            while OfferRequest.events:
                kind, fields = OfferRequest.events.popleft()
                dispatcher.send(kind, **fields)
            dispatcher.flush()

    def follow_soon(self) -> None:
        # By a timer, since Celery also runs pending calls as it clears up a dead connection.
        self.call_soon(self.hub.call_later, 0, self.follow)

    def follow(self) -> None:
        """Join or leave the group's queue, as the gate wishes."""
        owner, tasks = self._owner, self.task_consumer
        if not owner.connected:
            return
        self._require_connections()
        name = topology.group_queue(owner.group).name
        listening = owner.wanted and self._group_queue.usable
        try:
            if not listening:
                tasks.cancel_by_queue(name)
            elif not tasks.consuming_from(name):
                queue = tasks.add_queue(_CancellableQueue(name, no_declare=True))
                queue.on_cancel = self._on_cancel
                tasks.consume()
        except ChannelError as error:
            # Celery would pass over it, and py-amqp reopens the channel with no consumers.
            raise RecoverableConnectionError(str(error)) from error
        owner.set_listening(listening)

    def _on_cancel(self, tag: str) -> None:
        """The group's queue was deleted, or its node went down."""
        self.task_consumer.cancel_by_queue(topology.group_queue(self._owner.group).name)
        self._owner.set_listening(False)
        self._group_queue.again()


def _log_fault(run: Future[str]) -> None:
    error = None if run.cancelled() else run.exception()
    if error and not isinstance(error, JobsFailed):
        log.error("A slot failed.", exc_info=error)


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """A lost ack only means that an offer expires, and `Outage` tells of a lost connection."""
    return not record.getMessage().startswith(
        ("Couldn't ack", "consumer: Connection to broker lost")
    )


def _discard(request: Any) -> None:
    request.acknowledge()
    request.send_event("task-revoked", terminated=False, signum=None, expired=False)
    state.task_ready(request)


class OfferConsumer:
    """Runs Celery on a thread of its own."""

    def __init__(self, url: str, group: str, identity: str, hello: Hello) -> None:
        self.url, self.group, self.identity = url, group, identity
        self.wanted = True  # whether the gate wants offers from the group's queue
        self.run_as_task: set[int] = set()  # offers whose tasks are on their way to the pool
        # Written only by Celery's event loop.
        self.connected = self.listening = False
        self.queue_number: int | None = None  # of the latest queue of its own that it consumed
        node = f"{hello.name[:40]}@{identity}"
        app: Any = topology.celery_app(url, control=Control)
        for exchange in (event_exchange, app.control.mailbox.exchange):
            exchange.no_declare = not topology.may_declare_exchanges(url, group)
        app.conf.update(
            broker_heartbeat=HEARTBEAT_SECONDS,
            broker_channel_error_retry=True,
            broker_connection_retry_on_startup=True,
            worker_enable_prefetch_count_reduction=False,
            worker_detect_quorum_queues=False,
            # Silences a warning at each reconnect. It only concerns tasks acknowledged late.
            worker_cancel_long_running_tasks_on_connection_loss=True,
        )
        app.amqp.default_exchange = None  # or Celery would declare one, and bind the queue to it

        def run(*offers: dict[str, Any], **_: Any) -> str:
            id = next(offer["id"] for offer in offers if offer["id"] in self.run_as_task)
            self.run_as_task.remove(id)
            return self._work(id)

        app.task(run, name=topology.RUN_TASK, Request=OfferRequest, throws=(JobsFailed,))
        app.finalize()
        for name in set(app.tasks) - {topology.RUN_TASK}:
            del app.tasks[name]  # Celery's built-in tasks would reach the gate too
        for source in (Consumer, Request):
            logging.getLogger(source.__module__).addFilter(_is_worth_logging)
        setup_worker_optimizations(app, node)
        self._controller: Any = WorkController(
            app=app,
            hostname=node,
            pool_cls="threads",
            concurrency=hello.slots,
            prefetch_multiplier=2,
            consumer_cls=GatedConsumer,
            task_events=True,
            disable_rate_limits=True,
            without_mingle=True,
            without_gossip=True,
            owner=self,
        )
        self.thread = threading.Thread(target=self._controller.start, name="celery", daemon=True)

    def start(
        self,
        on_tickets: Callable[[list[Ticket]], None],
        on_change: Callable[[], None],
        work: Callable[[int], str],
    ) -> threading.Thread:
        """`work` is called on a pool thread with each started offer's id."""
        self.on_tickets, self._on_change, self._work = on_tickets, on_change, work
        self.thread.start()
        return self.thread

    def run_beside(self, offer_id: int) -> None:
        """Run an offer in the pool, whose task already runs another."""
        self._controller.pool.executor.submit(self._work, offer_id).add_done_callback(_log_fault)

    def listen(self, wanted: bool) -> None:
        if wanted != self.wanted:
            self.wanted = wanted
            self._controller.consumer.follow_soon()

    def set_connected(self, connected: bool) -> None:
        self.connected = connected
        self.set_listening(False)

    def set_listening(self, listening: bool) -> None:
        self.listening = listening
        self._on_change()

    def close(self) -> None:
        """It waits only briefly: a broker that hangs must not keep the worker from exiting."""

        def stop() -> None:
            state.should_stop = 0  # type: ignore[assignment]

        def finish() -> None:
            consumer.send_events()
            stop()

        consumer = self._controller.consumer
        if self.connected:
            consumer.call_soon(finish)
        else:
            stop()
        self.thread.join(_EXIT_SECONDS)
