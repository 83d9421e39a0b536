"""The site's own middleware."""

from collections.abc import Callable

from django.http import HttpRequest, HttpResponse

from shunter_jobs.web.dashboard import probes

Respond = Callable[[HttpRequest], HttpResponse]

_PROBES: dict[str, Respond] = {"/healthz": probes.healthz, "/metrics": probes.metrics}


def answer_probes(get_response: Respond) -> Respond:
    """Probes call by IP address over plain HTTP, so they are answered before either is checked."""
    return lambda request: _PROBES.get(request.path_info, get_response)(request)
