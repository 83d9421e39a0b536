from django.db import models
from django.db.models.functions import Now

from shunter_jobs.models.fields import JsonText


class CeleryNote(models.Model):
    """What Celery knows of a task and a job has no column for.

    That is an exception's class and arguments, a custom state, a saved group, or the fate of a
    step that never became a job. Most tasks have none.
    """

    task_id = models.TextField(primary_key=True)
    meta = JsonText(null=True)
    revoked = models.BooleanField(default=False)
    # The attempt that wrote it.
    job_id = models.BigIntegerField(null=True, db_index=True)
    attempt = models.PositiveIntegerField(null=True)
    written_at = models.DateTimeField(db_default=Now())
