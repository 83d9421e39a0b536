from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice
from typing import Any, TypeVar

import msgspec
from django.db import connection

T = TypeVar("T")

CHUNK = 5_000  # jobs in one statement


def run(statement: str, **parameters: Any) -> list[tuple[Any, ...]]:
    with connection.cursor() as cursor:
        cursor.execute(statement, parameters)
        return cursor.fetchall() if cursor.description else []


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
