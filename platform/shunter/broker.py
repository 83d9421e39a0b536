"""What Shunter keeps in RabbitMQ, and how it connects."""

import socket
from typing import Any

from celery import Celery
from kombu import Connection, Exchange, Queue

RUN_TASK = "shunter.run"  # its one argument is an `Offer` as a JSON object
PRIORITY_LEVELS = 4
HEARTBEAT_SECONDS = 10
MESSAGE_LIFE_SECONDS = 30  # whatever still matters is sent again

# Workers publish here. Only the leading dispatcher has a queue bound to it.
UPDATES = Exchange("shunter.updates", type="fanout", durable=True)

_CLASSIC = {"x-queue-type": "classic"}
_UNUSED_SECONDS = 120


def group_queue(group: str) -> Queue:
    """Offers that the workers of a group compete for."""
    return Queue(
        f"shunter.{group}.offers", max_priority=PRIORITY_LEVELS - 1, queue_arguments=_CLASSIC
    )


def worker_queue(group: str, worker: str) -> Queue:
    """Offers for one worker."""
    return Queue(
        f"shunter.{group}.offers.{worker}",
        max_priority=PRIORITY_LEVELS - 1,
        expires=_UNUSED_SECONDS,
        queue_arguments=_CLASSIC,
    )


def reply_queue(group: str, worker: str) -> Queue:
    return Queue(
        f"shunter.{group}.replies.{worker}", expires=_UNUSED_SECONDS, queue_arguments=_CLASSIC
    )


def group_user(group: str) -> str:
    """The RabbitMQ user who, besides the dispatcher's own, may speak for a group's workers."""
    return f"shunter-{group}"


def _transport_options() -> dict[str, Any]:
    # py-amqp gives up on a connection after one second of unacknowledged data.
    patience = getattr(socket, "TCP_USER_TIMEOUT", None)
    return {"socket_settings": {patience: 2000 * HEARTBEAT_SECONDS} if patience else {}}


def connect(url: str) -> Connection:
    return Connection(url, heartbeat=HEARTBEAT_SECONDS, transport_options=_transport_options())


def celery_app(url: str) -> Celery:
    """An app of our own, which leaves a host project's Celery app and Django alone."""
    app = Celery("shunter", set_as_current=False, fixups=[])
    app.conf.update(
        broker_url=url,
        broker_heartbeat=HEARTBEAT_SECONDS,
        broker_transport_options=_transport_options(),
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_channel_error_retry=True,
        task_ignore_result=True,
    )
    return app
