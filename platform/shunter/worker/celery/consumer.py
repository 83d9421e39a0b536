"""The Celery worker: offers arrive as its tasks, and the gate stands between prefetch and pool.

Celery's loop stands still while it reconnects, so nothing that a running job needs happens on it.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from amqp import AMQPError, ChannelError, RecoverableConnectionError
from celery.app.trace import setup_worker_optimizations
from celery.worker import WorkController, state
from celery.worker.consumer import Consumer
from celery.worker.request import Request
from kombu.exceptions import OperationalError

from shunter.broker import topology
from shunter.protocol.wire import Hello, Offer
from shunter.worker.celery.gate import Ticket

log = logging.getLogger(__name__)

_EVENTS_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 2.0
_EXIT_SECONDS = 2.0


class JobsFailed(Exception):
    """Makes a task show as failed in Flower. The error itself may quote arguments."""


class OfferRequest(Request):
    """Pool threads leave their events for Celery's loop, so a bad connection holds up no job."""

    events: deque[tuple[str, dict[str, Any]]] = deque(maxlen=10_000)

    def send_event(self, type: str, **fields: Any) -> None:
        self.events.append((type, {"uuid": self.id, "timestamp": time.time(), **fields}))

    def revoked(self) -> bool:
        return False  # only the dispatcher withdraws an offer, by refusing the claim


class GatedConsumer(Consumer):
    event_dispatcher: Any
    hub: Any
    task_consumer: Any

    def __init__(self, on_task_request: Callable[[Request], None], **options: Any) -> None:
        self._intake: OfferConsumer = options["worker_options"]["intake"]
        self._to_pool = on_task_request
        super().__init__(self._to_gate, **options)

    def _to_gate(self, request: Any) -> None:
        discard = partial(_discard, request)
        try:
            (offer,) = msgspec.convert(request.args, tuple[Offer])
        except msgspec.ValidationError as error:
            log.warning("Dropped a task that is not an offer: %s", error)
            discard()
            return
        start = partial(self._to_pool, request)
        self._intake.on_ticket(Ticket(offer, time.monotonic(), start, discard))

    def ensure_connected(self, conn: Any) -> Any:
        # Celery's own pauses grow to half a minute, and it logs every try as an error.
        pause = 0.1
        while True:
            try:
                return conn.ensure_connection(max_retries=0)
            except (AMQPError, OperationalError):
                time.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
                state.maybe_shutdown()

    def register_with_event_loop(self, hub: Any) -> None:
        super().register_with_event_loop(hub)
        hub.call_repeatedly(_EVENTS_SECONDS, self.send_events)
        hub.call_repeatedly(_EVENTS_SECONDS, self._check_connection)

    def _check_connection(self) -> None:
        """After an error that was passed over, kombu reconnects unasked, but with no consumers."""
        line = self.task_consumer.channel.connection
        if not (line and line.connected):
            raise RecoverableConnectionError("The consumers' connection is gone")

    def on_ready(self) -> None:
        super().on_ready()
        self.task_consumer.channel.connection.read_ahead()
        self._intake.connected = self._intake.has_connected = True
        self.follow()
        # Celery's loop begins by reading one message, which may leave others in the buffer.
        self.hub.call_later(0, self.follow)

    def on_close(self) -> None:
        self._intake.connected = False
        super().on_close()
        self._intake.heard(listening=False)

    def on_send_event_buffered(self) -> Any:
        """Events wait for `send_events`: one message for many costs the broker far less."""

    def send_events(self) -> None:
        if dispatcher := self.event_dispatcher:
            while OfferRequest.events:
                kind, fields = OfferRequest.events.popleft()
                dispatcher.send(kind, **fields)
            dispatcher.flush()

    def follow(self) -> None:
        """Join or leave the group's queue, as the gate wishes."""
        intake, tasks = self._intake, self.task_consumer
        if not intake.connected:
            return
        wanted, queue = intake.wanted, intake.group_queue
        try:
            if not wanted:
                tasks.cancel_by_queue(queue.name)
            elif not tasks.consuming_from(queue.name):
                tasks.add_queue(queue)
                tasks.consume()
            intake.heard(listening=wanted)
            with suppress(TimeoutError):  # what came in behind the broker's answer
                while True:
                    tasks.channel.connection.drain_events(timeout=0)
        except ChannelError as error:
            # Celery would pass over it, and py-amqp reopens the channel with no consumers.
            raise RecoverableConnectionError(str(error)) from error


def _log_fault(run: Future[str]) -> None:
    error = None if run.cancelled() else run.exception()
    if error and not isinstance(error, JobsFailed):
        log.error("A slot failed.", exc_info=error)


def _is_worth_logging(record: logging.LogRecord) -> bool:
    # Celery calls a lost ack critical. Here the offer only comes again, and is dropped as seen.
    return not str(record.msg).startswith("Couldn't ack")


def _discard(request: Any) -> None:
    request.acknowledge()
    request.send_event("task-revoked", terminated=False, signum=None, expired=False)
    state.task_ready(request)


class OfferConsumer:
    """Runs Celery on a thread of its own."""

    def __init__(self, url: str, group: str, identity: str, hello: Hello) -> None:
        self.group_queue = topology.group_queue(group)
        self.wanted = True
        self.connected = self.has_connected = self.listening = False
        node, own_queue = f"{hello.name[:40]}@{identity}", topology.worker_queue(group, identity)
        app: Any = topology.celery_app(url)
        app.conf.update(
            task_queues=[own_queue],
            worker_enable_prefetch_count_reduction=False,
            worker_detect_quorum_queues=False,
            # Silences a warning at each reconnect. It only concerns tasks acknowledged late.
            worker_cancel_long_running_tasks_on_connection_loss=True,
        )
        app.amqp.default_exchange = None  # or Celery would declare one, and bind the queue to it

        def run(offer: dict[str, Any], /, **_: Any) -> str:
            return self._work(offer["id"])

        app.task(run, name=topology.RUN_TASK, Request=OfferRequest, throws=(JobsFailed,))
        app.finalize()
        for name in set(app.tasks) - {topology.RUN_TASK}:
            del app.tasks[name]  # Celery's built-in tasks would reach the gate too
        logging.getLogger(Request.__module__).addFilter(_is_worth_logging)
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
            intake=self,
        )
        self.thread = threading.Thread(target=self._controller.start, name="celery", daemon=True)

    def start(
        self,
        on_ticket: Callable[[Ticket], None],
        on_listening: Callable[[], None],
        work: Callable[[int], str],
    ) -> threading.Thread:
        """`work` is called on a pool thread with each started offer's id."""
        self.on_ticket, self._on_listening, self._work = on_ticket, on_listening, work
        self.thread.start()
        return self.thread

    def ticket_without_task(self, offer: Offer) -> Ticket:
        """For an offer that came in a reply. It runs in the same pool."""

        def start() -> None:
            run = self._controller.pool.executor.submit(self._work, offer.id)
            run.add_done_callback(_log_fault)

        return Ticket(offer, time.monotonic(), start, discard=lambda: None)

    def listen(self, wanted: bool) -> None:
        if wanted != self.wanted:
            self.wanted = wanted
            consumer = self._controller.consumer
            # By a timer, since Celery also runs pending calls as it clears up a dead connection.
            consumer.call_soon(consumer.hub.call_later, 0, consumer.follow)

    def heard(self, *, listening: bool) -> None:
        self.listening = listening
        self._on_listening()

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
