from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import F, Q
from django.db.models.functions import Now

from shunter_jobs.models.jobs import Job


class Alert(models.Model):
    """Something that an operator should know. Like events share one row until it is closed."""

    class Kind(models.TextChoices):
        REJECTION = "rejection", "Rejection"
        STALL = "stall", "Stall"
        LOST_WORKER = "lost_worker", "Lost worker"
        NO_DISPATCHER = "no_dispatcher", "No dispatcher"
        OVERRUN = "overrun", "Far overrun"
        FAILURE = "failure", "Failure"
        VERSION_MISMATCH = "version_mismatch", "Version mismatch"

    kind = models.TextField(choices=Kind)
    subject = models.TextField(blank=True, help_text="What like events have in common.")
    message = models.TextField()
    count = models.PositiveBigIntegerField(default=1)
    first_at = models.DateTimeField("first seen", db_default=Now())
    last_at = models.DateTimeField("last seen", db_default=Now())
    closed_at = models.DateTimeField("closed", null=True, blank=True)

    due_at = models.DateTimeField(
        null=True, blank=True, db_default=Now(), help_text="When to try to send it."
    )
    reached = ArrayField(
        models.TextField(), db_default=[], help_text="The destinations that have it already."
    )
    sent_at = models.DateTimeField("sent", null=True, blank=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["kind", "subject"], condition=Q(closed_at=None), name="shunter_alert_once"
            )
        ]
        indexes = [
            models.Index(
                fields=["due_at"], condition=Q(due_at__isnull=False), name="shunter_alert_due"
            ),
            models.Index(fields=["sent_at"], name="shunter_alert_sent"),
        ]

    def __str__(self) -> str:
        return self.message

    @classmethod
    def note(cls, kind: Kind, subject: str, message: str, count: int = 1) -> None:
        """Count an event. With a `count` of 0, say that a condition still holds."""
        cls.objects.update_or_create(
            kind=kind,
            subject=subject,
            closed_at=None,
            defaults={"message": message, "count": F("count") + count, "last_at": Now()},
            create_defaults={"message": message, "count": count or 1},
        )

    @classmethod
    def close(cls, kind: Kind, subject: str = "") -> None:
        cls.objects.filter(kind=kind, subject=subject, closed_at=None).update(closed_at=Now())


class RejectedJob(Job):
    """Gives the rejected queue its own place in the admin."""

    class Meta:
        proxy = True
        default_permissions = ()
