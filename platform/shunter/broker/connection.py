"""Turns SHUNTER_BROKER_URL into a kombu connection: one or several addresses, and TLS."""

import random
import socket
import ssl
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import amqp
import kombu
from kombu.connection import ConnectionPool

from shunter.errors import InvalidInput

HEARTBEAT_SECONDS = 10
# RabbitMQ can take a minute to answer a request about a queue whose node has crashed. This is less
# than the time between its heartbeats, each of which would start the wait again.
_ANSWER_SECONDS = 4
_PORTS = {"amqp": 5672, "amqps": 5671}


class Connection(kombu.Connection):
    """It moves on from a node that cannot serve, and checks each one's certificate by its name."""

    alt: list[str]
    ssl: Any

    @property
    def recoverable_connection_errors(self) -> tuple[type[Exception], ...]:
        # The answer of a node on which the virtual host is down.
        return (*self.transport.recoverable_connection_errors, amqp.InternalError)

    def open(self) -> None:
        """Try each address once, and raise the last one's error."""
        self.ensure_connection(max_retries=len(self.alt) - 1, reraise_as_library_errors=False)

    def switch(self, conn_str: str) -> None:
        super().switch(conn_str)
        self.ssl = self.ssl and self.ssl | {"server_hostname": self.hostname}

    def Pool(self, limit: int | None = None, **options: Any) -> Any:
        return _Pool(self, limit, **options)


class _Pool(ConnectionPool):
    def new(self) -> Any:
        return self.connection.clone()  # kombu's own would not be of our class


def connect(url: str, heartbeat: float = HEARTBEAT_SECONDS) -> Connection:
    """A connection that is not open yet. It tries the addresses in a random order."""
    addresses = split_addresses(url)
    random.shuffle(addresses)
    first = urlsplit(addresses[0])
    # Unless it is given the name, py-amqp accepts any trusted certificate for any host.
    tls = {"server_hostname": first.hostname, "cert_reqs": ssl.CERT_REQUIRED}
    tls["ca_certs"] = _authority(first.scheme, first.query)
    # py-amqp gives up on a connection after one second of unacknowledged data.
    patience = getattr(socket, "TCP_USER_TIMEOUT", None)
    return Connection(
        [_for_kombu(address) for address in addresses],  # type: ignore[arg-type]
        ssl=tls if first.scheme == "amqps" else False,
        heartbeat=heartbeat,
        connect_timeout=_ANSWER_SECONDS,
        transport_options={
            "read_timeout": _ANSWER_SECONDS,
            "socket_settings": {patience: 2000 * HEARTBEAT_SECONDS} if patience else {},
        },
    )


def split_addresses(url: str) -> list[str]:
    addresses = [address.strip() for address in url.split(";") if address.strip()]
    common = {
        (each.scheme, each.username, each.password, each.path.lstrip("/"), each.query)
        for each in map(urlsplit, addresses)
    }
    if len(common) != 1:
        raise InvalidInput(
            "The addresses in SHUNTER_BROKER_URL may differ only in host and port. Give each the "
            "same scheme, login, virtual host and option, and write a ; in a password as %3B."
        )
    return addresses


def _for_kombu(url: str) -> str:
    """With a port, or kombu would keep the last address's, and with no query for it to read."""
    address = urlsplit(url)
    port = "" if address.port else f":{_PORTS.get(address.scheme, _PORTS['amqp'])}"
    return address._replace(netloc=address.netloc.rstrip(":") + port, query="").geturl()


def _authority(scheme: str, query: str) -> str | None:
    options = dict(parse_qsl(query, keep_blank_values=True))
    authority = options.pop("cacertfile", None) if scheme == "amqps" else None
    if options:
        raise InvalidInput(
            "SHUNTER_BROKER_URL takes one option, and only with amqps://: ?cacertfile=PATH. "
            "Remove any other."
        )
    if authority is not None:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(authority)
        except OSError as error:
            raise InvalidInput(
                f"Cannot read certificates from {authority!r}, the cacertfile of "
                f"SHUNTER_BROKER_URL: {error.strerror}. Name your authority's PEM file."
            ) from None
    return authority
