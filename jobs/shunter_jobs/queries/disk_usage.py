"""How much is stored, and a retention period that would keep it modest."""

from dataclasses import dataclass

from django.db.models import Count, Sum

from shunter.parsing.units import format_bytes
from shunter_jobs.models import Config, Job, Ledger, StoredFile
from shunter_jobs.store import lookups, sql

MODEST_BYTES = 20 * 2**30
FILES_ADDED_UP = 2_000
_PERIODS = (365, 90, 30, 7, 3, 1)  # days


@dataclass(frozen=True)
class Storage:
    size: int
    daily_growth: float
    retention_days: float | None
    files: int = 0  # their part of `size`

    @property
    def suggested_days(self) -> int:
        return next((days for days in _PERIODS if days * self.daily_growth <= MODEST_BYTES), 1)

    @property
    def needs_period(self) -> bool:
        return self.retention_days is None and self.size > MODEST_BYTES

    @property
    def summary(self) -> str:
        tables, files = format_bytes(self.size - self.files), format_bytes(self.files)
        size = f"Shunter's tables take {tables}, and its files {files}."
        if self.retention_days is not None:
            return f"{size} Finished jobs are deleted after {_days(self.retention_days)}."
        if not self.daily_growth:
            return f"{size} Nothing is deleted until a retention period is set."
        return (
            f"{size} Nothing is deleted. A retention period of {_days(self.suggested_days)} would "
            f"keep about {format_bytes(self.suggested_days * self.daily_growth)} at this rate."
        )


def measure() -> Storage:
    tables, now = lookups.table_bytes(), sql.now()
    files = _file_bytes()
    size = tables + files
    oldest = Job.objects.order_by("id").values_list("created_at", flat=True).first()
    growth = size / max((now - oldest).total_seconds() / 86_400, 1) if oldest else 0
    return Storage(size, growth, Config.current().retention_days, files)


def _file_bytes() -> int:
    """Exact for a few files. Many are added up every few minutes."""
    some = StoredFile.objects.values("size")[:FILES_ADDED_UP]
    found = some.aggregate(count=Count("*"), bytes=Sum("size", default=0))
    if found["count"] < FILES_ADDED_UP:
        return int(found["bytes"])
    return max(
        int(found["bytes"]), Ledger.objects.values_list("file_bytes", flat=True).first() or 0
    )


def _days(count: float) -> str:
    return "1 day" if count == 1 else f"{count:g} days"
