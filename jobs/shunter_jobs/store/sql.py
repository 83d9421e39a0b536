import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import islice
from typing import Any, TypeVar
from weakref import WeakSet

import msgspec
import psycopg
from django.db import OperationalError, connection, transaction

T = TypeVar("T")

CHUNK = 5_000  # jobs in one statement

_SEEN: WeakSet[psycopg.Connection[Any]] = WeakSet()


def run(statement: str, **parameters: Any) -> list[tuple[Any, ...]]:
    with connection.cursor() as cursor:
        cursor.execute(statement, parameters)
        return cursor.fetchall() if cursor.description is not None else []


def fetch(row_type: type[T], statement: str, **parameters: Any) -> list[T]:
    """Each row as a `row_type`, whose fields are filled by the names of the columns."""
    with connection.cursor() as cursor:
        cursor.execute(statement, parameters)
        names = [column.name for column in cursor.description]
        return [row_type(**dict(zip(names, row, strict=True))) for row in cursor.fetchall()]


def run_often(statement: str, **parameters: Any) -> list[tuple[Any, ...]]:
    """For a query on every job's path, which takes Postgres longer to plan than to run."""
    connection.validate_no_broken_transaction()
    connection.close_if_health_check_failed()
    connection.ensure_connection()
    with connection.wrap_database_errors:
        return (
            _cursor(connection.connection).execute(statement, parameters, prepare=True).fetchall()
        )


def command(statements: str) -> int:
    """Several statements in one round trip, inside `atomic`. Gives the last one's row count."""
    line = connection.connection
    with connection.wrap_database_errors:
        result = line.pgconn.exec_(statements.encode())
        if line.closed:
            raise psycopg.OperationalError(result.get_error_message())
        if result.status == psycopg.pq.ExecStatus.FATAL_ERROR:
            raise psycopg.errors.error_from_result(result)
    return int(result.ntuples)


@contextmanager
def undone_on_error() -> Iterator[None]:
    """An inner `atomic` in one round trip: the commit releases its savepoint."""
    command("SAVEPOINT undone")
    try:
        yield
    except Exception:
        command("ROLLBACK TO undone")
        transaction.set_rollback(False)
        raise


def is_lock_timeout(error: Exception) -> bool:
    return isinstance(error.__cause__, psycopg.errors.LockNotAvailable)


@contextmanager
def unless_locked() -> Iterator[None]:
    """Leave the block undone if someone else's transaction keeps it waiting for a lock."""
    try:
        with transaction.atomic():
            yield
    except OperationalError as error:
        if not is_lock_timeout(error):
            raise


def plan_anew() -> None:
    """A plan that was made for a small table must not be kept for a large one."""
    run("DISCARD PLANS")


def _cursor(line: psycopg.Connection[Any]) -> psycopg.Cursor[Any]:
    if line not in _SEEN:
        _SEEN.add(line)
        # A pooler makes up a process id, and may send the next statement to another server.
        if line.execute("SELECT pg_backend_pid()").fetchone() == (line.info.backend_pid,):
            line.prepare_threshold = line.prepare_threshold or sys.maxsize  # only when asked
    return psycopg.Cursor(line)


def now() -> datetime:
    """The database's clock, from which every time of record comes."""
    moment: datetime = run("SELECT clock_timestamp()")[0][0]
    return moment


def as_json(value: Any) -> str:
    """Many rows go to Postgres as one JSON parameter, which Python builds fastest."""
    return msgspec.json.encode(value).decode()


def as_array(ids: Iterable[int]) -> str:
    return "{" + ",".join(map(str, ids)) + "}"


def chunks(items: Iterable[T], size: int = CHUNK) -> Iterator[list[T]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk
