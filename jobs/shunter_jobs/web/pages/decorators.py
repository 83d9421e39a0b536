"""What every page needs around it. None of it relies on middleware of Shunter's own."""

from collections.abc import Callable
from functools import wraps
from pathlib import PurePosixPath
from typing import Any

from django.conf import global_settings, settings
from django.contrib import messages
from django.contrib.auth.views import redirect_to_login
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import redirect, render, resolve_url
from django.template.response import SimpleTemplateResponse
from django.urls import get_script_prefix, is_valid_path, reverse
from django.utils import timezone
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_protect

from shunter.errors import Conflict, Forbidden, InvalidInput, NotFound, Unavailable
from shunter_jobs.queries import access

View = Callable[..., HttpResponseBase]

_REFUSALS = {
    InvalidInput: (400, "That cannot be done"),
    Forbidden: (403, "Not allowed"),
    NotFound: (404, "Not found"),
    Conflict: (409, "That cannot be done"),
    Unavailable: (503, "Not available just now"),
}


def in_users_zone(view: View) -> Callable[..., Any]:
    @wraps(view)
    def wrapped(request: HttpRequest, **arguments: Any) -> HttpResponseBase:
        with timezone.override(access.zone_of(request.user)):
            response = view(request, **arguments)
            return response.render() if isinstance(response, SimpleTemplateResponse) else response

    return wrapped


def page(view: View) -> View:
    """For signed-in users, in their time zone. Shunter's errors become pages."""

    @in_users_zone
    @wraps(view)
    def wrapped(request: HttpRequest, **arguments: Any) -> HttpResponseBase:
        if not request.user.is_authenticated:
            return _to_login(request)
        try:
            response = view(request, **arguments)
        except tuple(_REFUSALS) as error:
            return _refusal(request, error)
        if response.status_code == 405 and request.method == "GET":
            return _back_to_the_form(request)
        return response

    # A page that waits for its job must have committed it, whatever ATOMIC_REQUESTS says.
    return transaction.non_atomic_requests(never_cache(csrf_protect(wrapped)))


def staff_page(view: View) -> View:
    @wraps(view)
    def wrapped(request: HttpRequest, **arguments: Any) -> HttpResponseBase:
        access.require_operator(request.user)
        return view(request, **arguments)

    return page(wrapped)


def is_refresh(request: HttpRequest) -> bool:
    """Whether htmx asks for a part of a page that is already open."""
    return "HX-Request" in request.headers


def render_live(request: HttpRequest, name: str, context: dict[str, Any]) -> HttpResponse:
    """A whole page, or for a refresh just the part of it in `NAME_live.html`."""
    if is_refresh(request):
        return render(request, "shunter/part.html", context | {"part": f"shunter/{name}_live.html"})
    return render(request, f"shunter/{name}.html", context)


def login_url() -> str:
    """The project's own login if it has one, else Shunter's."""
    url = resolve_url(settings.LOGIN_URL)
    unset = url == global_settings.LOGIN_URL and not is_valid_path(url)
    return reverse("shunter:login") if unset else url


def has_own_login() -> bool:
    return login_url() == reverse("shunter:login")


def _to_login(request: HttpRequest) -> HttpResponse:
    if is_refresh(request):  # A redirect would put the login form inside the open page.
        return HttpResponse(status=401, headers={"HX-Refresh": "true"})
    return redirect_to_login(request.get_full_path(), login_url())


def _back_to_the_form(request: HttpRequest) -> HttpResponse:
    """Signing in returns to a form's address with a GET. The form is on the nearest page above."""
    messages.warning(request, "Nothing was changed. Please try again.")
    above = (f"{parent}/" for parent in PurePosixPath(request.path_info).parents)
    nearest = next(filter(is_valid_path, above), "/")
    return redirect(get_script_prefix() + nearest.lstrip("/"))


def _refusal(request: HttpRequest, error: Exception) -> HttpResponse:
    status, title = next(found for kind, found in _REFUSALS.items() if isinstance(error, kind))
    context = {"status": status, "title": title, "message": error}
    return render(request, "shunter/refusal.html", context, status=status)
