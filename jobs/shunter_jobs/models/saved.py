from django.db import models
from django.db.models import Q
from django.db.models.functions import Now

from shunter.protocol.saving import Kind
from shunter_jobs.models.fields import UNCHECKED, JsonText
from shunter_jobs.models.jobs import Batch, Job


class Checkpoint(models.Model):
    """The latest one of a job that has not succeeded."""

    job = models.OneToOneField(
        Job, models.DO_NOTHING, primary_key=True, related_name="+", db_constraint=False
    )
    value = JsonText()
    attempt = models.PositiveIntegerField()
    serial = models.BigIntegerField(help_text="Rises within an attempt.")
    saved_at = models.DateTimeField(db_default=Now())


class Step(models.Model):
    """What a durable job did, or waits for. `shunter.protocol.saving.Entry` describes it."""

    job = models.ForeignKey(Job, models.DO_NOTHING, related_name="steps", **UNCHECKED)
    key = models.TextField(db_collation="C")
    kind = models.TextField(choices=[(kind.value, kind.value) for kind in Kind])
    name = models.TextField(blank=True)
    digest = models.TextField(db_default="", blank=True)
    value = JsonText(null=True, blank=True)
    error = models.TextField(db_default="", blank=True)
    child = models.ForeignKey(
        Job, models.DO_NOTHING, null=True, blank=True, related_name="+", **UNCHECKED
    )
    child_batch = models.ForeignKey(
        Batch, models.DO_NOTHING, null=True, blank=True, related_name="+", **UNCHECKED
    )
    attempt = models.PositiveIntegerField()
    serial = models.BigIntegerField()
    started_at = models.DateTimeField(db_default=Now())
    until = models.DateTimeField(null=True, blank=True, help_text="When a wait ends at the latest.")
    finished_at = models.DateTimeField(null=True, blank=True, help_text="Empty while it waits.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["job", "key"], name="shunter_step_once")]
        indexes = [
            models.Index(fields=["job", "serial"], name="shunter_step_serial"),
            models.Index(
                fields=["job", "until"], condition=Q(finished_at=None), name="shunter_step_open"
            ),
            *(
                models.Index(
                    fields=[column],
                    condition=Q(**{f"{column}__isnull": False}),
                    name=f"shunter_step_{column}",
                )
                for column in ("child", "child_batch")
            ),
        ]


class Event(models.Model):
    """An answer for a `wait_for`, kept until one takes it."""

    job = models.ForeignKey(Job, models.DO_NOTHING, related_name="events", **UNCHECKED)
    name = models.TextField()
    value = JsonText()
    idempotency_key = models.TextField(db_default="", blank=True)
    sent_by = models.TextField(blank=True)
    sent_at = models.DateTimeField(db_default=Now())
    step = models.ForeignKey(
        Step, models.DO_NOTHING, null=True, blank=True, related_name="+", **UNCHECKED
    )

    class Meta:
        indexes = [models.Index(fields=["job", "step", "id"], name="shunter_event_job")]
        constraints = [
            models.UniqueConstraint(
                fields=["job", "idempotency_key"],
                condition=~Q(idempotency_key=""),
                name="shunter_event_once",
            )
        ]
