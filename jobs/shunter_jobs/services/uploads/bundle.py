"""Gathering the files of one upload, as they arrive, into one temporary file."""

import shutil
import zipfile
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import PurePosixPath
from tempfile import TemporaryFile
from typing import IO, Self

from django.conf import settings

from shunter import limits
from shunter.errors import InvalidInput
from shunter.parsing.wording import quote
from shunter.protocol.references import CHUNK
from shunter.protocol.spec import TypeSpec
from shunter_jobs.services.files import storage
from shunter_jobs.services.uploads import archive
from shunter_jobs.services.uploads.documents import Document, file_arguments


def most_bytes(specs: Iterable[TypeSpec]) -> int:
    """What an upload for one of these types may take."""
    return limits.DOCUMENTS_BYTES if any(map(file_arguments, specs)) else limits.UPLOAD_BYTES


class Bundle:
    """One file stays as it is. Several become a ZIP, and a ZIP among them adds its own files."""

    def __init__(self) -> None:
        self._files = ExitStack()
        self._latest, self._whole = self._temporary(), self._temporary()
        self._latest_path: str | None = None
        self._zip: zipfile.ZipFile | None = None
        self._paths: set[str] = set()
        self._size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # On a full disk, closing fails as the writing did.
            self._files.close()

    def start(self, path: str) -> IO[bytes]:
        """Where to write the next file's bytes."""
        self._pack_latest()
        self._latest_path = path
        self._latest.seek(0)
        self._latest.truncate()
        return self._latest

    def finish(self) -> tuple[IO[bytes], str]:
        """The whole, and a name for it."""
        if self._latest_path is None:
            raise InvalidInput("Choose a file to upload. A folder must have a file in it.")
        if self._zip is None:
            return self._latest, PurePosixPath(self._latest_path).name
        with storage.outages("store"):
            self._pack_latest()
            self._zip.close()
        first, *others = {path.partition("/")[0] for path in self._paths} or {""}
        return self._whole, f"{len(self._paths):,} files" if others else first

    def _pack_latest(self) -> None:
        if self._latest_path is None:
            return
        if self._zip is None:
            self._zip = self._files.enter_context(zipfile.ZipFile(self._whole, "w"))
            self._zip.comment = archive.MADE_HERE
        if archive.is_system_file(self._latest_path):
            return
        path = archive.check_path(self._latest_path)
        if "/" in path or not path.lower().endswith(".zip"):
            self._add(self._zip, path, archive.whole(self._latest, path))
            return
        for document in archive.unpack(self._latest, path):
            self._add(self._zip, f"{PurePosixPath(path).stem}/{document.path}", document)

    def _add(self, target: zipfile.ZipFile, path: str, document: Document) -> None:
        if path in self._paths:
            raise InvalidInput(f"Two files are called {quote(path)}. Rename one of them.")
        self._paths.add(path)
        self._size += document.size
        archive.check_totals(len(self._paths), self._size)
        entry = zipfile.ZipInfo(path)
        entry.file_size = document.size
        with document.open() as source, target.open(entry, "w") as sink:
            shutil.copyfileobj(source, sink, CHUNK)

    def _temporary(self) -> IO[bytes]:
        return self._files.enter_context(TemporaryFile(dir=settings.FILE_UPLOAD_TEMP_DIR))
