"""What surrounds every page: the script, the unread count and the dispatcher's banner."""

from importlib.resources import files
from typing import Any

from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.cache import cache_control

from shunter_jobs.models import Leader
from shunter_jobs.queries import access
from shunter_jobs.web.pages.decorators import page
from shunter_jobs.web.pages.listing import Tally


def status_of(user: access.User) -> dict[str, Any]:
    unread = Tally.of(access.notices_of(user).filter(read=False), 99)
    return {"leader": Leader.current(), "unread": unread}


@page
def status(request: HttpRequest) -> HttpResponse:
    return render(request, "shunter/status.html")


@login_not_required
@cache_control(public=True, max_age=24 * 3600)
def htmx(request: HttpRequest) -> HttpResponse:
    """From its package, so that a project need not install that app to get one file."""
    script = files("django_htmx") / "static/django_htmx/htmx-2.min.js"
    return HttpResponse(script.read_bytes(), content_type="text/javascript; charset=utf-8")
