from typing import Any

import psycopg
from django.db.backends.postgresql import base
from psycopg_pool import ConnectionPool


class DatabaseWrapper(base.DatabaseWrapper):
    def get_new_connection(self, conn_params: dict[str, Any]) -> Any:
        # The pool's own check finds dead connections one by one, and sleeps longer after each.
        # When one is dead or has turned read-only, the others have too.
        connection = super().get_new_connection(conn_params)
        if _can_write(connection):
            return connection
        assert self.pool
        self.pool.putconn(connection)
        self.pool.drain()
        return super().get_new_connection(conn_params)


def _can_write(connection: psycopg.Connection[Any]) -> bool:
    try:
        ConnectionPool.check_connection(connection)
    except psycopg.OperationalError:
        return False
    told = map(connection.info.parameter_status, ("default_transaction_read_only", "in_hot_standby"))
    return "on" not in told
