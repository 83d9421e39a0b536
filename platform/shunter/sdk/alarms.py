"""A time limit that is raised inside a job."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

from shunter.sdk.context import running


@contextmanager
def raising(error: type[BaseException], *, after: float) -> Iterator[None]:
    """For the main thread. As for `timeout`, seconds for which the job yields do not count."""
    due = _own_time() + after

    def on_alarm(*_: object) -> None:
        if (left := due - _own_time()) <= 0:
            raise error
        signal.setitimer(signal.ITIMER_REAL, left)

    before = signal.signal(signal.SIGALRM, on_alarm)
    signal.setitimer(signal.ITIMER_REAL, after)
    try:
        yield
    finally:
        # In this order, or a late alarm could set the timer again.
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def _own_time() -> float:
    attempt = running()
    return time.monotonic() - (attempt.host.yielded() if attempt and attempt.host else 0.0)
