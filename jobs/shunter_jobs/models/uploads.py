import uuid
from typing import Any

from django.conf import settings
from django.db import models
from django.db.models.functions import Now

from shunter_jobs.models.fields import UNCHECKED, JsonText
from shunter_jobs.models.jobs import Batch, Job


def stored_name(upload: "Upload", _given: Any) -> str:
    return f"shunter/uploads/{upload.pk}"


class Upload(models.Model):
    """A file of jobs or a ZIP of documents, kept between its preview and its acceptance."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    owner = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+"
    )
    name = models.TextField()
    file = models.FileField(upload_to=stored_name)
    key = models.TextField(
        default="", db_default="", blank=True, help_text="What encrypts it, if anything."
    )
    batch = models.ForeignKey(Batch, models.SET_NULL, null=True, blank=True, related_name="+")
    created_at = models.DateTimeField(db_default=Now())


class RowChunk(models.Model):
    """Consecutive rows of the file that a batch came from, as they were written, for its export."""

    batch = models.ForeignKey(Batch, models.CASCADE, related_name="+")
    columns = JsonText()
    rows = models.BinaryField(help_text="Compressed JSON.")


class RowFingerprint(models.Model):
    """A job of a file that was submitted in part, so that the mended file does not run it again."""

    batch = models.ForeignKey(Batch, models.CASCADE, related_name="+")
    job = models.ForeignKey(Job, models.DO_NOTHING, related_name="+", **UNCHECKED)
    value = models.BigIntegerField(db_index=True)
