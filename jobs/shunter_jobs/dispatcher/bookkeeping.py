"""What the loop leaves for pages and operators: the forecast, statuses, estimates and alerts."""

from collections.abc import Iterable
from functools import partial

import msgspec
from django.db.models.functions import Now

from shunter.protocol.wire import Status
from shunter_jobs.dispatcher.background import Background, Thread
from shunter_jobs.models import Alert, Dependency, Snapshot
from shunter_jobs.models.dispatching import THE_ROW
from shunter_jobs.queries import why
from shunter_jobs.store import dependencies, fleet, job_rows
from shunter_scheduler.forecast.snapshot import Forecast, explain
from shunter_scheduler.model import Reject

_LEAST_STUCK = 3_600  # seconds that a parent which cannot start is expected to go on waiting
_MOST_ENDANGERED = 1_000

_Alerts = dict[tuple[Alert.Kind, str], tuple[str, int]]  # the latest message, and a count


class Bookkeeper:
    """It writes in the background, and gathers what comes meanwhile."""

    def __init__(self, background: Background) -> None:
        self.saving = False
        self._background = background
        self._alerts: _Alerts = {}
        self._alerting = False
        self._stall: str | None = ""
        self._learned: dict[str, bytes] = {}  # until it is known to be saved

    def alert(self, kind: Alert.Kind, subject: str, message: str, count: int = 1) -> None:
        _, earlier = self._alerts.get((kind, subject), ("", 0))
        self._alerts[kind, subject] = message, earlier + count

    def note_rejections(self, rejections: Iterable[Reject]) -> None:
        for each in rejections:
            message = f"Jobs of type {each.type} were rejected: {each.reason}."
            self.alert(Alert.Kind.REJECTION, each.type, message, len(each.jobs))

    def send_alerts(self) -> None:
        if not self._alerts or self._alerting:
            return
        alerts, self._alerts, self._alerting = self._alerts, {}, True

        def sent(succeeded: bool | None, now: float) -> None:
            self._alerting = False
            for key, (message, count) in () if succeeded else alerts.items():
                self.alert(*key, message, count)

        self._background.run(Thread.BOOKKEEPING, partial(_note, alerts), then=sent)

    def save(
        self, forecast: Forecast, statuses: dict[str, Status], learned: dict[str, bytes]
    ) -> None:
        self.saving = True
        self._learned |= learned

        def write() -> bool:
            fleet.save_statuses(statuses)
            fleet.save_learned(self._learned)
            forecast.at_risk += _endangered(forecast)
            Snapshot(THE_ROW, msgspec.json.encode(forecast), Now()).save()
            if forecast.stalled != self._stall:
                if forecast.stalled:
                    Alert.note(Alert.Kind.STALL, "", forecast.stalled)
                else:
                    Alert.close(Alert.Kind.STALL)
            return True

        def saved(succeeded: bool | None, now: float) -> None:
            self.saving = False
            if succeeded:
                self._stall, self._learned = forecast.stalled, {}

        self._background.run(Thread.BOOKKEEPING, write, then=saved)


def _note(alerts: _Alerts) -> bool:
    for (kind, subject), (message, count) in sorted(alerts.items()):
        Alert.note(kind, subject, message, count)
    return True


def _endangered(forecast: Forecast) -> list[int]:
    """Blocked jobs whose deadline is at risk, because a parent is too late for them."""
    if not Dependency.objects.filter(open=True, needed_by__isnull=False).exists():
        return []
    finishes = {
        id: finish or forecast.at + _LEAST_STUCK
        for id, finish in why.held_parents(forecast).items()
    }
    for row in job_rows.read({*forecast.at_risk, *forecast.running, *forecast.turns}):
        # A parent that anything needs in time has inherited a deadline.
        if row.deadline:
            job = row.for_scheduler()
            expected = explain(forecast, job, forecast.at)
            if expected.finish:
                finishes[row.id] = expected.finish
            elif expected.stuck:  # Take it to wait as long again.
                finishes[row.id] = forecast.at + max(forecast.at - job.ready_at, _LEAST_STUCK)
    return dependencies.endangered(finishes, _MOST_ENDANGERED)
