"""A file that a worker touches while it can take work, for a health check on its machine."""

import time
from contextlib import suppress
from pathlib import Path

from shunter import instance

STALE_SECONDS = 10
_BEAT_SECONDS = 2


def _file() -> Path:
    return instance.home() / "worker-pulse"


def age() -> float | None:
    """Seconds since the last beat, or `None` if no worker here has left its file."""
    try:
        return time.time() - _file().stat().st_mtime
    except OSError:
        return None


class LivenessFile:
    """It needs SHUNTER_HOME to exist. A worker whose machine has no such folder leaves none."""

    def __init__(self) -> None:
        self._next_beat = 0.0

    def beat(self, now: float) -> None:
        if now >= self._next_beat:
            self._next_beat = now + _BEAT_SECONDS
            with suppress(OSError):
                _file().touch(mode=0o600)

    def stop(self) -> None:
        with suppress(OSError):
            _file().unlink()
