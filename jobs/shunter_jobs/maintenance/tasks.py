"""The services that the leading dispatcher runs beside its loop."""

from collections.abc import Callable
from functools import wraps

from django.db.models.functions import Now

from shunter_jobs.maintenance import (
    alert_delivery,
    alerts,
    retention,
    sampling,
    task_failures,
    unused_files,
)
from shunter_jobs.maintenance.periodic import PeriodicTask
from shunter_jobs.models import RateStart
from shunter_jobs.services import schedules
from shunter_jobs.services.notifications import emails, notices
from shunter_jobs.store import arrivals, rollup, sql
from shunter_jobs.store.lease import Lease


def of_leader(lease: Lease) -> list[PeriodicTask]:
    """None runs once another dispatcher leads.

    Those that decide something do so in a fenced transaction. The others may be under way during
    a takeover, and are safe to run twice at once.
    """

    def while_leading(task: Callable[[], object]) -> Callable[[], object]:
        @wraps(task)
        def run() -> None:
            with lease.fenced():
                pass
            task()

        return run

    def fire_schedules() -> None:
        schedules.fire(sql.now(), lease.fenced)

    repeatable: list[PeriodicTask] = [
        (5, rollup.roll_up),
        (5, arrivals.count_submitted),
        (5, sampling.sample_load),
        (300, sampling.add_up_files),
        (5, alert_delivery.send_due),
        (4, notices.tell_of_endings),
        (5, notices.warn_of_deadlines),
        (10, emails.send_due),
        (3600, notices.forget_old),
        (60, _forget_past_starts),
        (60, unused_files.remove_unused_files),
        (3600, unused_files.remove_stray_bytes),
        (3600, unused_files.remove_abandoned_uploads),
    ]
    return [
        (1, fire_schedules),
        (15, lease.fenced()(alerts.review)),
        (0.5, task_failures.FailureFollower(lease.fenced).submit_helpers),
        (10, retention.Pruner(lease.fenced).prune),
        *((period, while_leading(task)) for period, task in repeatable),
    ]


def _forget_past_starts() -> None:
    RateStart.objects.filter(until__lte=Now()).delete()
