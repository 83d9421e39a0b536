"""Schedules. Those that code declares can only be paused and run."""

from collections.abc import Callable
from typing import Any

import msgspec
from django import forms
from django.contrib import admin, messages
from django.db import transaction
from django.db.models import QuerySet
from django.forms.fields import InvalidJSONInput
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html

from shunter.errors import ShunterError
from shunter.protocol.cron import check_cron, check_recurring, check_zone
from shunter.protocol.options import parse_options
from shunter.protocol.spec import Options, Submission
from shunter_jobs.models import JobType, Schedule
from shunter_jobs.services import control, schedules
from shunter_jobs.services.files import uses
from shunter_jobs.services.submission.preparation import Preparation
from shunter_jobs.store import sql
from shunter_jobs.web.admin.base import (
    ModelForm,
    OperatorAdmin,
    names,
    state_badge,
    user_field,
    when,
)


def _types() -> list[tuple[str, str]]:
    return list(JobType.objects.order_by("name").values_list("name", "name"))


class _JsonField(forms.JSONField):
    """Read as the API reads it. Python's own parser takes what cannot be stored, such as NaN."""

    def to_python(self, value: Any) -> Any:
        try:
            return msgspec.json.decode(value) if value and value.strip() else None
        except (msgspec.DecodeError, RecursionError) as error:
            raise forms.ValidationError(f"This is not valid JSON: {error}.") from None

    def bound_data(self, data: Any, initial: Any) -> Any:
        return InvalidJSONInput(data or "")  # which Django shows as it was typed


def _json_object(label: str, example: str) -> forms.JSONField:
    box = forms.Textarea(attrs={"rows": 3})
    return _JsonField(label=label, required=False, widget=box, help_text=f"As {example}.")


class ScheduleForm(ModelForm):
    type = forms.ChoiceField(choices=_types)
    args = _json_object("Arguments", '{"region": "eu"}')
    options = _json_object("Options", '{"priority": 8, "deadline": "3h"}')
    owner = user_field(required=False, help_text="Whose jobs its runs are.")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.initial["owner"] = self.instance.owner

    def clean_cron(self) -> str:
        return str(_checked(check_cron, self.cleaned_data["cron"]))

    def clean_time_zone(self) -> str:
        return str(_checked(check_zone, self.cleaned_data["time_zone"]))

    def clean_args(self) -> dict[str, Any]:
        return self._object("args")

    def clean_options(self) -> Any:
        options = _checked(parse_options, self._object("options"))
        return msgspec.to_builtins(_checked(check_recurring, options))

    def clean(self) -> None:
        """Prepare a run as the dispatcher will, so that a refusal comes now and not at night."""
        if self.errors:
            return
        data = self.cleaned_data
        run = Submission(
            type=data["type"],
            arguments=[msgspec.Raw(msgspec.json.encode(data["args"]))],
            options=msgspec.convert(data["options"], Options),
        )
        [job] = _checked(list, Preparation(data["owner"]).rows(run))
        _checked(lambda args: uses.check(uses.named_in(args), data["owner"]), job.args)

    def _object(self, name: str) -> dict[str, Any]:
        value = self.cleaned_data[name]
        if not isinstance(value, dict | None):
            raise forms.ValidationError("Write a JSON object, between { and }.")
        return value or {}


def _checked(check: Callable[[Any], Any], value: Any) -> Any:
    try:
        return check(value)
    except ShunterError as error:
        raise forms.ValidationError(str(error)) from None


@admin.register(Schedule)
class ScheduleAdmin(OperatorAdmin):
    can_add = can_change = can_delete = True
    when_empty = "No schedule yet. Add one here, or declare it in code."
    form = ScheduleForm
    ordering = ["name"]
    search_fields = ["name", "type"]
    list_display = [
        "name",
        "status",
        "type",
        "cron",
        "time_zone",
        "last_run",
        "next_run",
        "problem",
    ]
    fields = ["name", "type", "cron", "time_zone", "args", "options", "owner", "problem"]
    readonly_fields = ["problem"]
    actions = ["run_now", "pause", "resume"]

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return super().has_change_permission(request) and not (obj and obj.from_code)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.has_change_permission(request, obj)

    def applies(self, action: str, obj: Schedule) -> bool:
        return action in ("run_now", "resume" if obj.paused else "pause")

    def save_model(self, request: HttpRequest, obj: Schedule, form: Any, change: bool) -> None:
        changed = list(form.changed_data)
        if not change or {"cron", "time_zone"} & set(changed):
            obj.next_at = schedules.next_run(obj, sql.now())
            changed.append("next_at")
        obj.save(update_fields=changed if change else None)  # the dispatcher writes the rest
        control.audit(request.user, f"{'edited' if change else 'added'} the schedule {obj}")

    def delete_model(self, request: HttpRequest, obj: Schedule) -> None:
        obj.delete()
        control.audit(request.user, f"deleted the schedule {obj}")

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet[Schedule]) -> None:
        for schedule in queryset:
            self.delete_model(request, schedule)

    @admin.action(description="Run now")
    @transaction.atomic
    def run_now(self, request: HttpRequest, selection: QuerySet[Schedule]) -> None:
        jobs = []
        for schedule in selection:
            jobs.append(schedules.run(schedule, sql.now()))
            control.audit(request.user, f"ran the schedule {schedule} as job {jobs[-1]}", jobs[-1:])
        self.message_user(request, f"Submitted job {names(jobs)}.", messages.SUCCESS)

    @admin.action(description="Pause")
    def pause(self, request: HttpRequest, selection: QuerySet[Schedule]) -> None:
        selection.update(paused=True)
        control.audit(request.user, f"paused the schedule {names(selection)}")
        self.message_user(request, f"Paused {names(selection)}.", messages.SUCCESS)

    @admin.action(description="Resume")
    def resume(self, request: HttpRequest, selection: QuerySet[Schedule]) -> None:
        """Runs that fell in the pause are not made up."""
        for schedule in selection.filter(paused=True):
            schedule.paused, schedule.next_at = False, schedules.next_run(schedule, sql.now())
            schedule.save(update_fields=["paused", "next_at"])
            control.audit(request.user, f"resumed the schedule {schedule}")
        self.message_user(request, f"Resumed {names(selection)}.", messages.SUCCESS)

    @admin.display(description="state")
    def status(self, schedule: Schedule) -> str:
        return state_badge(
            "paused" if schedule.paused else "held" if schedule.problem else "active"
        )

    def last_run(self, schedule: Schedule) -> str:
        if schedule.last_job_id is None:
            return "-"
        job = reverse(f"{self.admin_site.name}:shunter_job_change", args=[schedule.last_job_id])
        return format_html('<a href="{}">{}</a>', job, when(schedule.last_at))

    def next_run(self, schedule: Schedule) -> str:
        return when(None if schedule.paused else schedule.next_at)
