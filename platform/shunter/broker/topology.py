"""What Shunter keeps in RabbitMQ, and how it connects."""

import socket
import ssl
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from celery import Celery
from celery.backends.base import DisabledBackend
from celery.loaders.app import AppLoader
from kombu import Exchange, Queue

from shunter.broker.connection import Connection
from shunter.errors import InvalidInput

RUN_TASK = "shunter.run"  # its one argument is an `Offer` as a JSON object
PRIORITY_LEVELS = 4
HEARTBEAT_SECONDS = 10
MESSAGE_LIFE_SECONDS = 30  # whatever still matters is sent again

# Workers publish here. Only the leading dispatcher has a queue bound to it.
UPDATES = Exchange("shunter.updates", type="fanout", durable=True)
PROBE = b"probe "  # begins a message there that only tests the way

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


def _address_and_tls(url: str) -> tuple[str, dict[str, Any] | bool]:
    """The address without its query, from which kombu would take options that weaken TLS."""
    address = urlsplit(url)
    options = dict(parse_qsl(address.query, keep_blank_values=True))
    authority = options.pop("cacertfile", None) if address.scheme == "amqps" else None
    if options:
        raise InvalidInput(
            "SHUNTER_BROKER_URL takes one option, and only with amqps://: ?cacertfile=PATH. "
            "Remove any other."
        )
    if address.scheme != "amqps":
        return url, False
    if authority is not None:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(authority)
        except OSError as error:
            raise InvalidInput(
                f"Cannot read certificates from {authority!r}, the cacertfile of "
                f"SHUNTER_BROKER_URL: {error.strerror}. Name your authority's PEM file."
            ) from None
    # Unless it is given the name, py-amqp accepts any trusted certificate for any host.
    tls = {"server_hostname": address.hostname, "cert_reqs": ssl.CERT_REQUIRED}
    return url.partition("?")[0], tls | {"ca_certs": authority}


def connect(url: str) -> Connection:
    address, tls = _address_and_tls(url)
    return Connection(
        address, ssl=tls, heartbeat=HEARTBEAT_SECONDS, transport_options=_transport_options()
    )


class _Loader(AppLoader):
    def read_configuration(self, env: str = "") -> Any:
        """Not from CELERY_CONFIG_MODULE."""


class _App(Celery):
    """Deaf to the CELERY_ variables, which belong to a host project's own app."""

    def _get_backend(self) -> DisabledBackend:
        return DisabledBackend(self)

    def _connection(self, url: str, *arguments: Any, **options: Any) -> Any:
        own = self.conf.get("broker_url")
        return super()._connection(own, *arguments, **options)  # type: ignore[misc]


def celery_app(url: str) -> Celery:
    """An app of our own, which leaves a host project's Celery app and Django alone."""
    address, tls = _address_and_tls(url)
    app = _App("shunter", set_as_current=False, fixups=[], loader=_Loader)
    app.conf.update(
        broker_url=address,
        broker_use_ssl=tls,
        broker_heartbeat=HEARTBEAT_SECONDS,
        broker_transport_options=_transport_options(),
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_channel_error_retry=True,
        task_ignore_result=True,
    )
    app.amqp.Connection = Connection
    return app


def shared_exchanges(app: Any) -> list[Exchange]:
    """What every group's workers use, and only the dispatcher's user may create."""
    from celery.events.event import event_exchange

    mailbox = app.control.mailbox
    return [UPDATES, event_exchange, mailbox.exchange, mailbox.reply_exchange]
