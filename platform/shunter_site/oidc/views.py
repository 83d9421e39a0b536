"""The way to the provider, and back. Authlib checks the state, the nonce and the ID token."""

import logging
from functools import cache
from typing import Any

from authlib.common.errors import AuthlibBaseError
from authlib.integrations.django_client import OAuth
from django.conf import settings
from django.contrib import auth, messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.cache import never_cache
from requests import RequestException

from shunter.parsing.wording import shorten
from shunter_site.oidc import accounts

logger = logging.getLogger(__name__)

_DISCOVERY = "/.well-known/openid-configuration"
_NEXT = "oidc_next"
_FAILURES = (AuthlibBaseError, RequestException)


@never_cache
def start(request: HttpRequest) -> HttpResponse:
    wanted = request.GET.get("next", "")
    request.session[_NEXT] = wanted if url_has_allowed_host_and_scheme(wanted, None) else "/"
    try:
        # Some providers send groups only if asked, and others refuse the question.
        has_groups = "groups" in _provider().load_server_metadata().get("scopes_supported", ())
        response: HttpResponse = _provider().authorize_redirect(
            request,
            settings.SHUNTER_URL + reverse("oidc_finish"),
            scope="openid email profile" + " groups" * has_groups,
        )
    except _FAILURES as error:
        return _failed(request, error)
    return response


@never_cache
def finish(request: HttpRequest) -> HttpResponse:
    try:
        token = _provider().authorize_access_token(request)
        if not (claims := token.get("userinfo")):
            raise AuthlibBaseError("The provider sent no ID token")
        if "userinfo_endpoint" in _provider().server_metadata:
            claims = {**_provider().userinfo(token=token), **claims}
    except _FAILURES as error:
        return _failed(request, error)
    user = accounts.user_for(claims)
    if not user.is_active:
        messages.error(request, "Your account is deactivated. Ask an operator.")
        return redirect("shunter:login")
    wanted = request.session.pop(_NEXT, "/")
    auth.login(request, user)
    return HttpResponseRedirect(wanted)


@cache
def _provider() -> Any:
    issuer = str(settings.SHUNTER_OIDC_URL).removesuffix(_DISCOVERY).rstrip("/")
    return OAuth().register(
        "provider",
        server_metadata_url=issuer + _DISCOVERY,
        client_id=settings.SHUNTER_OIDC_CLIENT_ID,
        client_secret=settings.SHUNTER_OIDC_CLIENT_SECRET,
        client_kwargs={"code_challenge_method": "S256", "default_timeout": 10},
    )


def _failed(request: HttpRequest, error: Exception) -> HttpResponse:
    logger.warning("Single sign-on failed: %r", shorten(str(error), 500))
    messages.error(request, "Single sign-on failed. Try again, or ask an operator to read the log.")
    return redirect("shunter:login")
