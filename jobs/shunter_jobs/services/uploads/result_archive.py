"""A batch's result files and its export, as one ZIP that is written while it is sent."""

import io
import re
import zipfile
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import IO, Any

from django.http import StreamingHttpResponse
from django.utils import timezone
from django.utils.http import content_disposition_header

from shunter.errors import InvalidInput, NotFound
from shunter.protocol import references
from shunter_jobs.models import Batch, StoredFile
from shunter_jobs.services.files import storage
from shunter_jobs.services.uploads import export
from shunter_jobs.services.uploads.outcomes import Entry, Outcomes
from shunter_jobs.store import sql

CONTENT_TYPE = "application/zip"
MOST_FILES = 200_000
MISSING = "missing-files.txt"


def download(batch: Batch) -> StreamingHttpResponse:
    """Every query is made before the first byte is sent."""
    outcomes, export_name = Outcomes(batch), f"batch-{batch.pk}.csv"
    paths = _Paths(export_name, MISSING)
    table = export.write(outcomes, map(paths.add_results, outcomes), "csv")
    stored = {
        file.pk: file
        for ids in sql.chunks(set(paths.file_ids.values()))
        for file in StoredFile.objects.filter(id__in=ids).only("name", "size", "location", "key")
    }
    files = {path: stored.get(id) for path, id in paths.file_ids.items()}
    headers = {
        "Content-Disposition": str(content_disposition_header(True, f"batch-{batch.pk}.zip")),
        "Cache-Control": "private, no-store",
    }
    stream = _ZipStream(timezone.localtime().timetuple()[:6])
    return StreamingHttpResponse(
        stream.of(export_name, table, files), content_type=CONTENT_TYPE, headers=headers
    )


class _Paths:
    """Names each result after its input: `may/a.txt` and `words.csv` give `may/a-words.csv`."""

    def __init__(self, *reserved: str) -> None:
        self.file_ids: dict[str, str] = {}
        self._uses = dict.fromkeys(reserved, 1)  # by path, in lower case as Windows compares them

    def add_results(self, entry: Entry) -> Entry:
        *folders, name = map(references.safe_name, re.split(r"[/\\]", entry.row.document))
        stem = PurePosixPath(name).stem if entry.row.document else f"job-{entry.id}"
        for id, file in {each["$file"]: each for each in references.find(entry.result)}.items():
            own = file["name"]
            is_named = entry.row.document and (
                _is_named_after(own, stem) or own.endswith(f"-{name}")
            )
            new_name = references.safe_name(own if is_named else f"{stem}-{own}")
            path = self._unused("/".join([*folders, new_name]))
            self.file_ids[path] = id
            entry.files.append(path)
        if len(self.file_ids) > MOST_FILES:
            raise InvalidInput(
                f"The results have more than {MOST_FILES:,} files, the limit for one ZIP. "
                "Save them with `shunter download --batch`."
            )
        return entry

    def _unused(self, wanted: str) -> str:
        path, suffix = wanted, PurePosixPath(wanted).suffix
        while path.casefold() in self._uses:
            self._uses[wanted.casefold()] += 1
            path = f"{wanted.removesuffix(suffix)}-{self._uses[wanted.casefold()]}{suffix}"
        self._uses[path.casefold()] = 1
        return path


def _is_named_after(name: str, stem: str) -> bool:
    return name.startswith(stem) and not name[len(stem) :][:1].isalnum()


class _ZipStream(io.RawIOBase):
    """It cannot seek, so `ZipFile` writes each size after its file's bytes."""

    def __init__(self, date_time: Any) -> None:
        self._date_time = date_time
        self._unsent = bytearray()

    def write(self, data: Any) -> int:
        self._unsent += data
        return len(data)

    def of(
        self, export_name: str, table: IO[bytes], files: dict[str, StoredFile | None]
    ) -> Iterator[bytes]:
        missing = []
        with table, zipfile.ZipFile(self, "w") as archive:
            size = table.seek(0, io.SEEK_END)
            table.seek(0)
            yield from self._add(archive, export_name, table, size)
            for path, file in files.items():
                try:
                    if file is None:
                        raise NotFound
                    with storage.read(file) as source:
                        yield from self._add(archive, path, source, file.size)
                except NotFound:  # It is too late to answer with an error.
                    missing.append(path)
            if missing:
                lines = ["These files are missing from the site's storage:", *missing, ""]
                archive.writestr(MISSING, "\n".join(lines))
        yield bytes(self._unsent)

    def _add(
        self, archive: zipfile.ZipFile, path: str, source: IO[bytes], size: int
    ) -> Iterator[bytes]:
        entry = zipfile.ZipInfo(path, self._date_time)
        entry.file_size, entry.external_attr = size, 0o644 << 16
        with archive.open(entry, "w") as sink:
            while chunk := source.read(references.CHUNK):
                sink.write(chunk)
                if len(self._unsent) >= references.CHUNK:
                    yield bytes(self._unsent)
                    self._unsent.clear()
