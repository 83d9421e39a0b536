"""Django's WSGI handler, made safe for a pool of connections."""

import io
import re
from collections.abc import Callable
from contextlib import nullcontext
from typing import IO, Any

from django.core.handlers.wsgi import WSGIHandler

from shunter import limits
from shunter_jobs.web.long_requests import free_connection, taking_turns

_SMALL_BODY = 64 * limits.KIB
_LONG_POLL = re.compile(r"GET /api/v1/\w+/\d+/(wait|logs|tree/wait)")


class Handler(WSGIHandler):
    """No request holds a database connection while it waits for its client."""

    def __call__(self, environ: Any, start_response: Any) -> Any:
        length = environ.get("CONTENT_LENGTH") or ""
        body = environ["wsgi.input"]
        if length.isdecimal() and int(length) <= _SMALL_BODY:
            environ["wsgi.input"] = io.BytesIO(body.read(int(length)) if int(length) else b"")
        else:
            environ["wsgi.input"] = _LargeBody(body)
        is_poll = _LONG_POLL.fullmatch(f"{environ['REQUEST_METHOD']} {environ['PATH_INFO']}")
        # Outside Django, on whose own locks a crowd of threads would queue ahead of everyone else.
        with taking_turns() if is_poll else nullcontext():
            response = super().__call__(environ, start_response)
            free_connection()
        return response


class _LargeBody:
    def __init__(self, body: IO[bytes]) -> None:
        self.read = _without_connection(body.read)
        self.readline = _without_connection(body.readline)


def _without_connection(read: Callable[[int], bytes]) -> Callable[[int], bytes]:
    def wait_for_client(size: int) -> bytes:
        free_connection()
        return read(size)

    return wait_for_client
