"""Downloads. A browser only ever saves a user's file, and never shows or runs it."""

from django.http import FileResponse, HttpRequest
from django.http.response import HttpResponseBase
from django.views.decorators.http import require_safe

from shunter.protocol.references import CHUNK
from shunter_jobs.models import Batch, StoredFile
from shunter_jobs.services.files import storage
from shunter_jobs.services.uploads import export, result_archive
from shunter_jobs.web.long_requests import free_connection
from shunter_jobs.web.pages.decorators import page


class Download(FileResponse):
    block_size = CHUNK

    def __init__(self, file: StoredFile) -> None:
        super().__init__(
            storage.read(file),
            as_attachment=True,
            filename=file.name,
            content_type="application/octet-stream",
            headers={
                "X-Content-Type-Options": "nosniff",
                "Content-Security-Policy": "sandbox",
                "Cache-Control": "private, no-store",
            },
        )
        self["Content-Length"] = file.size
        free_connection()


def batch_download(batch: Batch, format: str) -> HttpResponseBase:
    """Its export as csv or xlsx, or as zip its result files too."""
    response = result_archive.download(batch) if format == "zip" else export.export(batch, format)
    free_connection()
    return response


@page
@require_safe
def download(request: HttpRequest, id: str) -> Download:
    return Download(storage.find(id, request.user))
