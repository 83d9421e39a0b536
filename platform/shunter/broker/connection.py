"""Kombu's connection, with the two changes to py-amqp that Shunter needs."""

from typing import Any

import amqp
import kombu.connection
from kombu.transport import pyamqp

_READ_BYTES = 8192
_FRAME_SIZE, _FRAME_EXTRA_BYTES = slice(3, 7), 8


class _Channel(pyamqp.Channel):
    def exchange_declare(self, exchange: str, type: str, *more: Any, **options: Any) -> Any:
        """Only if it is missing. Celery declares each exchange that it uses, but in RabbitMQ the
        right to declare one is also the right to delete it, which a group's workers must not have.
        """
        with self.connection.channel() as spare:  # a refusal resets its channel
            try:
                return amqp.Channel.exchange_declare(spare, exchange, type, passive=True)
            except amqp.NotFound:
                return amqp.Channel.exchange_declare(spare, exchange, type, *more, **options)


class _AmqpConnection(pyamqp.Connection):
    Channel = _Channel
    transport: Any

    def read_ahead(self) -> None:
        """Spare two dozen system calls for each message, and a wait for the GIL after each.

        From now on a quiet socket does not mean that all has been read: drain until a timeout.
        """
        receive = self.transport._quick_recv
        self.transport._quick_recv = lambda wanted: receive(max(wanted, _READ_BYTES))

    def blocking_read(self, timeout: float | None = None) -> Any:
        unread = self.transport._read_buffer
        has_frame = len(unread) >= _FRAME_EXTRA_BYTES + int.from_bytes(unread[_FRAME_SIZE])
        return super().blocking_read(None if has_frame else timeout)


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
