"""What Shunter keeps in RabbitMQ, and the Celery app that uses it."""

from typing import Any

from celery import Celery
from celery.backends.base import DisabledBackend
from celery.loaders.app import AppLoader
from kombu import Exchange, Queue

from shunter.broker.connection import Connection
from shunter.broker.connection import connect as connect

RUN_TASK = "shunter.run"  # its one argument is an `Offer` as a JSON object
PRIORITY_LEVELS = 4
MESSAGE_LIFE_SECONDS = 30  # whatever still matters is sent again

# Workers publish here. Only the leading dispatcher has a queue bound to it.
UPDATES = Exchange("shunter.updates", type="fanout", durable=True)
PROBE = b"probe "  # begins a message there that only tests the way
# Not Celery's usual names. A project's own workers may share the virtual host, and its `shutdown`
# would then drain ours.
_EVENTS = Exchange("shunter.events", type="topic")
_CONTROL = "shunter"  # Celery adds ".pidbox"

_CLASSIC = {"x-queue-type": "classic"}  # the only kind with priorities in every version


def group_queue(group: str) -> Queue:
    """Offers that the workers of a group compete for. In a cluster it is down with its node."""
    return Queue(
        f"shunter.{group}.offers", max_priority=PRIORITY_LEVELS - 1, queue_arguments=_CLASSIC
    )


def worker_queue(group: str, worker: str, number: int = 0) -> Queue:
    """Offers for one worker."""
    return _private(f"shunter.{group}.offers.{worker}", number, max_priority=PRIORITY_LEVELS - 1)


def reply_queue(group: str, worker: str, number: int = 0) -> Queue:
    return _private(f"shunter.{group}.replies.{worker}", number)


def _private(name: str, number: int, **options: Any) -> Queue:
    """A queue on the node of one connection, which ends with it.

    Each connection takes the next number, because RabbitMQ keeps the last name in use for as long
    as it has not noticed that connection's end, or its node is down.
    """
    name = f"{name}.{number}" if number else name
    return Queue(name, durable=False, exclusive=True, queue_arguments=_CLASSIC, **options)


def group_user(group: str) -> str:
    """The RabbitMQ user who, besides the dispatcher's own, may speak for a group's workers."""
    return f"shunter-{group}"


def may_declare_exchanges(url: str, group: str) -> bool:
    """The right to declare one is the right to delete it, so a group's login does not have it.

    Nor may it declare one passively: RabbitMQ 4.2.6 and 4.3.0 ask the same right for that.
    """
    return bool(connect(url).userid != group_user(group))


def shared_exchanges(app: Any) -> list[Exchange]:
    """What every group's workers use."""
    mailbox = app.control.mailbox
    return [UPDATES, _EVENTS, mailbox.exchange, mailbox.reply_exchange]


class _Loader(AppLoader):
    def read_configuration(self, env: str = "") -> Any:
        """Not from CELERY_CONFIG_MODULE."""


def celery_app(url: str, **options: Any) -> Celery:
    """An app of our own, which leaves a host project's Celery app and Django alone."""
    connect(url)  # a bad address is refused now

    class App(Celery):
        """It ignores the CELERY_ variables, which belong to a host project's own app."""

        def _get_backend(self) -> DisabledBackend:
            return DisabledBackend(self)

        def connection_for_read(self, *_: Any, **options: Any) -> Connection:
            return connect(url, heartbeat=options.get("heartbeat") or 0)

        connection_for_write = connection_for_read

    app = App("shunter", set_as_current=False, fixups=[], loader=_Loader, **options)
    app.conf.update(task_ignore_result=True, event_exchange=_EVENTS.name, control_exchange=_CONTROL)
    return app
