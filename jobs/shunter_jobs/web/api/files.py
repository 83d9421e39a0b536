"""Store and fetch files: users with a token, and running jobs with their grant's signature."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from ninja import P, QueryEx, Router

from shunter import limits
from shunter.client.backend import parse_id
from shunter.errors import NotFound
from shunter.parsing.wording import quote
from shunter.protocol import references
from shunter.protocol.references import Reference
from shunter_jobs.models import FileUse
from shunter_jobs.services.files import signatures, storage, uses
from shunter_jobs.web.api.exchange import Request, body_length, documented, reply
from shunter_jobs.web.long_requests import free_connection
from shunter_jobs.web.pages.downloads import Download

router = Router(tags=["files"])

Name = QueryEx[str, P(description="The file's name, as notes.txt.")]
Signature = QueryEx[str, P(description="It comes with the worker's grant.")]

_BYTES = {
    "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
}
_STORES: dict[str, Any] = {
    **documented(Reference, status=201),
    "openapi_extra": {"requestBody": {"required": True, **_BYTES}},
}
_FETCHES: dict[str, Any] = {**documented(None), "openapi_extra": {"responses": {200: _BYTES}}}


@router.post("/files", **_STORES)
def store_file(request: Request, name: Name) -> HttpResponse:
    """The body is the file's bytes. Give the answer, unchanged, as a job's argument."""
    size = body_length(request, limits.FILE_BYTES)
    storage.check_room(request.auth, name, size)
    free_connection()
    return reply(storage.store(request, size, name, request.auth.pk).reference, 201)


@router.get("/files/{file_id}", **_FETCHES)
def fetch_file(request: Request, file_id: str) -> Download:
    """The id is the `$file` of a reference in a job's arguments or result."""
    return Download(storage.find(file_id, request.auth))


@router.post("/attempts/{job_id}/files", auth=None, **_STORES)
def store_for_attempt(
    request: HttpRequest, job_id: str, name: Name, signature: Signature, checkpoint: bool = False
) -> HttpResponse:
    """For workers. The file belongs to the job's owner."""
    job = signatures.running_job(signature, parse_id("job", job_id))
    size = body_length(request, limits.FILE_BYTES)
    free_connection()
    file = storage.store(request, size, name, job.owner_id)
    role = FileUse.Role.CHECKPOINT if checkpoint else FileUse.Role.DRAFT
    uses.add(role, [(job.pk, [file.reference])])
    return reply(file.reference, 201)


@router.get("/attempts/{job_id}/files/{file_id}", auth=None, **_FETCHES)
def fetch_for_attempt(
    request: HttpRequest, job_id: str, file_id: str, signature: Signature
) -> Download:
    """For workers: an input of the job, a result of its parents, or a file that it stored."""
    job = signatures.running_job(signature, parse_id("job", job_id))
    if not (references.is_id(file_id) and uses.within_reach(job.pk, [file_id])):
        raise NotFound(f"There is no file {quote(file_id)} among those of job {job.pk}.")
    return Download(storage.find(file_id, None))
