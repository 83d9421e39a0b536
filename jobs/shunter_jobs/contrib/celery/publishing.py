"""Where Celery would publish a message, a job is submitted."""

from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import Any

from celery.app.amqp import AMQP, Queues
from kombu.common import Broadcast

from shunter_jobs.contrib.celery import outcome, routing
from shunter_jobs.contrib.celery.app import OWN_CONNECTION, Unsupported

_DELAY_BITS = 28  # They precede the routing key of a message that is delayed for a quorum queue.


class _PlainQueues(Queues):
    def __setitem__(self, name: str, queue: Any) -> None:
        # For a quorum queue, Celery would send a countdown through exchanges of its own.
        queue = copy(queue)
        queue.queue_arguments = None
        super().__setitem__(name, queue)


class Publisher(AMQP):
    app: Any

    @property
    def queues_cls(self) -> type[Queues]:  # type: ignore[override]
        return Queues if routing.is_partial(self.app) else _PlainQueues

    def send_task_message(self, producer: Any, name: str, message: Any, **options: Any) -> None:
        """Celery's own sender still sends its signals, but for a job the producer is ours."""
        from shunter_jobs.contrib.celery.message import check, check_later_steps

        queue = options.get("queue") or self._delayed_queue(options["routing_key"])
        has_connection = options.pop(OWN_CONNECTION, False)
        if has_connection or not routing.moves(self.app, name, queue.name, message.body):
            self.app.backend.on_broker_call(producer, message.properties["correlation_id"])
            self.send_as_celery(producer, name, message, **options)
            return
        check(self.app, name, options)
        check_later_steps(self.app, list(message.body[2].values()))
        if "queue" in options:
            self._check_route(name, queue, options)
        message, options = message._replace(sent_event=None), options | {"retry": False}
        self.send_as_celery(_Producer(self.app, queue.name), name, message, **options)

    @cached_property
    def send_as_celery(self) -> Any:
        return self._create_task_sender()  # type: ignore[attr-defined]

    def _retry_publish(self, publish: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """The tracer sends links, a chain's next step and a chord's body through here."""
        retrying = super()._retry_publish  # type: ignore[misc]
        if self.app.conf.task_always_eager:
            return retrying(publish, *args, **kwargs)
        with outcome.with_outcome():
            return retrying(publish, *args, **kwargs)

    def _delayed_queue(self, routing_key: str) -> Any:
        own_key = routing_key.split(".", _DELAY_BITS)[-1]
        queues: Any = self.queues
        return next(queue for queue in queues.values() if queue.routing_key == own_key)

    def _check_route(self, name: str, queue: Any, options: dict[str, Any]) -> None:
        if isinstance(queue, Broadcast):
            raise Unsupported(f"the broadcast queue of {name}", "A job runs on one worker.")
        if queue.name == self.app.conf.task_default_queue:
            usual = {"routing_key": queue.routing_key, "exchange": queue.exchange.name}
            for option, value in usual.items():
                if (given := options.get(option)) and getattr(given, "name", given) != value:
                    raise Unsupported(f"routing {name} by {option}", "Name its queue instead.")


class _Producer:
    def __init__(self, app: Any, queue: str) -> None:
        self._app = app
        self._queue = queue

    def publish(self, body: Any, headers: dict[str, Any], **properties: Any) -> None:
        from shunter_jobs.contrib.celery import running
        from shunter_jobs.contrib.celery.message import Message

        sent = Message.published(body, headers, properties, self._queue)
        running.send(self._app, sent, with_outcome=outcome.is_with_outcome())
