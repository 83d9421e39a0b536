"""Submit a file of jobs, and fetch a batch or a template as a file."""

import inspect
import secrets
from typing import Any, Literal

from django.http import FileResponse, HttpResponse
from ninja import P, QueryEx, Router

from shunter.errors import InvalidInput
from shunter.limits import UPLOAD_BYTES
from shunter.parsing.wording import nearest, quote
from shunter_jobs.queries import catalog, records
from shunter_jobs.services.uploads import accepting, blank, checking, export, writing
from shunter_jobs.services.uploads.report import UploadReport
from shunter_jobs.web.api.exchange import Request, body_length, documented, reply

router = Router(tags=["files of jobs"])

Format = Literal["csv", "xlsx"]

_BINARY = {"schema": {"type": "string", "format": "binary"}}


def _takes_a_file() -> dict[str, Any]:
    body = {"required": True, "content": {"application/octet-stream": _BINARY}}
    return documented(UploadReport) | {"openapi_extra": {"requestBody": body}}


def _gives_a_file() -> dict[str, Any]:
    content = {kind.partition(";")[0]: _BINARY for kind in writing.CONTENT_TYPES.values()}
    return documented(None) | {"openapi_extra": {"responses": {200: {"content": content}}}}


@router.post("/uploads", **_takes_a_file())
def upload(
    request: Request,
    type: QueryEx[str, P(description="Needed unless the file has a `type` column.")] = "",
    name: QueryEx[str, P(description="The file's name, which the batch takes.")] = "",
    sheet: str = "",
    encoding: str = "",
    dry_run: QueryEx[bool, P(description="Only report, with all problems.")] = False,
    skip_bad: QueryEx[bool, P(description="Submit the rows that have no problem.")] = False,
    again: QueryEx[bool, P(description="Even if these jobs were uploaded before.")] = False,
    notify: bool = False,
) -> HttpResponse:
    """The body is the file: CSV, TSV, xlsx, JSON or JSON Lines, one job a row."""
    known = inspect.signature(upload).parameters.keys() - {"request"}
    if unknown := min(request.GET.keys() - known, default=""):  # It may have meant `dry_run`.
        raise InvalidInput(f"There is no parameter {quote(unknown)}.{nearest(unknown, known)}")
    size = body_length(request, UPLOAD_BYTES)
    choices = checking.Choices(type, sheet, encoding)
    with checking.check(request, name, request.auth, choices, size) as checked:
        if dry_run:
            accepting.look_ahead(checked, request.auth, again=again)
        else:
            token = secrets.token_hex(8) if again else ""
            accepting.accept(checked, request.auth, skip_bad=skip_bad, again=token, notify=notify)
    return reply(checked.report)


@router.get("/uploads/template", **_gives_a_file())
def get_template(request: Request, type: str, format: Format = "csv") -> FileResponse:
    """A header to fill in."""
    return blank.template(catalog.find(type, request.auth), format)


@router.get("/batches/{batch_id}/export", **_gives_a_file())
def export_batch(request: Request, batch_id: str, format: Format = "csv") -> FileResponse:
    """The batch's rows in their order, each with its state, result and error so far."""
    return export.export(records.one_batch(batch_id, request.auth), format)
