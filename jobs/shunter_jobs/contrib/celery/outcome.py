"""Marks the messages that belong to the running job's outcome."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_with_outcome = ContextVar("with_outcome", default=False)


@contextmanager
def with_outcome() -> Iterator[None]:
    """What is sent in the block is stored when the running job succeeds, and in no transaction."""
    token = _with_outcome.set(True)
    try:
        yield
    finally:
        _with_outcome.reset(token)


def is_with_outcome() -> bool:
    return _with_outcome.get()
