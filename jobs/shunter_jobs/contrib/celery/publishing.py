"""Where Celery would publish a message, a job is submitted."""

from collections.abc import Callable
from contextvars import ContextVar
from copy import copy
from functools import cached_property
from typing import Any

from celery.app.amqp import AMQP, Queues
from kombu.common import Broadcast

from shunter_jobs.contrib.celery.app import Unsupported

_following_success = ContextVar("following_success", default=False)


class _PlainQueues(Queues):
    def __setitem__(self, name: str, queue: Any) -> None:
        # For a quorum queue, Celery would send a countdown through exchanges of its own.
        queue = copy(queue)
        queue.queue_arguments = None
        super().__setitem__(name, queue)


class Publisher(AMQP):
    app: Any
    queues_cls = _PlainQueues

    def send_task_message(self, producer: Any, name: str, message: Any, **options: Any) -> None:
        """Celery's own sender still sends its signals, but its producer is ours."""
        from shunter_jobs.contrib.celery import message as messages

        messages.check(self.app, name, options)
        for later in messages.signatures(list(message.body[2].values())):
            messages.check(self.app, later["task"], later["options"])
        producer = _Producer(self.app, self._queue(name, options))
        self._send(producer, name, message._replace(sent_event=None), **options | {"retry": False})

    @cached_property
    def _send(self) -> Any:
        return self._create_task_sender()  # type: ignore[attr-defined]

    def _retry_publish(self, publish: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """The tracer sends links, a chain's next step and a chord's body through here."""
        token = _following_success.set(not self.app.conf.task_always_eager)
        try:
            return publish(*args, **kwargs)
        finally:
            _following_success.reset(token)

    def _queue(self, name: str, options: dict[str, Any]) -> str:
        queue = options["queue"]
        if isinstance(queue, Broadcast):
            raise Unsupported(f"the broadcast queue of {name}", "A job runs on one worker.")
        if queue.name == self.app.conf.task_default_queue:
            usual = {"routing_key": queue.routing_key, "exchange": queue.exchange.name}
            for option, value in usual.items():
                if (given := options.get(option)) and getattr(given, "name", given) != value:
                    raise Unsupported(f"routing {name} by {option}", "Name its queue instead.")
        return str(queue.name)


class _Producer:
    def __init__(self, app: Any, queue: str) -> None:
        self._app = app
        self._queue = queue

    def publish(self, body: Any, headers: dict[str, Any], **properties: Any) -> None:
        from shunter_jobs.contrib.celery import message, running

        args, kwargs, follow_ups = body
        request = {key: value for key, value in (headers | follow_ups).items() if value is not None}
        request["delivery_info"] = {
            "exchange": "",
            "routing_key": self._queue,
            "priority": properties.get("priority"),
        }
        sent = message.Message(*message.to_json([args, kwargs, request]))
        running.send(self._app, sent, with_outcome=_following_success.get())
