from copy import copy
from typing import Self

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models.functions import Now

from shunter.protocol.states import Outcome
from shunter_jobs.models.fields import UNCHECKED, JsonText
from shunter_jobs.models.fleet import Worker
from shunter_jobs.models.jobs import Job


class Grant(models.Model):
    """Permission for one worker to run a job, or several. It stands for the attempts under way."""

    id = models.BigIntegerField(primary_key=True)
    worker = models.ForeignKey(Worker, models.DO_NOTHING, related_name="grants", **UNCHECKED)
    job_ids = ArrayField(models.BigIntegerField())
    cpus = models.FloatField()
    memory = models.BigIntegerField()
    resources = JsonText()
    expected_seconds = models.FloatField(help_text="For each job.")
    granted_at = models.DateTimeField(db_default=Now())
    progress = models.FloatField(null=True, blank=True)
    progress_note = models.TextField(db_default="", blank=True)
    process = models.BigIntegerField(
        null=True, blank=True, help_text="Grants in one shared process hold their resources once."
    )
    progress_by_job = models.JSONField(
        db_default={}, blank=True, help_text="In a shared process: each one's fraction and note."
    )

    def for_job(self, job: int) -> Self:
        """With that job's own progress, if it has any."""
        if str(job) not in self.progress_by_job:
            return self
        own = copy(self)
        own.progress, own.progress_note = self.progress_by_job[str(job)]
        return own


class RateStart(models.Model):
    """Starts that still count against a rate, kept so that it holds across a takeover."""

    grant_id = models.BigIntegerField(primary_key=True)
    limit = JsonText()
    count = models.PositiveIntegerField()
    at = models.DateTimeField()
    until = models.DateTimeField(db_index=True)


class Attempt(models.Model):
    """An attempt that has ended. It is written once, together with what it did to its job."""

    job = models.ForeignKey(Job, models.DO_NOTHING, related_name="attempts", **UNCHECKED)
    number = models.PositiveIntegerField()
    worker = models.ForeignKey(Worker, models.DO_NOTHING, related_name="+", **UNCHECKED)
    outcome = models.TextField(choices=[(outcome.value, outcome.value) for outcome in Outcome])
    started_at = models.DateTimeField()
    finished_at = models.DateTimeField()
    seconds = models.FloatField()
    expected_seconds = models.FloatField()
    cpus = models.FloatField(help_text="Reserved.")
    cpu_seconds = models.FloatField(null=True, blank=True)
    memory = models.BigIntegerField(help_text="Reserved.")
    peak_memory = models.BigIntegerField(null=True, blank=True)
    error = models.TextField(blank=True)
    traceback = models.TextField(blank=True)
    lost_grant = models.BigIntegerField(
        null=True, blank=True, help_text="Of a lost attempt, whose success may yet be reported."
    )

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["job", "number"], name="shunter_attempt_once")
        ]

    def __str__(self) -> str:
        return f"Attempt {self.number} of job {self.job_id}"


class ChildSlice(models.Model):
    """A part of what an attempt submitted, kept until its outcome is recorded."""

    job = models.ForeignKey(Job, models.DO_NOTHING, related_name="+", **UNCHECKED)
    grant_id = models.BigIntegerField()
    position = models.PositiveIntegerField()
    data = models.BinaryField()

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["job", "grant_id", "position"], name="shunter_childslice_once"
            )
        ]


class LogPiece(models.Model):
    job = models.ForeignKey(Job, models.DO_NOTHING, related_name="log", **UNCHECKED)
    attempt = models.PositiveIntegerField()
    position = models.BigIntegerField()
    text = models.TextField()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["job", "attempt", "position"], name="shunter_log_once")
        ]
