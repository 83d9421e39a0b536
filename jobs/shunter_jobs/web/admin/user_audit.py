"""Audits the admin's pages for users and groups, which grant permissions but are the project's.

Django's own log does not say which groups changed, and sends no signal for a bulk deletion.
"""

from collections.abc import Iterator
from typing import Any

from django.contrib.admin import AdminSite
from django.contrib.auth import get_user_model
from django.contrib.auth.models import Group
from django.db.models import QuerySet
from django.http import HttpRequest

from shunter_jobs.services import control
from shunter_jobs.web.admin.base import ModelAdmin, names

_CHANGES = "shunter_changes"  # on a request, from when its form is saved until that is logged


def add_to(site: AdminSite) -> None:
    """Extend the classes that the project has registered, whatever they derive from."""
    for model in (get_user_model(), Group):
        if site.is_registered(model) and not isinstance(
            page := site.get_model_admin(model), _Audited
        ):
            page.__class__ = type(type(page).__name__, (_Audited, type(page)), {})


class _Audited(ModelAdmin):
    def construct_change_message(
        self, request: HttpRequest, form: Any, formsets: Any, add: bool = False
    ) -> Any:
        vars(request)[_CHANGES] = "; ".join(_changes(form, is_new=add))
        return super().construct_change_message(request, form, formsets, add)

    def log_addition(self, request: HttpRequest, obj: Any, message: Any) -> Any:
        self._audit(request, "added", obj)
        return super().log_addition(request, obj, message)

    def log_change(self, request: HttpRequest, obj: Any, message: Any) -> Any:
        self._audit(request, "edited", obj)
        return super().log_change(request, obj, message)

    def log_deletions(self, request: HttpRequest, queryset: Any) -> Any:
        for each in queryset:
            self._audit(request, "deleted", each)
        return super().log_deletions(request, queryset)

    def _audit(self, request: HttpRequest, verb: str, obj: Any) -> None:
        what = f"{verb} the {self.opts.verbose_name} {obj}"
        changes = vars(request).pop(_CHANGES, "")
        control.audit(request.user, f"{what}: {changes}" if changes else what)


def _changes(form: Any, *, is_new: bool) -> Iterator[str]:
    """Never a text's value, which may be a password."""
    for name in form.changed_data:
        label, value = str(form[name].label).lower(), form.cleaned_data.get(name)
        if isinstance(value, QuerySet):
            before, after = set(form.initial.get(name, ())), set(value)
            for verb, differing in (("gained", after - before), ("lost", before - after)):
                if differing:
                    yield f"{verb} {label} {names(differing)}"
        elif isinstance(value, bool):
            yield f"{label} {'on' if value else 'off'}"
        elif not is_new:
            yield f"changed {label}"
