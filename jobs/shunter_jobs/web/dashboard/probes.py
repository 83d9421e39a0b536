"""The /healthz and /metrics endpoints."""

from django.contrib.auth.decorators import login_not_required
from django.db import Error, transaction
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from shunter_jobs.queries import access, health
from shunter_jobs.web.api.exchange import TokenAuth
from shunter_jobs.web.dashboard.metrics import Metrics


@login_not_required
@transaction.non_atomic_requests
@never_cache
@require_safe
def healthz(request: HttpRequest) -> HttpResponse:
    """With `?live`, only whether this process answers: restarting it mends no other part."""
    failing = None if "live" in request.GET else health.failing_part()
    if failing is None:
        return JsonResponse({"ok": True})
    problem = {"ok": False, "failing": failing, "message": health.PROBLEMS[failing]}
    return _unlogged(JsonResponse(problem, status=503))


@login_not_required
@transaction.non_atomic_requests
@never_cache
@require_safe
def metrics(request: HttpRequest) -> HttpResponse:
    try:
        user = TokenAuth()(request)
        if user is None:
            response = _text("Send a staff user's token as `Authorization: Bearer ...`.", 401)
            response["WWW-Authenticate"] = "Bearer"
            return response
        if not access.is_operator(user):
            return _text("Only staff may read the metrics. Use a staff user's token.", 403)
        return HttpResponse(generate_latest(Metrics()), content_type=CONTENT_TYPE_LATEST)
    except Error:
        return _unlogged(_text(health.PROBLEMS["database"], 503))


def _text(message: str, status: int) -> HttpResponse:
    return HttpResponse(f"{message}\n", content_type="text/plain", status=status)


def _unlogged(response: HttpResponse) -> HttpResponse:
    """Django logs each 503 as an error, which by default mails a project's admins on each probe."""
    response._has_been_logged = True  # type: ignore[attr-defined]
    return response
