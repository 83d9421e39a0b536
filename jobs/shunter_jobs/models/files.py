from django.conf import settings
from django.db import models
from django.db.models import Q
from django.db.models.functions import Now

from shunter.protocol.references import Reference
from shunter_jobs.models.fields import UNCHECKED
from shunter_jobs.models.jobs import Job


class StoredFile(models.Model):
    """The id is a hash of the owner, the name and the bytes, so storing again changes nothing."""

    id = models.TextField(primary_key=True)
    owner = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.PROTECT, null=True, blank=True, related_name="+"
    )
    name = models.TextField()
    size = models.BigIntegerField()
    location = models.TextField(unique=True, help_text="Its name in the storage.")
    key = models.TextField(
        default="", db_default="", blank=True, help_text="What encrypts it, if anything."
    )
    created_at = models.DateTimeField(db_default=Now())
    review_at = models.DateTimeField(
        null=True, blank=True, help_text="When it goes, unless a job names it by then."
    )

    class Meta:
        indexes = [
            models.Index(
                fields=["review_at"],
                condition=Q(review_at__isnull=False),
                name="shunter_file_review",
            )
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def reference(self) -> Reference:
        return {"$file": self.pk, "name": self.name, "size": self.size}


class FileUse(models.Model):
    """It keeps the file stored, and lets the job's attempts read it and pass it on."""

    class Role(models.TextChoices):
        INPUT = "input"
        RESULT = "result"
        DRAFT = "draft"  # stored by an attempt, and kept only while the job is unfinished
        # These two are kept until the job has succeeded.
        CHECKPOINT = "checkpoint"
        STEP = "step"

    job = models.ForeignKey(Job, models.DO_NOTHING, related_name="+", **UNCHECKED)
    file = models.ForeignKey(StoredFile, models.DO_NOTHING, related_name="uses", db_index=False)
    role = models.TextField(choices=Role)

    class Meta:
        indexes = [models.Index(fields=["file", "role"], name="shunter_fileuse_file")]
        constraints = [
            models.UniqueConstraint(fields=["job", "file", "role"], name="shunter_fileuse_once")
        ]
