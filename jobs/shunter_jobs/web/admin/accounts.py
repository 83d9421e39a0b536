"""Quotas, time zones and API tokens."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.auth import get_user_model
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse

from shunter.errors import InvalidInput
from shunter.parsing.wording import counted
from shunter_jobs.models import Account, GroupQuota, Token
from shunter_jobs.queries import access
from shunter_jobs.services import control, tokens
from shunter_jobs.web.admin.base import (
    ModelForm,
    OperatorAdmin,
    names,
    time_of,
    user_field,
)
from shunter_jobs.web.pages.account import zone_choices

_USER_NAME = f"user__{get_user_model().USERNAME_FIELD}"


class _GoesWithUser(OperatorAdmin):
    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        """Django asks this before it deletes a user, and checks the right to do that by itself."""
        users, view = get_user_model()._meta, request.resolver_match
        prefix = f"{users.app_label}_{users.model_name}_"
        return obj is not None and view is not None and str(view.url_name).startswith(prefix)


class AccountForm(ModelForm):
    time_zone = forms.ChoiceField(choices=zone_choices, required=False)


class NewAccountForm(AccountForm):
    user = user_field()


def _audit_limits(request: HttpRequest, form: Any, whose: str) -> None:
    for field, name in ("waiting_quota", "quota"), ("priority_cap", "priority cap"):
        if field in form.changed_data:
            value = form.cleaned_data[field]
            said = "the default" if value is None else f"{value:,}"
            control.audit(request.user, f"set the {name} of {whose} to {said}")


@admin.register(Account)
class AccountAdmin(_GoesWithUser):
    can_add = can_change = True
    when_empty = "Every user has the default quota and the site's time zone."
    list_display = fields = ("user", "waiting_quota", "priority_cap", "time_zone")
    list_select_related = ["user"]
    ordering = search_fields = (_USER_NAME,)

    def get_form(
        self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any
    ) -> Any:
        kwargs["form"] = AccountForm if obj else NewAccountForm
        return super().get_form(request, obj, change, **kwargs)

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        return ["user"] if obj else []

    def save_model(self, request: HttpRequest, obj: Account, form: Any, change: bool) -> None:
        obj.save()
        _audit_limits(request, form, obj.user.get_username())


@admin.register(GroupQuota)
class GroupQuotaAdmin(OperatorAdmin):
    can_add = can_change = can_delete = True
    when_empty = "No group of users has a quota of its own."
    list_display = fields = ("group", "waiting_quota", "priority_cap")
    list_select_related = ["group"]
    ordering = search_fields = ("group__name",)

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        return ["group"] if obj else []

    def save_model(self, request: HttpRequest, obj: GroupQuota, form: Any, change: bool) -> None:
        obj.save()
        _audit_limits(request, form, f"the group {obj}")

    def log_deletions(self, request: HttpRequest, queryset: Any) -> Any:
        control.audit(request.user, f"removed the quota of the group {names(queryset)}")


class TokenForm(ModelForm):
    user = user_field()
    issuer: access.User

    def clean_user(self) -> access.User:
        user = self.cleaned_data["user"]
        # The record of who did what would name the wrong operator.
        if user.is_staff and user != self.issuer and not getattr(self.issuer, "is_superuser", 0):
            raise forms.ValidationError("Only a superuser may make a token for other staff.")
        return user

    def clean(self) -> None:
        if not self.errors:
            try:
                tokens.check_new(self.cleaned_data["user"], self.cleaned_data["name"])
            except InvalidInput as error:
                self.add_error("name", str(error))


@admin.register(Token)
class TokenAdmin(_GoesWithUser):
    can_add = True
    when_empty = "No token yet. The API, the command line and Prometheus each need one."
    list_display = ["name", "user", "made"]
    made = time_of("created_at", "made")
    list_display_links = None
    list_select_related = ["user"]
    search_fields = ["name", _USER_NAME]
    ordering = ["-id"]
    fields = ["user", "name"]
    form = TokenForm
    actions = ["revoke"]

    def get_form(
        self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any
    ) -> Any:
        form: Any = super().get_form(request, obj, change, **kwargs)  # a new class each time
        form.issuer = request.user
        return form

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        obj.secret = Token.issue(obj.user, obj.name)
        control.audit(request.user, f"made the token {obj.name} for {obj.user.get_username()}")

    def log_addition(self, request: HttpRequest, obj: Any, message: Any) -> Any:
        """`obj` is only the form's copy, and the audit record has it."""

    def response_add(
        self, request: HttpRequest, obj: Any, post_url_continue: str | None = None
    ) -> HttpResponse:
        # On a page of its own: a message would store the secret in a cookie or the session.
        return self.page(request, "new_token", title="Your new token", token=obj)

    @admin.action(description="Revoke")
    def revoke(self, request: HttpRequest, selection: QuerySet[Token]) -> None:
        revoked = list(selection)
        for token in revoked:
            token.delete()
            control.audit(
                request.user, f"revoked the token {token.name} of {token.user.get_username()}"
            )
        self.message_user(request, f"Revoked {counted(len(revoked), 'token')}.", messages.SUCCESS)
