from typing import Any

import psycopg
from django.db.backends.postgresql import base
from psycopg_pool import ConnectionPool, PoolTimeout

_BUSY_TIMEOUTS = 5


class DatabaseWrapper(base.DatabaseWrapper):
    def get_new_connection(self, conn_params: dict[str, Any]) -> Any:
        # The pool's own check finds dead connections one by one, and sleeps longer after each.
        # When one is dead or has turned read-only, the others have too.
        connection = self._borrow(conn_params)
        if _can_write(connection):
            return connection
        assert self.pool
        self.pool.putconn(connection)
        self.pool.drain()
        return self._borrow(conn_params)

    def _borrow(self, conn_params: dict[str, Any]) -> Any:
        """Wait longer for a busy pool than for one that cannot connect."""
        assert self.pool
        for _ in range(_BUSY_TIMEOUTS - 1):
            failures = self.pool.get_stats().get("connections_errors")
            try:
                return super().get_new_connection(conn_params)
            except PoolTimeout:
                if self.pool.get_stats().get("connections_errors") != failures:
                    raise
        return super().get_new_connection(conn_params)


def _can_write(connection: psycopg.Connection[Any]) -> bool:
    try:
        ConnectionPool.check_connection(connection)
    except psycopg.OperationalError:
        return False
    read_only = ("default_transaction_read_only", "in_hot_standby")
    return "on" not in map(connection.info.parameter_status, read_only)
