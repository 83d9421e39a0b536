"""Requests that wait or transfer for long, and must leave threads and connections to others."""

import threading
import time
from collections.abc import Callable

from django.db import connection

from shunter_jobs.queries import polling

MOST_POLLS = 128  # in one process, well below its threads

_polls = threading.BoundedSemaphore(MOST_POLLS)


def free_connection() -> None:
    if not connection.in_atomic_block:
        connection.close()


def poll(done: Callable[[], bool], timeout: float) -> dict[str, str]:
    """Wait for `done`, and give the reply's headers. When too many wait, return at once."""
    if not _polls.acquire(blocking=False):
        return {"Retry-After": "1"}
    try:
        polling.until(done, timeout, _pause)
    finally:
        _polls.release()
    return {}


def _pause(seconds: float) -> None:
    # Without a pool, connecting anew costs more than a short pause.
    if seconds > 0.05 or connection.settings_dict["OPTIONS"].get("pool"):
        free_connection()
    time.sleep(seconds)
