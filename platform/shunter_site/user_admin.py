"""The admin's pages for users and their groups."""

from typing import Any

from django.contrib.auth import admin
from django.contrib.auth.models import Group, User
from django.http import HttpRequest
from django.urls import reverse
from django.utils import timezone
from django.utils.html import format_html
from django.utils.http import urlencode

from shunter_jobs.models import Account, Batch, GroupQuota, Job, StoredFile
from shunter_jobs.queries import access
from shunter_jobs.web.admin.base import InOperatorsZone

_OWNED: dict[str, Any] = {"jobs": Job, "batches": Batch, "files": StoredFile}


class GroupAdmin(InOperatorsZone, admin.GroupAdmin):
    readonly_fields = ["quota"]

    def quota(self, group: Group) -> str:
        if own := GroupQuota.objects.filter(group=group.pk).first():
            quota = own.waiting_quota
            text = "None." if quota is None else f"{quota:,} waiting jobs for each member."
            return _with_link(text, "groupquota", group.pk)
        return _with_link("None.", "groupquota", group=group.pk) if group.pk else "-"


class UserAdmin(InOperatorsZone, admin.UserAdmin):  # type: ignore[type-arg]
    fieldsets = [*(admin.UserAdmin.fieldsets or ()), ("Jobs", {"fields": ["quota"]})]
    readonly_fields = ["quota"]

    def quota(self, user: User) -> str:
        if user.is_staff:
            return "Staff have no quota."
        account = Account.objects.filter(user=user).first()
        text = f"{access.quota_of(account or Account(user=user)):,} waiting jobs."
        if account:
            return _with_link(text, "account", account.pk)
        return _with_link(text, "account", user=user.get_username())

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **options: Any) -> Any:
        if db_field.name in ("last_login", "date_joined"):
            options["help_text"] = f"In {timezone.get_current_timezone_name()}."
        return super().formfield_for_dbfield(db_field, request, **options)

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        """Django would load and list a user's whole history, only to refuse."""
        refusals = [
            f"{user} has {things}; deactivate instead, by unticking “Active”."
            for user in objs
            if (things := _something_of(user))
        ]
        return ([], {}, set(), refusals) if refusals else super().get_deleted_objects(objs, request)


def _something_of(user: Any) -> str | None:
    owned = (name for name, model in _OWNED.items() if model.objects.filter(owner=user).exists())
    return next(owned, None)


def _with_link(text: str, model: str, id: int | None = None, **new: Any) -> str:
    """To the row that sets a quota, or to a form that makes it."""
    if id is None:
        page = f"{reverse(f'admin:shunter_{model}_add')}?{urlencode(new)}"
    else:
        page = reverse(f"admin:shunter_{model}_change", args=[id])
    return format_html('{} <a href="{}">Change the quota</a>', text, page)
