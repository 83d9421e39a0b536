from shunter_jobs import retention
from shunter_jobs.housekeeping import Chore
from shunter_jobs.monitoring import alerts, load, rollup, sending

CHORES: list[Chore] = [
    (5, rollup.roll_up),
    (5, load.sample),
    (15, alerts.review),
    (5, sending.send_due),
    (10, retention.Pruner().prune),
]
