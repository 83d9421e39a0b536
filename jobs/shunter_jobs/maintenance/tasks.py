from shunter_jobs.maintenance import alert_delivery, alerts, retention, sampling
from shunter_jobs.maintenance.periodic import PeriodicTask
from shunter_jobs.store import arrivals, rollup

TASKS: list[PeriodicTask] = [
    (5, rollup.roll_up),
    (5, arrivals.count_submitted),
    (5, sampling.sample_load),
    (15, alerts.review),
    (5, alert_delivery.send_due),
    (300, sampling.add_up_files),
    (10, retention.Pruner().prune),
]
