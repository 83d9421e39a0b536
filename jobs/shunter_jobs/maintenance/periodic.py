"""Slow chores of the leader. Each has its own thread, so that none delays a job or another."""

import logging
import threading
from collections.abc import Callable

from django.db import InterfaceError, OperationalError, connection

log = logging.getLogger(__name__)

# The seconds between runs, and a chore. Around a takeover two may run at once, so each chore must
# be safe to repeat.
PeriodicTask = tuple[float, Callable[[], object]]


class PeriodicTasks:
    def __init__(self, chores: list[PeriodicTask]) -> None:
        self._closing = threading.Event()
        for period, chore in chores:
            threading.Thread(target=self._repeat, args=(period, chore), daemon=True).start()

    def close(self) -> None:
        self._closing.set()

    def _repeat(self, period: float, chore: Callable[[], object]) -> None:
        failing = False
        while not self._closing.is_set():
            try:
                chore()
                failing = False
            except (OperationalError, InterfaceError) as error:
                if not failing:  # once, however long an outage lasts
                    cause = str(error).partition("\n")[0]
                    log.warning("The chore %s waits for Postgres: %s", chore.__name__, cause)
                failing = True
                connection.close()
            except Exception:
                log.exception("The chore %s failed, and will be tried again.", chore.__name__)
                connection.close()
            self._closing.wait(period)
        connection.close()
