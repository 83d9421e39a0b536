from django.conf import settings
from django.db import models

from shunter_jobs.models.fields import UNCHECKED


class Period(models.Model):
    """The totals of one stretch of time. Charts and reports read these, never the jobs."""

    seconds = models.PositiveIntegerField()
    start = models.DateTimeField()
    totals = models.BinaryField()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["seconds", "start"], name="shunter_period_once")
        ]


class Ledger(models.Model):
    """How far the periods reach, and their sum. Whoever writes a period locks this one row."""

    last_attempt = models.BigIntegerField(default=0)
    uncounted_jobs = models.TextField(
        db_default="{[1,)}", help_text="A multirange of the ids not yet counted as submitted."
    )
    totals = models.BinaryField(default=b"{}", help_text="All that was ever added.")
    withdrawn = models.BinaryField(db_default=b"{}", help_text="All that retries took back.")
    file_bytes = models.BigIntegerField(
        db_default=0, help_text="Of all stored files, when last added up."
    )


class LedgerEntry(models.Model):
    """A failure or a cancel that is yet to be added to the totals, or withdrawn after a retry.

    A trigger on the job table writes these, with the job's values at the time.
    """

    withdraws = models.BooleanField()
    job_id = models.BigIntegerField()
    type = models.TextField()
    state = models.TextField()
    error = models.TextField()
    priority = models.PositiveSmallIntegerField()
    attempts_ended = models.PositiveIntegerField()
    ready_at = models.DateTimeField()
    started_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField()
    deadline = models.DateTimeField(null=True)


class OwnedType(models.Model):
    """A type that a user has had a job of. The job table has no index to tell that."""

    owner = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.DO_NOTHING, related_name="+", **UNCHECKED
    )
    type = models.TextField()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["owner", "type"], name="shunter_ownedtype_once")
        ]
