from shunter_jobs.models.accounts import Account, AuditRecord, GroupQuota, Token
from shunter_jobs.models.alerts import Alert, RejectedJob
from shunter_jobs.models.attempts import Attempt, ChildSlice, Grant, LogPiece, RateStart
from shunter_jobs.models.celery_notes import CeleryNote
from shunter_jobs.models.dispatching import Change, Config, Leader, Snapshot
from shunter_jobs.models.files import FileUse, StoredFile
from shunter_jobs.models.fleet import JobType, TypeVersion, Worker, WorkerGroup
from shunter_jobs.models.history import Ledger, LedgerEntry, OwnedType, Period
from shunter_jobs.models.jobs import Batch, Job
from shunter_jobs.models.logins import Throttle
from shunter_jobs.models.notifications import Notice, Watch
from shunter_jobs.models.pipelines import Dependency, Schedule, StandIn, TreeMember, UniqueKey
from shunter_jobs.models.saved import Checkpoint, Event, Step
from shunter_jobs.models.uploads import RowChunk, RowFingerprint, Upload

__all__ = [
    "Account",
    "Alert",
    "Attempt",
    "AuditRecord",
    "Batch",
    "CeleryNote",
    "Change",
    "Checkpoint",
    "ChildSlice",
    "Config",
    "Dependency",
    "Event",
    "FileUse",
    "Grant",
    "GroupQuota",
    "Job",
    "JobType",
    "Leader",
    "Ledger",
    "LedgerEntry",
    "LogPiece",
    "Notice",
    "OwnedType",
    "Period",
    "RateStart",
    "RejectedJob",
    "RowChunk",
    "RowFingerprint",
    "Schedule",
    "Snapshot",
    "StandIn",
    "Step",
    "StoredFile",
    "Throttle",
    "Token",
    "TreeMember",
    "TypeVersion",
    "UniqueKey",
    "Upload",
    "Watch",
    "Worker",
    "WorkerGroup",
]
