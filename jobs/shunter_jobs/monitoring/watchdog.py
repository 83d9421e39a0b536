"""Watches the dispatcher from the web process, since one that is gone cannot report itself."""

import time
from functools import cache
from math import inf

from django.db import connection

from shunter_jobs.dispatcher.timing import Timing
from shunter_jobs.maintenance import alert_delivery, alerts, destinations
from shunter_jobs.maintenance.periodic import PeriodicTasks
from shunter_jobs.models import Alert
from shunter_jobs.queries import health

_REMEMBER_SECONDS = 600


@cache
def start() -> PeriodicTasks:
    """A web process calls it with its first request, or sooner from its wsgi.py."""
    timing = Timing.from_settings()
    return PeriodicTasks([(timing.lost_after / 4, Watchdog(patience=timing.lost_after).watch)])


class Watchdog:
    def __init__(self, patience: float) -> None:
        self._patience = patience  # long enough for a restart, or for a standby to take over
        self._failing: str | None = None
        self._since = 0.0
        # Without Postgres an alert cannot be stored, nor the staff's addresses read.
        self._untold = destinations.in_settings()
        self._remembered_at = -inf

    def watch(self) -> None:
        try:
            self.check(time.monotonic())
        finally:
            connection.close()

    def check(self, now: float) -> None:
        failing = health.failing_part()
        if failing != self._failing:
            self._failing, self._since = failing, now
            self._remembered_at = -inf
        lasting = failing is not None and now - self._since >= self._patience
        if failing == "database":
            if lasting:
                words = alert_delivery.title("no database"), health.PROBLEMS[failing]
                self._untold = {name: to for name, to in self._untold.items() if not to(*words)}
            return
        if now - self._remembered_at > _REMEMBER_SECONDS:
            self._untold, self._remembered_at = destinations.current(), now
        if failing is None:
            Alert.close(Alert.Kind.NO_DISPATCHER)
        elif lasting:
            Alert.note(Alert.Kind.NO_DISPATCHER, "", health.PROBLEMS[failing], 0)
            alerts.review()
            alert_delivery.send_due()
