"""Error pages for a whole site. They read no database, since that may be what has failed."""

import sys
from contextlib import suppress

from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string

from shunter_jobs.web import outages


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    return _page(
        400,
        "That request cannot be read",
        "It is too large or malformed, or it was sent to another address than SHUNTER_URL.",
    )


def forbidden(request: HttpRequest, exception: Exception) -> HttpResponse:
    return _page(403, "Not allowed", "Your account may not do this. Ask an operator.")


def stale_form(request: HttpRequest, reason: str = "") -> HttpResponse:
    return _page(
        403,
        "That form has expired",
        "Nothing was changed. Go back, reload the page and send it again, with cookies allowed.",
    )


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    return _page(404, "Not found", "There is no page at this address.")


def server_error(request: HttpRequest) -> HttpResponse:
    for handler in request.upload_handlers:  # Django leaves a half-written file to the collector.
        with suppress(OSError):
            handler.upload_interrupted()
    if (error := sys.exception()) and (outage := outages.explain(error)):
        return _page(503, "Not available just now", outage)
    return _page(
        500,
        "Something went wrong",
        "The site could not answer, and has logged why. Accepted jobs are safe. Try again shortly.",
    )


def _page(status: int, title: str, message: str) -> HttpResponse:
    context = {"status": status, "title": title, "message": message}
    return HttpResponse(render_to_string("shunter/error.html", context), status=status)
