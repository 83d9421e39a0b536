"""Forms for a job's options. They gather text, and `parse_options` judges it."""

from typing import Any

from django import forms
from django.http import QueryDict

from shunter.parsing.units import format_bytes, format_duration
from shunter.parsing.values import parse_duration
from shunter.protocol.options import InvalidOptions, parse_options
from shunter.protocol.spec import DEFAULT_PRIORITY, Options
from shunter_jobs.models import Job, WorkerGroup
from shunter_jobs.queries import access
from shunter_jobs.services.doubtful_times import TimeDoubts
from shunter_jobs.services.uploads.table import as_text

_TIME_HELP = "A duration like 2h, or a time like 2027-01-31 09:00."
_AS_IT_IS = ("", "Leave as it is")
_COPIED_UNSEEN = (
    *("estimate", "memory", "cpus", "resources", "retries", "retry_on", "timeout"),
    *("rerun_if_lost", "preemptible"),
)


class _OptionForm(forms.Form):
    """A doubtful time is questioned once: sending the same times again confirms them."""

    prefix = "job"
    options: Options

    def __init__(self, user: access.User, data: QueryDict | None) -> None:
        super().__init__(data.copy() if data is not None else None)
        self._user = user

    def clean(self) -> None:
        try:
            self.options = parse_options(self.cleaned_data)
        except InvalidOptions as error:
            for name, problem in error.problems.items():
                self.add_error(name, problem)
            return
        doubts = TimeDoubts(self._user).about(self.options, self.cleaned_data)
        questioned = "|".join(f"{name}={self.cleaned_data[name]}" for name in doubts)
        if doubts and self.data.get(self.add_prefix("questioned")) != questioned:
            self.fields["questioned"] = forms.CharField(widget=forms.HiddenInput, required=False)
            self.data[self.add_prefix("questioned")] = questioned  # type: ignore[index]
            for name, doubt in doubts.items():
                self.add_error(name, f"{doubt} To keep it as it is, send the form again.")


class OptionForm(_OptionForm):
    """For new jobs. It offers only what the user may choose, and starts from the job `like`."""

    def __init__(
        self,
        user: access.User,
        defaults: Options,
        data: QueryDict | None,
        like: Job | None = None,
        *,
        for_batch: bool = False,
    ) -> None:
        super().__init__(user, data)
        usual = min(defaults.priority or DEFAULT_PRIORITY, access.priority_cap(user))
        self.fields["priority"] = forms.ChoiceField(
            choices=_priorities(user), required=False, initial=usual
        )
        self.fields["deadline"] = _time("Deadline", defaults.deadline, "None", _TIME_HELP)
        self.fields["start_at"] = _time("Start", defaults.start_at, "As soon as possible", "")
        if access.may_submit_dedicated(user):
            names = {
                *WorkerGroup.objects.values_list("name", flat=True),
                like.group if like else "",
            }
            others = [(name, name) for name in sorted(names - {defaults.group, ""})]
            self.fields["group"] = forms.ChoiceField(
                label="Worker group",
                choices=[("", defaults.group or "Any"), *others],
                required=False,
            )
        if access.may_submit_urgent(user):
            self.fields["urgent"] = forms.BooleanField(
                required=False, initial=defaults.urgent, help_text="Goes before all other jobs."
            )
        if not for_batch:  # An upload always notifies.
            self.fields["notify"] = forms.BooleanField(
                label="Notify me",
                required=False,
                initial=defaults.notify is not False,
                help_text="If it ends after you have left its page, or may miss its deadline.",
            )
        self.copied: dict[str, Any] = {}
        if like:
            self._copy(like, defaults)

    def clean(self) -> None:
        super().clean()
        if not self.errors:
            self.options = self.options.over(Options(**self.copied))

    def typed(self) -> dict[str, str]:
        """The options that were changed, as text."""
        changed = {name: str(self.cleaned_data[name]) for name in self.changed_data}
        return {name: text for name, text in changed.items() if text}

    def copied_text(self) -> str:
        return ", ".join(f"{name} {option_text(name, each)}" for name, each in self.copied.items())

    def _copy(self, job: Job, defaults: Options) -> None:
        """A start, and a deadline that was a fixed time, belong to that one run."""
        self.initial.update(priority=job.priority, urgent=job.urgent, group=job.group)
        if isinstance(deadline := job.options.deadline, float) and deadline != defaults.deadline:
            self.initial["deadline"] = duration_text(deadline)
        for name in _COPIED_UNSEEN:
            if (value := getattr(job.options, name)) not in (None, getattr(defaults, name)):
                self.copied[name] = value


class ChangeForm(_OptionForm):
    """For jobs that wait."""

    def __init__(self, user: access.User, data: QueryDict | None) -> None:
        super().__init__(user, data)
        self.fields["priority"] = forms.ChoiceField(
            choices=[_AS_IT_IS, *_priorities(user)], required=False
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


def _priorities(user: access.User) -> list[tuple[str, str]]:
    ends = {access.HIGHEST_PRIORITY: " (first)", 1: " (last)"}
    return [(str(n), f"{n}{ends.get(n, '')}") for n in range(access.priority_cap(user), 0, -1)]


def duration_text(seconds: float) -> str:
    """As someone would type it, with nothing rounded away."""
    text = format_duration(seconds)
    return text if parse_duration(text) == seconds else f"{seconds:f}".rstrip("0").rstrip(".") + "s"


def option_text(name: str, value: object) -> str:
    if isinstance(value, int) and name == "memory":
        return format_bytes(value)
    if isinstance(value, float) and name not in ("cpus", "size"):
        return format_duration(value)
    return as_text(value)


def _time(label: str, default: Any, otherwise: str, help_text: str) -> forms.CharField:
    shown = format_duration(default) if isinstance(default, int | float) else default or otherwise
    # With autocomplete off, a browser would empty it on going back.
    widget = forms.TextInput({"placeholder": shown})
    return forms.CharField(label=label, required=False, help_text=help_text, widget=widget)
