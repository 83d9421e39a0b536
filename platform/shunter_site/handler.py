"""Django's WSGI handler, made safe for a pool of connections."""

import io
import re
from contextlib import nullcontext, suppress
from typing import Any

from django.core.handlers.wsgi import WSGIHandler

from shunter import limits
from shunter_jobs.web.long_requests import free_connection, taking_turns
from shunter_site import stalls

_SMALL_BODY = 64 * limits.KIB
_LONG_POLL = re.compile(r"GET /api/v1/\w+/\d+/(wait|logs|tree/wait)")


class Handler(WSGIHandler):
    """No request holds a database connection while it waits for its client."""

    def __call__(self, environ: Any, start_response: Any) -> Any:
        stalls.limit_unread_answers(environ["SERVER_PORT"])
        stated = environ.get("CONTENT_LENGTH") or ""
        length = int(stated) if stated.isdecimal() else 0
        body = environ["wsgi.input"] = io.BufferedReader(stalls.Body(environ["wsgi.input"], length))
        if length <= _SMALL_BODY:
            with suppress(OSError):  # It is raised again when the view reads.
                environ["wsgi.input"] = io.BytesIO(body.read(length))
        is_poll = _LONG_POLL.fullmatch(f"{environ['REQUEST_METHOD']} {environ['PATH_INFO']}")
        # Outside Django, on whose own locks a crowd of threads would queue ahead of everyone else.
        with taking_turns() if is_poll else nullcontext():
            response = super().__call__(environ, start_response)
            free_connection()
        return response
