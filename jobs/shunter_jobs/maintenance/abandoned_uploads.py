"""Removing files that were previewed and then left."""

from datetime import timedelta

from django.db.models import QuerySet
from django.db.models.functions import Now

from shunter_jobs.maintenance.periodic import PeriodicTask
from shunter_jobs.models import Upload

KEPT_FOR = timedelta(days=1)


def discard(uploads: QuerySet[Upload]) -> None:
    for upload in uploads:
        upload.file.delete(save=False)
        upload.delete()


def remove_abandoned_uploads() -> None:
    discard(Upload.objects.filter(created_at__lt=Now() - KEPT_FOR))


TASKS: list[PeriodicTask] = [(3_600, remove_abandoned_uploads)]
