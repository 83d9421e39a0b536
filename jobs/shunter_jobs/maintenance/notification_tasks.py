from shunter_jobs.maintenance.periodic import PeriodicTask
from shunter_jobs.services.notifications import emails, notices

TASKS: list[PeriodicTask] = [
    (4, notices.tell_of_endings),
    (5, notices.warn_of_deadlines),
    (10, emails.send_due),
    (3600, notices.forget_old),
]
