"""Database connections in job processes: none is shared across a fork or spoils the next job."""

import os
import threading
from typing import Any

from asgiref.sync import SyncToAsync
from django import db
from django.db import connections

from shunter import runner

_inherited: list[object] = []  # Closing one, as the collector might, would end the parent's too.


def look_after() -> None:
    """Call it once, after the imports and before the first fork."""
    for connection in connections.all():
        # One that was kept from an earlier job is tried before its first use.
        connection.settings_dict["CONN_HEALTH_CHECKS"] = True
        connection.close()
        if connection.alias in _pools(connection):
            connection.close_pool()  # type: ignore[attr-defined]
    os.register_at_fork(after_in_child=_abandon)
    runner.around_call.append(_tidily)


def _tidily(call: runner.Call, arguments: dict[str, Any]) -> Any:
    try:
        return call(arguments)
    finally:
        _tidy()
        if threading.active_count() > 1:  # An async job's queries run in asgiref's thread.
            SyncToAsync.single_thread_executor.submit(_tidy).result()


def _tidy() -> None:
    for connection in connections.all(initialized_only=True):
        if connection.in_atomic_block:  # The job never left it, so it is rolled back.
            connection.close()
            del connections[connection.alias]
    db.close_old_connections()
    db.reset_queries()


def _abandon() -> None:
    for connection in connections.all(initialized_only=True):
        _inherited.append((connection, _pools(connection).pop(connection.alias, None)))
        del connections[connection.alias]


def _pools(connection: object) -> dict[str, object]:
    return getattr(connection, "_connection_pools", {})
