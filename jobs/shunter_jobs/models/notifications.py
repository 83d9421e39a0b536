from django.conf import settings
from django.db import models
from django.db.models import Q
from django.db.models.functions import Now

from shunter_jobs.models.jobs import Batch, Job


class _AboutWork(models.Model):
    """For one user, about a job or a batch."""

    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    job = models.ForeignKey(
        Job, models.DO_NOTHING, null=True, blank=True, related_name="+", db_constraint=False
    )
    batch = models.ForeignKey(Batch, models.CASCADE, null=True, blank=True, related_name="+")

    class Meta:
        abstract = True


class Watch(_AboutWork):
    """A request to be notified when it and its descendants have ended. It is then deleted."""

    warned = models.BooleanField(db_default=False, help_text="Of a deadline at risk.")
    awaited = models.BigIntegerField(
        null=True, blank=True, help_text="A descendant that was unfinished at the last look."
    )

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["job", "batch"], nulls_distinct=False, name="shunter_watch_once"
            )
        ]

    def __str__(self) -> str:
        return f"Watch {self.pk}"


class Notice(_AboutWork):
    label = models.TextField(help_text="A final state, or `at_risk`.")
    title = models.TextField()
    detail = models.TextField(blank=True)
    created_at = models.DateTimeField(db_default=Now(), db_index=True)
    read = models.BooleanField(db_default=False)
    email_at = models.DateTimeField(null=True, blank=True, db_default=Now(), help_text="Next try.")

    class Meta:
        indexes = [
            models.Index(fields=["owner", "id"], name="shunter_notice_owner"),
            models.Index(
                fields=["owner", "id"], condition=Q(read=False), name="shunter_notice_unread"
            ),
            models.Index(
                fields=["email_at"],
                condition=Q(email_at__isnull=False),
                name="shunter_notice_unsent",
            ),
        ]

    def __str__(self) -> str:
        return self.title
