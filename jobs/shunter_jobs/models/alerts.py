from django.db import models
from django.db.models import F, Q
from django.db.models.functions import Now


class Alert(models.Model):
    """Something that an operator should know. Like events share one row until it is closed."""

    class Kind(models.TextChoices):
        REJECTION = "rejection"
        STALL = "stall"
        LOST_WORKER = "lost_worker"
        NO_DISPATCHER = "no_dispatcher"
        OVERRUN = "overrun"
        FAILURE = "failure"

    kind = models.TextField(choices=Kind)
    subject = models.TextField(blank=True, help_text="What like events have in common.")
    message = models.TextField()
    count = models.PositiveIntegerField(default=1)
    first_at = models.DateTimeField(db_default=Now())
    last_at = models.DateTimeField(db_default=Now())
    sent_at = models.DateTimeField(null=True, blank=True)
    closed_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["kind", "subject"], condition=Q(closed_at=None), name="shunter_alert_once"
            )
        ]

    def __str__(self) -> str:
        return self.message

    @classmethod
    def note(cls, kind: Kind, subject: str, message: str, count: int = 1) -> None:
        cls.objects.update_or_create(
            kind=kind,
            subject=subject,
            closed_at=None,
            defaults={"message": message, "count": F("count") + count, "last_at": Now()},
            create_defaults={"message": message, "count": count},
        )

    @classmethod
    def close(cls, kind: Kind, subject: str = "") -> None:
        cls.objects.filter(kind=kind, subject=subject, closed_at=None).update(closed_at=Now())
