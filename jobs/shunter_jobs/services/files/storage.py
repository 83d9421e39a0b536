"""Putting files into Django's default storage, and taking them out.

A storage joins no transaction. So bytes are never written or disowned without first leaving a
marker, and a periodic task later deletes marked bytes that no row names.
"""

import hashlib
import logging
import secrets
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import datetime, timedelta
from typing import IO, Any

from django import db
from django.conf import settings
from django.core.files import File
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
from django.db.models import Sum
from django.db.models.functions import Now

from shunter import limits
from shunter.errors import Forbidden, InvalidInput, NotFound, ShunterError, Unavailable
from shunter.parsing.units import format_bytes
from shunter.parsing.wording import quote
from shunter.protocol.references import CHUNK, Reference, check_size, is_id, safe_name
from shunter_jobs.models import StoredFile
from shunter_jobs.queries import access
from shunter_jobs.services.files import encryption
from shunter_jobs.store import sql

log = logging.getLogger(__name__)

UNUSED_FOR = timedelta(days=1)
MARKERS = "shunter/markers"

Opener = Callable[[], AbstractContextManager[IO[bytes]]]

_AT_ONCE = 500


def check_room(owner: access.User, name: str, size: int) -> None:
    check_size(name, size)
    if access.is_operator(owner):
        return
    unused = StoredFile.objects.filter(owner=owner, review_at__isnull=False, uses=None)
    if unused.aggregate(all=Sum("size", default=0))["all"] + size > limits.UNUSED_FILE_BYTES:
        raise Forbidden(
            f"This would leave you with over {format_bytes(limits.UNUSED_FILE_BYTES)} of files "
            "that no job names. Submit their jobs, or wait a day for them to be removed."
        )


def store(source: Any, size: int, name: str, owner_id: Any) -> StoredFile:
    """Keep what `source.read` gives, which has to be `size` bytes."""
    name = safe_name(name)
    check_size(name, size)
    digest = _digest(name, owner_id)
    # Storages may rewind what they are given, and must never see half a file.
    with outages("store"), tempfile.TemporaryFile(dir=settings.FILE_UPLOAD_TEMP_DIR) as whole:
        while whole.tell() <= size and (chunk := _read(source)):
            digest.update(chunk)
            whole.write(chunk)
        if whole.tell() != size:
            raise InvalidInput(f"{quote(name)} was cut short or changed. Send it again.")
        file = StoredFile(id=digest.hexdigest()[:32], owner_id=owner_id, name=name, size=size)
        _keep([(file, lambda: nullcontext(whole))])
    return file


def store_many(files: Iterable[tuple[Reference, Opener]], owner_id: Any) -> None:
    """Files that cannot change any more, each with what `reference_for` gave for it."""
    rows = (
        (
            StoredFile(id=file["$file"], owner_id=owner_id, name=file["name"], size=file["size"]),
            opened,
        )
        for file, opened in files
    )
    with outages("store"):
        for chunk in sql.chunks(rows, _AT_ONCE):
            _keep(chunk)


def reference_for(source: IO[bytes], name: str, owner_id: Any) -> Reference:
    """The reference that `store` would give for these bytes. Nothing is stored."""
    name, size = safe_name(name), 0
    digest = _digest(name, owner_id)
    while chunk := source.read(CHUNK):
        digest.update(chunk)
        size += len(chunk)
    return {"$file": digest.hexdigest()[:32], "name": name, "size": size}


def find(id: str, user: access.User) -> StoredFile:
    files = StoredFile.objects.all()
    visible = files if access.is_operator(user) else files.filter(owner=user)
    if is_id(id) and (file := visible.filter(id=id).first()):
        return file
    raise NotFound(f"There is no file {quote(id)}.")


def read(file: StoredFile) -> IO[bytes]:
    """The bytes as a stream, which may not be seekable."""
    with outages("read"):
        try:
            opened: Any = default_storage.open(file.location)
        except FileNotFoundError:
            log.error("The storage lacks %s.", file.location)
            raise NotFound(
                f"The bytes of {quote(file.name)} are missing from the site's storage. "
                "Every process of the site must use the same one. Tell an operator."
            ) from None
        stream: IO[bytes] = _s3_body(opened) if hasattr(opened, "obj") else opened
        return encryption.through(file.key, stream)


def mark(location: str, now: datetime | None = None) -> str:
    key = location.rpartition("/")[2]
    return default_storage.save(
        f"{MARKERS}/{(now or sql.now()).timestamp():.0f}-{key}", ContentFile(b"")
    )


def settle(marker: str) -> None:
    location = _location(marker.rpartition("-")[2][:32])
    if not StoredFile.objects.filter(location=location).exists():
        default_storage.delete(location)
    default_storage.delete(marker)


def _digest(name: str, owner_id: Any) -> "hashlib._Hash":
    return hashlib.sha256(f"{owner_id}/{name}/".encode())


def _keep(files: list[tuple[StoredFile, Opener]]) -> None:
    review_at = Now() + UNUSED_FOR
    same = StoredFile.objects.filter(id__in=[file.pk for file, _ in files])
    known = same.in_bulk() if same.update(review_at=review_at) else {}
    new, now = [], sql.now()
    for file, opened in files:
        file.review_at = review_at
        if (old := known.get(file.pk)) and default_storage.exists(old.location):
            file.location, file.key = old.location, old.key
            continue
        file.location, file.key = _location(secrets.token_hex(16)), encryption.new_key()
        marker = mark(file.location, now)
        try:
            with opened() as source:
                source.seek(0)
                content = File(encryption.through(file.key, source))
                content.size = file.size
                default_storage.save(file.location, content)
        except OSError:
            settle(marker)  # At once, or the fragment would keep a full disk full for a day.
            raise
        new.append(file)
    StoredFile.objects.bulk_create(
        new,
        update_conflicts=True,
        unique_fields=["id"],
        update_fields=["location", "key", "review_at"],
    )


@contextmanager
def outages(verb: str) -> Iterator[None]:
    """Each storage has errors of its own. Callers wait out `Unavailable`."""
    try:
        yield
    except (ShunterError, db.Error):
        raise
    except Exception as error:
        log.error("Cannot %s a file: %r", verb, error)
        cause = getattr(error, "strerror", None) or "its storage fails"
        raise Unavailable(f"The site cannot {verb} files ({cause}). Tell an operator.") from None


def _s3_body(opened: Any) -> Any:
    """The S3 file of django-storages would fetch the whole object into memory first."""
    parameters = default_storage.get_object_parameters(opened.name)  # type: ignore[attr-defined]
    for_reading = ("SSECustomer", "RequestPayer", "ExpectedBucketOwner")
    given = {name: value for name, value in parameters.items() if name.startswith(for_reading)}
    return opened.obj.get(**given)["Body"]


def _location(key: str) -> str:
    return f"shunter/files/{key[:2]}/{key}"


def _read(source: Any) -> bytes:
    try:
        return bytes(source.read(CHUNK))
    except OSError:  # The sender has gone.
        return b""
