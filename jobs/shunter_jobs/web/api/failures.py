"""Every failure leaves the API in one shape."""

import logging
from collections.abc import Callable
from functools import wraps
from typing import Any

from django.contrib.auth.decorators import login_not_required
from django.core.exceptions import SuspiciousOperation
from django.db import transaction
from django.http import HttpRequest, HttpResponse, UnreadablePostError
from django.urls import URLPattern, URLResolver, re_path
from django.views.decorators.csrf import csrf_exempt
from ninja import NinjaAPI
from ninja.errors import HttpError, ValidationError

from shunter import errors
from shunter.parsing.wording import quote
from shunter_jobs.web import outages
from shunter_jobs.web.api.exchange import reply

logger = logging.getLogger(__name__)

_STATUSES = {
    errors.InvalidInput: 400,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.Unavailable: 503,
}
_CODES = {
    400: "invalid_input",
    401: "unauthorized",
    403: "forbidden",
    404: "not_found",
    405: "method_not_allowed",
    409: "conflict",
    411: "length_required",
    413: "too_large",
    503: "unavailable",
}


class Api(NinjaAPI):
    """Also gives the shape to an unknown path and a wrong method, which ninja leaves to Django."""

    @property
    def urls(self) -> tuple[list[URLResolver | URLPattern], str, str]:
        patterns, app_name, namespace = super().urls
        for pattern in patterns:
            if isinstance(pattern, URLPattern):
                is_root = pattern.name == "api-root"
                pattern.callback = _no_such_path if is_root else _shaped(pattern.callback)
        # Mounted inside the app's namespace, where ninja must reverse by the full name.
        return [*patterns, re_path(r"", _no_such_path)], app_name, namespace.rpartition(":")[2]


def handle_in(api: NinjaAPI) -> None:
    for kind in (Exception, HttpError, ValidationError):
        api.add_exception_handler(kind, _answer)


def _answer(request: HttpRequest, error: Any) -> HttpResponse:
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return _failure(status, str(error), getattr(error, "problems", None))
    if isinstance(error, ValidationError):
        problems = {str(fault["loc"][-1]): f"{fault['msg']}." for fault in error.errors}
        message = " ".join(f"Parameter {name!r}: {text}" for name, text in problems.items())
        return _failure(400, message, problems)
    if isinstance(error, HttpError) and error.status_code == 401:
        message = "The API token is missing, wrong or revoked. Send it as `Authorization: Bearer`."
        return _failure(401, message, headers={"WWW-Authenticate": "Bearer"})
    if isinstance(error, HttpError):
        return _failure(error.status_code, error.message)
    if isinstance(error, SuspiciousOperation):
        return _failure(400, str(error))
    if isinstance(error, UnreadablePostError):
        return _failure(400, "The request's body was cut short. Send it again.")
    if outage := outages.explain(error):
        return _failure(503, outage, headers={"Retry-After": "1"})
    logger.error("%s %r failed", request.method, request.path, exc_info=error)
    return _failure(500, "Shunter met a fault of its own. The site's log has the details.")


def _failure(
    status: int,
    message: str,
    problems: dict[str, str] | None = None,
    headers: dict[str, str] | None = None,
) -> HttpResponse:
    error = {"code": _CODES.get(status, "internal"), "message": message, "fields": problems or {}}
    return reply({"error": error}, status, headers)


def _shaped(view: Callable[..., Any]) -> Callable[..., Any]:
    @login_not_required  # It takes a token, whatever the project's middleware asks of pages.
    @transaction.non_atomic_requests  # A long poll must not hold a transaction open.
    @wraps(view)
    def shaped(request: HttpRequest, **parameters: str) -> Any:
        response = view(request, **parameters)
        if response.status_code != 405:
            return response
        allowed = response["Allow"]
        return _failure(405, f"This path takes only {allowed}.", headers={"Allow": allowed})

    return shaped


@login_not_required
@csrf_exempt
def _no_such_path(request: HttpRequest) -> HttpResponse:
    return _failure(404, f"The API has no path {quote(request.path)}. Its `docs` page lists them.")
