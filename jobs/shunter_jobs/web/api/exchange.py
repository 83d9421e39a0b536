"""What every endpoint shares: the caller, the request's body and the reply.

Bodies are read with msgspec, which passes a million arguments through without rebuilding them.
"""

from typing import Any, Generic, TypeVar

import msgspec
from django.http import HttpRequest, HttpResponse
from ninja import P, QueryEx
from ninja.errors import HttpError
from ninja.security import HttpBearer
from typing_extensions import TypedDict

from shunter import limits
from shunter.client.api import LONGEST_POLL
from shunter.errors import InvalidInput
from shunter.parsing.units import format_bytes
from shunter.parsing.wording import shorten
from shunter_jobs.models import Token
from shunter_jobs.queries import access

T = TypeVar("T")

BODY_BYTES = 4 * limits.MIB

Limit = QueryEx[int, P(ge=1, le=1_000, description="The most items on one page.")]
Cursor = QueryEx[str, P(description="The `next` of the page before.")]
StartOver = QueryEx[bool, P(description="Discard checkpoints and steps, instead of going on.")]
Timeout = QueryEx[float, P(ge=0, le=LONGEST_POLL, description="The most seconds to wait.")]


class Request(HttpRequest):
    auth: access.User


class TokenAuth(HttpBearer):
    def authenticate(self, request: HttpRequest, token: str) -> access.User:
        return Token.user_of(token.strip())


class Problem(TypedDict):
    code: str
    message: str
    fields: dict[str, str]


class Failure(TypedDict):
    error: Problem


class Page(TypedDict, Generic[T]):
    items: list[T]
    next: str | None


class Created(TypedDict):
    id: int


class Count(TypedDict):
    """How many the action applied to."""

    count: int


def documented(response: object, body: type | None = None, *, status: int = 200) -> dict[str, Any]:
    """The arguments of a route that give its OpenAPI description."""
    failures = frozenset({400, 401, 403, 404, 409, 411, 413, 503})
    route: dict[str, Any] = {"response": {status: response, failures: Failure}}
    if body:
        _, schemas = msgspec.json.schema_components([body])
        content = {"application/json": {"schema": schemas[body.__name__]}}
        route["openapi_extra"] = {"requestBody": {"required": True, "content": content}}
    return route


def body_length(request: HttpRequest, limit: int) -> int:
    """As the request states it, so that a large one is refused unread."""
    length = request.headers.get("Content-Length") or ""
    if not length.isdecimal():
        raise HttpError(411, "Send a body, with a Content-Length.")
    if int(length) > limit:
        raise HttpError(413, f"The body is over the limit of {format_bytes(limit)}. Split it.")
    if (request.content_type or "").startswith("multipart/"):
        raise InvalidInput("Send the whole body, as curl's --data-binary does, and not a form.")
    return int(length)


def read(request: HttpRequest, shape: type[T], limit: int = BODY_BYTES) -> T:
    body_length(request, limit)
    data = request.read()
    try:
        if not data.isascii():
            data.decode()  # msgspec does not check the parts that it passes through.
        return msgspec.json.decode(data, type=shape)
    except RecursionError:
        cause = f"it is nested deeper than the limit of {limits.NESTING_DEPTH} levels"
    except (msgspec.DecodeError, UnicodeError) as error:
        cause = shorten(str(error), 200)
    raise InvalidInput(f"The body is not the JSON that this endpoint takes: {cause}.")


def reply(value: object, status: int = 200, headers: dict[str, str] | None = None) -> HttpResponse:
    return HttpResponse(msgspec.json.encode(value), "application/json", status, headers=headers)
