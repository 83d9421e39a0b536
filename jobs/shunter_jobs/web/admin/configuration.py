"""The one row of configuration."""

from datetime import timedelta
from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from shunter.parsing.wording import counted
from shunter_jobs.conf import weight_function, weight_function_path
from shunter_jobs.models import Config
from shunter_jobs.models.dispatching import THE_ROW
from shunter_jobs.queries import disk_usage, retention
from shunter_jobs.services import control
from shunter_jobs.web.admin.base import ModelForm, OperatorAdmin
from shunter_jobs.web.validation import as_form_error
from shunter_scheduler.policies import POLICY_SUMMARIES


def _policies() -> list[tuple[str, str]]:
    meanings = dict(POLICY_SUMMARIES)
    if path := weight_function_path():
        meanings["custom"] = path
    return [(name, f"{name}: {meaning}") for name, meaning in meanings.items()]


class ConfigForm(ModelForm):
    policy = forms.ChoiceField(choices=_policies, help_text="It applies to waiting jobs at once.")
    retention_days = Config._meta.get_field("retention_days").formfield(
        min_value=0, max_value=36_500
    )
    confirm_deletion = forms.CharField(required=False, widget=forms.HiddenInput)

    @as_form_error()
    def clean_policy(self) -> str:
        if (policy := str(self.cleaned_data["policy"])) == "custom":
            weight_function()
        return policy

    def clean(self) -> None:
        """A shorter retention deletes within seconds, so it is asked about first."""
        old, new = self.initial["retention_days"], self.cleaned_data.get("retention_days")
        if new is None or (old is not None and new >= old):
            return
        # The box holds the period, so that it confirms no other.
        confirmed = self.cleaned_data["confirm_deletion"] == str(new)
        box = self.fields["confirm_deletion"]
        box.widget = forms.CheckboxInput({"value": str(new)}, check_test=lambda _: confirmed)
        self["confirm_deletion"].label = f"Delete finished jobs after {new:g} days, from now on"
        if not confirmed:
            jobs = counted(retention.count_older(timedelta(days=new)), "finished job")
            self.add_error(
                "retention_days",
                f"This deletes {jobs} at once and for good, with results, logs and files, "
                "except any that a newer job depends on. To go ahead, tick the box below and save.",
            )


@admin.register(Config)
class ConfigAdmin(OperatorAdmin):
    can_change = True
    form = ConfigForm
    readonly_fields = ["stored"]
    fieldsets = [
        ("Scheduling", {"fields": ["policy", "target_wait"]}),
        (
            "Weights",
            {
                "fields": ["w1", "w2", "w3"],
                "description": "Only the policy “weighted” uses these. A job weighs "
                "(w1 * priority) / (w2 * run time + w3 * time to deadline).",
            },
        ),
        ("Limits", {"fields": ["waiting_quota", "retention_days", "confirm_deletion", "stored"]}),
    ]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        return redirect(f"{self.admin_site.name}:shunter_config_change", THE_ROW)

    def get_object(self, request: HttpRequest, object_id: str, from_field: Any = None) -> Config:
        return Config.current()

    def save_model(self, request: HttpRequest, obj: Config, form: Any, change: bool) -> None:
        control.configure(obj, request.user)
        for name in (name for name in form.changed_data if name != "confirm_deletion"):
            old, new = (
                "none" if v is None else v for v in (form.initial[name], getattr(obj, name))
            )
            control.audit(
                request.user,
                f"changed the {form.fields[name].label or name} from {old} to {new}".lower(),
            )

    def stored(self, config: Config) -> str:
        return disk_usage.measure().summary
