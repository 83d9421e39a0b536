"""Submit a file of jobs or many documents, and fetch a batch or a template as a file."""

import inspect
import secrets
from typing import Any, Literal

from django.http import FileResponse, HttpResponse
from django.http.response import HttpResponseBase
from ninja import P, QueryEx, Router
from ninja.errors import HttpError

from shunter.errors import InvalidInput
from shunter.parsing.wording import nearest, quote
from shunter.protocol.options import parse_options
from shunter.protocol.schemas import InvalidArguments, from_text, unexpected
from shunter_jobs.queries import access, catalog, records
from shunter_jobs.services.uploads import (
    accepting,
    blank,
    checking,
    columns,
    result_archive,
    writing,
)
from shunter_jobs.services.uploads.bundle import Bundle, most_bytes
from shunter_jobs.services.uploads.contents import Choices
from shunter_jobs.services.uploads.report import UploadReport
from shunter_jobs.web import upload_requests
from shunter_jobs.web.api.exchange import Request, body_length, documented, reply
from shunter_jobs.web.pages.downloads import batch_download

router = Router(tags=["files of jobs"])

Format = Literal["csv", "xlsx"]

_BINARY = {"schema": {"type": "string", "format": "binary"}}


def _takes_files() -> dict[str, Any]:
    files = {
        "type": "object",
        "properties": {"file": {"type": "array", "items": _BINARY["schema"]}},
    }
    content = {"application/octet-stream": _BINARY, "multipart/form-data": {"schema": files}}
    body = {"required": True, "content": content}
    return documented(UploadReport) | {"openapi_extra": {"requestBody": body}}


def _gives_a_file(*others: str) -> dict[str, Any]:
    content = {
        kind.partition(";")[0]: _BINARY for kind in (*writing.CONTENT_TYPES.values(), *others)
    }
    return documented(None) | {"openapi_extra": {"responses": {200: {"content": content}}}}


@router.post("/uploads", **_takes_files())
def upload(
    request: Request,
    type: QueryEx[str, P(description="Needed unless the file has a `type` column.")] = "",
    name: QueryEx[str, P(description="The file's name, which the batch takes.")] = "",
    sheet: str = "",
    encoding: str = "",
    table: QueryEx[str, P(description="The file that lists the jobs, or `none`.")] = "",
    column: QueryEx[list[str], P(description="A role, as `Size=job.size` or `Size=#`.")] = [],  # noqa: B006
    arg: QueryEx[list[str], P(description="For every job, as `top=5`.")] = [],  # noqa: B006
    option: QueryEx[list[str], P(description="For every job, as `priority=9`.")] = [],  # noqa: B006
    dry_run: QueryEx[bool, P(description="Only report, with all problems.")] = False,
    skip_bad: QueryEx[bool, P(description="Submit the rows that have no problem.")] = False,
    again: QueryEx[bool, P(description="Also the rows that have run already.")] = False,
    notify: bool = False,
) -> HttpResponse:
    """The body is a table with one job a row, a ZIP of documents, or a form with many files."""
    known = inspect.signature(upload).parameters.keys() - {"request"}
    if unknown := min(request.GET.keys() - known, default=""):  # It may have meant `dry_run`.
        raise InvalidInput(f"There is no parameter {quote(unknown)}.{nearest(unknown, known)}")
    user, options = request.auth, _by_name(option)
    parse_options(options)
    arguments = _arguments(type, _by_name(arg), user)
    choices = Choices(type, sheet, encoding, table, columns.parse_roles(column), arguments, options)
    with Bundle() as bundle:
        _receive(request, type, name, bundle)
        file, found_name = bundle.finish()
        with checking.check(file, found_name, user, choices) as checked:
            checked.name = checking.tidy_name(name or found_name)
            if dry_run:
                accepting.preview(checked, user, again=again)
            else:
                token = secrets.token_hex(8) if again else ""
                accepting.accept(checked, user, skip_bad=skip_bad, again=token, notify=notify)
    return reply(checked.report)


@router.get("/uploads/template", **_gives_a_file())
def get_template(request: Request, type: str, format: Format = "csv") -> FileResponse:
    """A header to fill in."""
    return blank.template(catalog.find(type, request.auth), format)


@router.get("/batches/{batch_id}/export", **_gives_a_file(result_archive.CONTENT_TYPE))
def export_batch(
    request: Request, batch_id: str, format: Literal["csv", "xlsx", "zip"] = "csv"
) -> HttpResponseBase:
    """The batch's rows in their order, each with its outcome so far. A ZIP adds result files."""
    return batch_download(records.one_batch(batch_id, request.auth), format)


def _receive(request: Request, type_name: str, name: str, bundle: Bundle) -> None:
    user = request.auth
    specs = (
        [catalog.find(type_name, user)] if type_name else [t.spec for t in access.types_of(user)]
    )
    limit = most_bytes(specs)
    if not upload_requests.is_form(request):
        body_length(request, limit)
        upload_requests.read_body(request, name, bundle)
    elif upload_requests.is_form_over(request, limit):
        raise HttpError(413, upload_requests.too_large(limit))
    elif fields := upload_requests.read_form(request, bundle):
        raise InvalidInput(f"{quote(min(fields))} is no file. Give parameters in the address.")


def _arguments(type_name: str, texts: dict[str, str], user: access.User) -> dict[str, Any]:
    if not texts:
        return {}
    if not type_name:
        raise InvalidInput("Arguments for every job need a type. Choose one.")
    spec = catalog.find(type_name, user)
    known = spec.schema.get("properties", {})
    if spec.schema.get("additionalProperties") is False and (unknown := texts.keys() - known):
        raise InvalidArguments(spec.name, {name: unexpected(name, known) for name in unknown})
    return from_text(spec, texts)


def _by_name(pairs: list[str]) -> dict[str, str]:
    found = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals or name in found:
            raise InvalidInput(f"{quote(pair)} needs a name of its own. Write it as name=value.")
        found[name] = text
    return found
