"""Uploads that are kept between their preview and their acceptance."""

from django.db.models import QuerySet

from shunter_jobs.models import Upload
from shunter_jobs.queries import access

MOST_KEPT = 10  # of one user


def of(user: access.User) -> QuerySet[Upload]:
    return Upload.objects.filter(owner_id=user.pk)


def discard(uploads: QuerySet[Upload]) -> None:
    for upload in uploads:
        upload.file.delete(save=False)
        upload.delete()


def discard_oldest(user: access.User) -> None:
    discard(of(user).order_by("-created_at")[MOST_KEPT:])
