from shunter_jobs.models import files, history, logins, notifications, uploads
from shunter_jobs.models.accounts import Account, AuditRecord, Token
from shunter_jobs.models.alerts import Alert
from shunter_jobs.models.attempts import Attempt, Grant, LogPiece, RateStart
from shunter_jobs.models.dispatching import Change, Config, Leader, Snapshot
from shunter_jobs.models.fleet import JobType, TypeVersion, Worker, WorkerGroup
from shunter_jobs.models.jobs import Batch, Job, Setbacks
from shunter_jobs.models.pipelines import Dependency, Schedule

__all__ = [
    "Account",
    "Alert",
    "Attempt",
    "AuditRecord",
    "Batch",
    "Change",
    "Config",
    "Dependency",
    "Grant",
    "Job",
    "JobType",
    "Leader",
    "LogPiece",
    "RateStart",
    "Schedule",
    "Setbacks",
    "Snapshot",
    "Token",
    "TypeVersion",
    "Worker",
    "WorkerGroup",
    "files",
    "history",
    "logins",
    "notifications",
    "uploads",
]
