"""Removing files that no job or schedule names."""

from contextlib import suppress
from datetime import timedelta

from django.core.files.storage import default_storage
from django.db import transaction
from django.db.models import Exists, OuterRef, Q
from django.db.models.functions import Now

from shunter.protocol import references
from shunter.protocol.states import State
from shunter_jobs.models import FileUse, Schedule, StoredFile, Upload
from shunter_jobs.services.files import storage
from shunter_jobs.services.uploads import previews
from shunter_jobs.store import sql

_AT_ONCE = 200
_AGAIN_IN = timedelta(hours=1)  # for files that a draft, saved progress or a schedule keeps


def remove_unused_files() -> None:
    more = True
    while more:
        with transaction.atomic():
            due = StoredFile.objects.filter(review_at__lte=Now()).values_list("id", flat=True)
            ids = list(due.select_for_update(skip_locked=True)[:_AT_ONCE])
            markers = _review(ids) if ids else []
        for marker in markers:
            storage.settle(marker)
        more = len(ids) == _AT_ONCE


def remove_stray_bytes() -> None:
    """What a crash or a rollback left in the storage."""
    before = (sql.now() - storage.UNUSED_FOR).timestamp()
    with suppress(FileNotFoundError):  # No file has been stored yet.
        for name in default_storage.listdir(storage.MARKERS)[1]:
            marked_at = name.partition("-")[0]
            if marked_at.isdecimal() and int(marked_at) < before:
                storage.settle(f"{storage.MARKERS}/{name}")


def remove_abandoned_uploads() -> None:
    """Those that were previewed and then left."""
    previews.discard(Upload.objects.filter(created_at__lt=Now() - storage.UNUSED_FOR))


def _review(ids: list[str]) -> list[str]:
    """Delete the rows of those that nothing keeps, and give the markers of their bytes."""
    Role = FileUse.Role
    drafts = FileUse.objects.filter(file__in=ids).exclude(role__in=[Role.INPUT, Role.RESULT])
    # Saved progress outlasts a failure, for a retry.
    over = Q(role=Role.DRAFT, job__finished_at__isnull=False) | Q(job__state=State.SUCCEEDED)
    drafts.filter(over).delete()
    files = StoredFile.objects.filter(id__in=ids)
    arguments = list(Schedule.objects.values_list("args", flat=True))
    scheduled = Q(id__in={each["$file"] for each in references.find(arguments)} & set(ids))
    used = scheduled | Exists(FileUse.objects.filter(file=OuterRef("id")))
    markers = [storage.mark(file.location) for file in files.filter(~used)]
    files.filter(~used).delete()
    files.update(review_at=None)
    files.filter(scheduled | Q(id__in=drafts.values("file"))).update(review_at=Now() + _AGAIN_IN)
    return markers
