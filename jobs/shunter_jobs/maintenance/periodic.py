"""Periodic tasks. Each has its own thread, so that none delays a job or another."""

import logging
import threading
from collections.abc import Callable

from django.db import connection

from shunter_jobs.store import sql
from shunter_jobs.store.lease import Deposed

log = logging.getLogger(__name__)

# The seconds between runs, and a task.
PeriodicTask = tuple[float, Callable[[], object]]


class PeriodicTasks:
    def __init__(self, tasks: list[PeriodicTask]) -> None:
        self._closing = threading.Event()
        for period, task in tasks:
            threading.Thread(target=self._repeat, args=(period, task), daemon=True).start()

    def close(self) -> None:
        self._closing.set()

    def _repeat(self, period: float, task: Callable[[], object]) -> None:
        failing = False
        while not self._closing.is_set():
            try:
                task()
                failing = False
            except Deposed:
                break
            except sql.FAILURES as error:
                if not failing:  # once, however long an outage lasts
                    cause = sql.first_line(error)
                    log.warning("The task %s waits for Postgres: %s", task.__name__, cause)
                failing = True
                connection.close()
            except Exception:
                log.exception("The task %s failed, and will be tried again.", task.__name__)
                connection.close()
            self._closing.wait(period)
        connection.close()
