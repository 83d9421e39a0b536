"""Kombu's connection, except that it declares an exchange only if that is missing.

Celery declares each exchange that it uses. In RabbitMQ the right to declare one is also the right
to delete it, which a group's workers must not have.
"""

from typing import Any

import amqp
import kombu.connection
from kombu.transport import pyamqp


class _Channel(pyamqp.Channel):
    def exchange_declare(self, exchange: str, type: str, *more: Any, **options: Any) -> Any:
        with self.connection.channel() as spare:  # a refusal resets its channel
            try:
                return amqp.Channel.exchange_declare(spare, exchange, type, passive=True)
            except amqp.NotFound:
                return amqp.Channel.exchange_declare(spare, exchange, type, *more, **options)


class _AmqpConnection(pyamqp.Connection):
    Channel = _Channel


class Connection(kombu.Connection):
    def create_transport(self) -> Any:
        transport: Any = super().create_transport()
        transport.Connection = _AmqpConnection
        return transport

    def Pool(self, limit: int | None = None, **options: Any) -> Any:
        return _Pool(self, limit, **options)


class _Pooled(Connection, kombu.connection.PooledConnection):
    pass


class _Pool(kombu.connection.ConnectionPool):
    def new(self) -> Any:
        return _Pooled(pool=self, **dict(self.connection._info(resolve=False)))
