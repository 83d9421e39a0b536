"""Uploads that are kept between their preview and their acceptance."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryFile
from typing import IO

from django.conf import settings
from django.core.files import File
from django.db.models import QuerySet

from shunter_jobs.models import StoredFile, Upload
from shunter_jobs.queries import access
from shunter_jobs.services.files import encryption, storage

MOST_KEPT = 10  # of one user


def of(user: access.User) -> QuerySet[Upload]:
    return Upload.objects.filter(owner_id=user.pk)


def keep(file: IO[bytes], name: str, user: access.User) -> Upload:
    with storage.outages("store"):
        file.seek(0)
        key = encryption.new_key()
        content = File(encryption.through(key, file), "upload")
        kept = Upload.objects.create(owner_id=user.pk, name=name, file=content, key=key)
        discard(of(user).order_by("-created_at")[MOST_KEPT:])
    return kept


@contextmanager
def opened(upload: Upload) -> Iterator[IO[bytes]]:
    """A ZIP is read out of order, which a remote storage's stream does not allow."""
    stored = StoredFile(name=upload.name, location=upload.file.name, key=upload.key)
    with storage.read(stored) as source:
        if source.seekable():
            yield source
            return
        with TemporaryFile(dir=settings.FILE_UPLOAD_TEMP_DIR) as copy:
            with storage.outages("read"):
                shutil.copyfileobj(source, copy)
            yield copy


def discard(uploads: QuerySet[Upload]) -> None:
    for upload in uploads:
        upload.file.delete(save=False)
        upload.delete()
