"""A user's own time zone, API tokens and notifications."""

from functools import cache
from typing import Any
from zoneinfo import available_timezones

from django import forms
from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.http import require_POST, require_safe

from shunter.errors import InvalidInput, NotFound
from shunter_jobs.models import Account, Token
from shunter_jobs.queries import access, paging
from shunter_jobs.services import control, tokens
from shunter_jobs.services.notifications import emails, mark_read
from shunter_jobs.web.pages.decorators import page

NOTICES_ON_A_PAGE = 30


@cache
def zone_choices() -> list[tuple[str, str]]:
    names = sorted(available_timezones() - {"Factory", "localtime"})
    default = f"The site's ({timezone.get_default_timezone_name()})"
    return [("", default), *((name, name.replace("_", " ")) for name in names)]


class ZoneForm(forms.Form):
    time_zone = forms.ChoiceField(
        choices=zone_choices,
        required=False,
        help_text="For the times that you read and that you type.",
    )


class TokenForm(forms.Form):
    name = forms.CharField(
        label="Name of a new token",
        max_length=100,
        widget=forms.TextInput({"placeholder": "What will use it", "autocomplete": "off"}),
    )


@page
def account(request: HttpRequest) -> HttpResponse:
    if request.method != "POST":
        return _account_page(request)
    form = ZoneForm(request.POST)
    if not form.is_valid():
        return _account_page(request, zone_form=form)
    user: access.User = request.user
    Account.objects.update_or_create(user=user, defaults=form.cleaned_data)
    messages.success(request, "Your time zone is saved.")
    return redirect("shunter:account")


@page
@require_POST
def make_token(request: HttpRequest) -> HttpResponse:
    user: access.User = request.user
    form = TokenForm(request.POST)
    if not form.is_valid():
        return _account_page(request, token_form=form)
    name = form.cleaned_data["name"]
    try:
        with transaction.atomic():
            tokens.check_new(user, name)
            secret = Token.issue(user, name)
            control.audit(user, f"made the token {name!r}")
    except InvalidInput as error:
        form.add_error("name", str(error))
        return _account_page(request, token_form=form)
    # No redirect: the secret would have to be stored to outlast one.
    site = request.build_absolute_uri(reverse("shunter:jobs")).rstrip("/")
    return _account_page(request, secret=secret, site=site)


@page
@require_POST
def revoke_token(request: HttpRequest, id: int) -> HttpResponse:
    user: access.User = request.user
    token = Token.objects.filter(user=user, id=id).first()
    if token is None:
        raise NotFound("You have no such token. It may be revoked already.")
    with transaction.atomic():
        token.delete()
        control.audit(user, f"revoked the token {token.name!r}")
    messages.success(request, f"The token “{token.name}” is revoked.")
    return redirect("shunter:account")


@page
@require_safe
def notifications(request: HttpRequest) -> HttpResponse:
    user: access.User = request.user
    own = access.notices_of(user)
    notices, following = paging.page(own, request.GET.get("cursor"), NOTICES_ON_A_PAGE)
    if notices:
        mark_read(user, notices[0].pk)
    context = {"notices": notices, "following": following}
    return render(request, "shunter/account/notifications.html", context)


def _account_page(request: HttpRequest, **given: Any) -> HttpResponse:
    user: access.User = request.user
    account = getattr(user, "shunter_account", None)
    context = {
        "zone_form": ZoneForm(initial={"time_zone": account and account.time_zone}),
        "token_form": TokenForm(),
        "tokens": Token.objects.filter(user=user).order_by("-id"),
        "address": emails.address_of(user),
        "can_email": emails.is_set_up(),
    }
    return render(request, "shunter/account/account.html", context | given)
