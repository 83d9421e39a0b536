"""Removing files that were previewed and then left."""

from datetime import timedelta

from django.db.models.functions import Now

from shunter_jobs.maintenance.periodic import PeriodicTask
from shunter_jobs.models import Upload
from shunter_jobs.services.uploads import previews

KEPT_FOR = timedelta(days=1)


def remove_abandoned_uploads() -> None:
    previews.discard(Upload.objects.filter(created_at__lt=Now() - KEPT_FOR))


TASKS: list[PeriodicTask] = [(3_600, remove_abandoned_uploads)]
