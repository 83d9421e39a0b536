import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import islice, starmap
from typing import Any, TypeVar
from weakref import WeakSet

import msgspec
import psycopg
from django.db import (
    DEFAULT_DB_ALIAS,
    InterfaceError,
    InternalError,
    OperationalError,
    connection,
    connections,
    transaction,
)

T = TypeVar("T")
Row = TypeVar("Row", bound=msgspec.Struct)

CHUNK = 5_000  # jobs in one statement
SLICE = 500  # the same, in the dispatcher's loop
# An internal error is how Postgres ends the transaction of a leader that was frozen.
FAILURES = (InterfaceError, InternalError, OperationalError)

_SEEN: WeakSet[psycopg.Connection[Any]] = WeakSet()
_CHECKED: set[str] = set()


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


def column(statement: str, **parameters: Any) -> list[Any]:
    """The values of a query that has one column."""
    return [only for (only,) in run(statement, **parameters)]


def value(statement: str, **parameters: Any) -> Any:
    [only] = column(statement, **parameters)
    return only


def fetch_often(row_type: type[Row], statement: str, **parameters: Any) -> list[Row]:
    """`fetch` for a query on every job's path, which takes Postgres longer to plan than to run.

    The columns must have the names of the fields, in their order.
    """
    database = connections[DEFAULT_DB_ALIAS]  # `connection` would look it up at each use
    database.validate_no_broken_transaction()
    database.close_if_health_check_failed()
    if database.connection is None:
        database.ensure_connection()
    with database.wrap_database_errors:
        cursor = _cursor(database.connection).execute(statement, parameters, prepare=True)
        if statement not in _CHECKED:
            names = tuple(each.name for each in cursor.description or ())
            if names != row_type.__struct_fields__:
                raise TypeError(f"The columns {names} are not the fields of {row_type.__name__}.")
            _CHECKED.add(statement)
        return list(starmap(row_type, cursor.fetchall()))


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


def is_lock_conflict(error: Exception) -> bool:
    errors = psycopg.errors
    return isinstance(error.__cause__, errors.LockNotAvailable | errors.DeadlockDetected)


def is_outage(error: Exception) -> bool:
    """Whether Postgres or the connection has failed, as opposed to a statement or its data."""
    over_a_limit = (getattr(error.__cause__, "sqlstate", None) or "").startswith("54")
    return isinstance(error, FAILURES) and not (over_a_limit or is_lock_conflict(error))


def first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]


@contextmanager
def unless_locked() -> Iterator[None]:
    """Leave the block undone if someone else's transaction keeps it waiting for a lock."""
    try:
        with transaction.atomic():
            yield
    except OperationalError as error:
        if not is_lock_conflict(error):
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
    cursor = psycopg.Cursor(line)
    cursor.format = psycopg.pq.Format.BINARY
    return cursor


def now() -> datetime:
    """The database's clock, from which every time of record comes."""
    moment: datetime = value("SELECT clock_timestamp()")
    return moment


def as_json(data: Any) -> str:
    """Many rows go to Postgres as one JSON parameter, which Python builds fastest."""
    return msgspec.json.encode(data).decode()


def as_array(ids: Iterable[int]) -> str:
    return "{" + ",".join(map(str, ids)) + "}"


def chunks(items: Iterable[T], size: int = CHUNK) -> Iterator[list[T]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk
