"""Reading a request that brings one file or thousands.

Django's own form parser takes a hundred files, keeps each open, and drops their folders.
"""

import io
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from django.http import HttpRequest, QueryDict, UnreadablePostError
from multipart import (  # type: ignore[import-untyped]
    MultipartError,
    MultipartSegment,
    PushMultipartParser,
)

from shunter import limits
from shunter.errors import InvalidInput
from shunter.parsing.units import format_bytes
from shunter.protocol.references import CHUNK
from shunter_jobs.services.files import storage
from shunter_jobs.services.uploads.bundle import Bundle
from shunter_jobs.web.long_requests import free_connection

CUT_SHORT = "Only a part of the upload arrived. Send it again."

_MOST_FIELDS = 100
_FIELD_BYTES = 10_000


def is_form(request: HttpRequest) -> bool:
    return request.content_type == "multipart/form-data"


def stated_length(request: HttpRequest) -> int:
    length = request.headers.get("Content-Length", "")
    return int(length) if length.isdecimal() else 0


def is_form_over(request: HttpRequest, limit: int) -> bool:
    """With a hundredth to spare for the headers of its files."""
    return stated_length(request) > limit + limit // 100


def too_large(limit: int) -> str:
    return f"The upload is over the limit of {format_bytes(limit)}. Split it."


def read_body(request: HttpRequest, name: str, bundle: Bundle) -> None:
    file = bundle.start(name)
    with _receiving():
        shutil.copyfileobj(request, file, CHUNK)
    if file.tell() != stated_length(request):  # Half a CSV file is still a valid one.
        raise InvalidInput(CUT_SHORT)


def read_form(request: HttpRequest, bundle: Bundle) -> QueryDict:
    """Its files go into the bundle. Returns its other fields."""
    fields: list[tuple[str, io.BytesIO]] = []
    sink: IO[bytes] = io.BytesIO()
    with _receiving():
        parser = PushMultipartParser(
            (request.content_params or {}).get("boundary", ""),
            stated_length(request),
            max_segment_count=2 * limits.DOCUMENTS,  # A folder may bring hidden files too.
        )
        for event in parser.parse_blocking(request.read, CHUNK):
            if isinstance(event, MultipartSegment) and event.filename:
                sink = bundle.start(event.filename)
            elif isinstance(event, MultipartSegment):
                sink = io.BytesIO()
                fields.append((event.name or "", sink))
            elif event:
                sink.write(event)
            if isinstance(sink, io.BytesIO) and (
                sink.tell() > _FIELD_BYTES or len(fields) > _MOST_FIELDS
            ):
                raise InvalidInput("The form has too much besides files. Give each a file name.")
    found = QueryDict(mutable=True)
    for name, value in fields:
        found.appendlist(name, value.getvalue().decode(errors="replace"))
    return found


@contextmanager
def _receiving() -> Iterator[None]:
    free_connection()
    with storage.outages("store"):
        try:
            yield
        except UnreadablePostError:
            raise InvalidInput(CUT_SHORT) from None
        except MultipartError as error:
            raise InvalidInput(f"The upload is no whole form ({error}). Send it again.") from None
