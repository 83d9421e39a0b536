"""Forms for a job's options. They gather text, and `parse_options` judges it."""

from typing import Any

from django import forms
from django.http import QueryDict

from shunter.parsing.units import format_duration
from shunter.protocol.options import InvalidOptions, parse_options
from shunter.protocol.spec import DEFAULT_PRIORITY, Options
from shunter_jobs.models import WorkerGroup
from shunter_jobs.queries import access

_PRIORITIES = [
    (str(level), f"{level}{ {10: ' (first)', 1: ' (last)'}.get(level, '') }")
    for level in range(10, 0, -1)
]
_TIME_HELP = "A duration like 2h, or a time like 2027-01-31 09:00."
_AS_IT_IS = ("", "Leave as it is")


class _OptionForm(forms.Form):
    prefix = "job"
    options: Options

    def clean(self) -> None:
        try:
            self.options = parse_options(self.cleaned_data)
        except InvalidOptions as error:
            for name, problem in error.problems.items():
                self.add_error(name, problem)


class OptionForm(_OptionForm):
    """For a new job. It offers only what the user may choose."""

    def __init__(self, user: access.User, defaults: Options, data: QueryDict | None) -> None:
        super().__init__(data)
        self.fields["priority"] = forms.ChoiceField(
            choices=_PRIORITIES, required=False, initial=defaults.priority or DEFAULT_PRIORITY
        )
        self.fields["deadline"] = _time("Deadline", defaults.deadline, "None", _TIME_HELP)
        self.fields["start_at"] = _time("Start", defaults.start_at, "As soon as possible", "")
        if access.may_submit_dedicated(user):
            names = WorkerGroup.objects.order_by("name").values_list("name", flat=True)
            others = [(name, name) for name in names if name != defaults.group]
            self.fields["group"] = forms.ChoiceField(
                label="Worker group",
                choices=[("", defaults.group or "Any"), *others],
                required=False,
            )
        if access.may_submit_urgent(user):
            self.fields["urgent"] = forms.BooleanField(
                required=False, initial=defaults.urgent, help_text="Goes before all other jobs."
            )
        self.fields["notify"] = forms.BooleanField(
            label="Notify me",
            required=False,
            initial=defaults.notify is not False,
            help_text="If it ends after you have left its page, or may miss its deadline.",
        )


class ChangeForm(_OptionForm):
    """For jobs that wait."""

    def __init__(self, user: access.User, data: QueryDict | None) -> None:
        super().__init__(data)
        self.fields["priority"] = forms.ChoiceField(
            choices=[_AS_IT_IS, *_PRIORITIES], required=False
        )
        self.fields["deadline"] = _time("Deadline", None, _AS_IT_IS[1], _TIME_HELP)
        if access.may_submit_urgent(user):
            self.fields["urgent"] = forms.ChoiceField(
                choices=[_AS_IT_IS, ("yes", "Yes"), ("no", "No")], required=False
            )

    def clean(self) -> None:
        super().clean()
        if not self.errors and self.options == Options():
            self.add_error(None, "Choose something to change.")


def _time(label: str, default: Any, otherwise: str, help_text: str) -> forms.CharField:
    shown = format_duration(default) if isinstance(default, int | float) else default or otherwise
    widget = forms.TextInput({"placeholder": shown, "autocomplete": "off"})
    return forms.CharField(label=label, required=False, help_text=help_text, widget=widget)
