"""What every page of the admin shares."""

from collections.abc import Iterable
from datetime import datetime
from typing import TYPE_CHECKING, Any

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.views.main import PAGE_VAR, ChangeList
from django.contrib.auth import get_user_model
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern
from django.utils import timezone
from django.utils.html import format_html

from shunter.errors import ShunterError
from shunter_jobs.queries import access, filters, paging
from shunter_jobs.web.pages.decorators import in_users_zone

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[Any]
    ModelForm = forms.ModelForm[Any]
    UserField = forms.ModelChoiceField[Any]
    UsersField = forms.ModelMultipleChoiceField[Any]
else:
    ModelAdmin, ModelForm = admin.ModelAdmin, forms.ModelForm
    UserField, UsersField = forms.ModelChoiceField, forms.ModelMultipleChoiceField


class InOperatorsZone(ModelAdmin):
    """Shows and reads times in the zone of the operator's account, as the site's pages do."""

    def get_urls(self) -> list[URLPattern]:
        patterns = super().get_urls()
        for pattern in patterns:
            pattern.callback = in_users_zone(pattern.callback)
        return patterns

    def history_view(
        self, request: HttpRequest, object_id: str, extra_context: Any = None
    ) -> HttpResponse:
        zone = {"subtitle": f"Times are in {timezone.get_current_timezone_name()}"}
        return super().history_view(request, object_id, zone)


class OperatorAdmin(InOperatorsZone):
    """Open to all staff, like the API. Rows are read-only unless a subclass says otherwise."""

    can_add = can_change = can_delete = False
    when_empty = "Nothing here yet."
    show_facets = admin.ShowFacets.NEVER
    show_full_result_count = False

    def has_module_permission(self, request: HttpRequest) -> bool:
        return access.is_operator(request.user)

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return access.is_operator(request.user)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return self.can_add and access.is_operator(request.user)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.can_change and access.is_operator(request.user)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.can_delete and access.is_operator(request.user)

    # Postgres refuses a NUL, even in a comparison.

    def get_object(self, request: HttpRequest, object_id: str, from_field: Any = None) -> Any:
        return None if "\0" in object_id else super().get_object(request, object_id, from_field)

    def get_changelist_instance(self, request: HttpRequest) -> ChangeList:
        if "%00" in request.GET.urlencode():
            raise IncorrectLookupParameters
        return super().get_changelist_instance(request)

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        title = str(self.opts.verbose_name_plural).capitalize()
        return super().changelist_view(request, {"title": title})

    def response_action(
        self, request: HttpRequest, *args: Any, **kwargs: Any
    ) -> HttpResponse | None:
        try:
            return super().response_action(request, *args, **kwargs)
        except ShunterError as error:
            self.message_user(request, str(error), messages.ERROR)
            return HttpResponseRedirect(request.get_full_path())

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> HttpResponse:
        """An object's page has a button for each action of the list that applies to it."""
        if shown := context["original"]:
            choices = self.get_action_choices(request, default_choices=[])
            context["buttons"] = [choice for choice in choices if self.applies(choice[0], shown)]
        return super().render_change_form(request, context, *args, **kwargs)

    def applies(self, action: str, obj: Any) -> bool:
        return action != "delete_selected"

    def page(self, request: HttpRequest, template: str, **context: Any) -> HttpResponse:
        context = {**self.admin_site.each_context(request), "opts": self.opts, **context}
        return TemplateResponse(request, f"admin/shunter/{template}.html", context)


class _ByCursor(ChangeList):
    """Pages by id, with no count and no offset. Django's page number holds the cursor."""

    by_cursor = True
    model_admin: "HistoryAdmin"

    def get_results(self, request: HttpRequest) -> None:
        cursor = request.GET.get(PAGE_VAR)
        try:
            window = self.model_admin.window(request, cursor)
            rows, following = paging.page(window.narrow(self.queryset), cursor, self.list_per_page)
        except ShunterError as error:
            raise IncorrectLookupParameters from error
        following, _ = window.onward(following)
        self.result_list = rows
        # Django offers to select all that match when this exceeds what is shown.
        self.result_count = len(rows) + bool(following or cursor)
        self.full_result_count = None
        self.show_full_result_count = self.can_show_all = self.multi_page = False
        self.show_admin_actions = bool(rows)
        self.older = following and self.get_query_string({PAGE_VAR: following})
        self.newest = cursor and self.get_query_string()


class HistoryAdmin(OperatorAdmin):
    """For a table that grows without bound. It lists the newest first."""

    list_per_page = 50
    sortable_by = ()

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[ChangeList]:
        return _ByCursor

    def window(self, request: HttpRequest, cursor: str | None) -> filters.Window:
        return filters.Window()


class _Lines(forms.Textarea):
    def format_value(self, value: Any) -> str:
        return "\n".join(map(str, value or ()))

    def value_from_datadict(self, data: Any, files: Any, name: str) -> list[str]:
        return [line.strip() for line in data.get(name, "").splitlines() if line.strip()]


# Users are typed by name: a menu would list them all, and the project's admin may lack them.


def user_field(**options: Any) -> UserField:
    return UserField(
        **_by_name(),
        **options,
        widget=forms.TextInput,
        error_messages={"invalid_choice": "No user signs in with that name."},
    )


def users_field(help_text: str) -> UsersField:
    return UsersField(
        **_by_name(),
        required=False,
        widget=_Lines(attrs={"rows": 5}),
        help_text=help_text,
        error_messages={"invalid_choice": "No user signs in as %(value)s."},
    )


def _by_name() -> dict[str, Any]:
    model = get_user_model()
    return {"queryset": model._default_manager.all(), "to_field_name": model.USERNAME_FIELD}


def names(things: Iterable[object]) -> str:
    return ", ".join(sorted(map(str, things)))


def when(moment: datetime | None) -> str:
    if moment is None:
        return "-"
    return format_html("<time>{}</time>", f"{timezone.localtime(moment):%Y-%m-%d %H:%M:%S %Z}")


def time_of(field: str, label: str) -> Any:
    """A column for a time, to the second. Django's own format stops at the minute."""
    return admin.display(description=label)(lambda _, row: when(getattr(row, field)))


def state_badge(state: str) -> str:
    return format_html('<span class="shunter-state {0}">{0}</span>', state)
