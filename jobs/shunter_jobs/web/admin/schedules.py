"""Schedules. Those that code declares can only be paused and run."""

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

from shunter.parsing.values import parse_json
from shunter.protocol.cron import check_cron, check_recurring, check_zone
from shunter.protocol.options import parse_options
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
from shunter_jobs.web.validation import as_form_error


def _types() -> list[tuple[str, str]]:
    return list(JobType.objects.order_by("name").values_list("name", "name"))


class _JsonField(forms.JSONField):
    """Read as the API reads it. Python's own parser takes what cannot be stored, such as NaN."""

    @as_form_error()
    def to_python(self, value: Any) -> Any:
        found = parse_json(value) if value and value.strip() else None
        if not isinstance(found, dict | None):
            raise forms.ValidationError("Write a JSON object, between { and }.")
        return found or {}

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

    @as_form_error()
    def clean_cron(self) -> str:
        return check_cron(self.cleaned_data["cron"])

    @as_form_error()
    def clean_time_zone(self) -> str:
        return check_zone(self.cleaned_data["time_zone"])

    @as_form_error()
    def clean_options(self) -> Any:
        return msgspec.to_builtins(check_recurring(parse_options(self.cleaned_data["options"])))

    @as_form_error()
    def clean(self) -> None:
        """Prepare a run as the dispatcher will, so that a refusal comes now and not at night."""
        if self.errors:
            return
        data = self.cleaned_data
        run = schedules.submission_of(data["type"], data["args"], data["options"])
        [job] = Preparation(data["owner"]).rows(run)
        uses.check(uses.named_in(job.args), data["owner"])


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

    def log_deletions(self, request: HttpRequest, queryset: Any) -> Any:
        control.audit(request.user, f"deleted the schedule {names(queryset)}")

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
