"""Job types, worker groups and workers."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.postgres.expressions import ArraySubquery
from django.db.models import OuterRef, Q, QuerySet
from django.http import HttpRequest

from shunter.parsing.units import format_bytes, format_duration
from shunter.parsing.wording import counted
from shunter.protocol.options import check_group
from shunter_jobs.models import JobType, Worker, WorkerGroup
from shunter_jobs.queries import catalog, load
from shunter_jobs.services import control
from shunter_jobs.web.admin.base import (
    ModelForm,
    OperatorAdmin,
    names,
    state_badge,
    time_of,
    users_field,
)
from shunter_jobs.web.validation import as_form_error
from shunter_scheduler.estimates import Summary


class _Pausable(OperatorAdmin):
    noun: str  # as `control.pause` calls it
    ordering = ["name"]

    @admin.action(description="Pause")
    def pause(self, request: HttpRequest, selection: QuerySet[Any]) -> None:
        for each in selection:
            control.pause(request.user, **{self.noun: each.name})
        message = f"Paused {names(selection)}. Running jobs go on."
        self.message_user(request, message, messages.SUCCESS)

    @admin.action(description="Resume")
    def resume(self, request: HttpRequest, selection: QuerySet[Any]) -> None:
        for each in selection:
            control.resume(request.user, **{self.noun: each.name})
        self.message_user(request, f"Resumed {names(selection)}.", messages.SUCCESS)

    def applies(self, action: str, obj: Any) -> bool:
        return action != ("pause" if obj.paused else "resume")

    @admin.display(description="state", ordering="paused")
    def status(self, obj: Any) -> str:
        return state_badge("paused" if obj.paused else "active")


class GrantsForm(ModelForm):
    users = users_field("One name to a line. Staff need no grant.")

    class Meta:
        widgets = {"user_groups": forms.CheckboxSelectMultiple}


@admin.register(JobType)
class JobTypeAdmin(_Pausable):
    noun = "type"
    can_change = True
    when_empty = "No job type yet. A worker brings its types when it starts."
    form = GrantsForm
    list_display = ["name", "status", "open_to", "runs", "time", "memory", "error"]
    search_fields = ["name"]
    actions = ["pause", "resume", "reset"]
    readonly_fields = ["status", "about", "open_to", "runs", "time", "memory", "cpus", "error"]
    fieldsets = [
        (None, {"fields": ["status", "about", "described_by"]}),
        ("Who may submit it", {"fields": ["open_to", "users", "user_groups"]}),
        ("What was learned", {"fields": ["runs", "time", "memory", "cpus", "error"]}),
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[JobType]:
        return JobType.objects.filter(is_alias=False)

    def save_model(self, request: HttpRequest, obj: JobType, form: Any, change: bool) -> None:
        """Saving the whole row would undo a pause, or what was learned since it was read."""
        if "described_by" in form.changed_data:
            control.let_describe(request.user, type=obj.name, group=obj.described_by_id)
        for field in sorted({"users", "user_groups"} & set(form.changed_data)):
            before, after = set(form.initial[field]), set(form.cleaned_data[field])
            kind = "the group " if field == "user_groups" else ""
            if after - before:
                control.audit(request.user, f"granted type {obj} to {kind}{names(after - before)}")
            if before - after:
                control.audit(
                    request.user, f"withdrew type {obj} from {kind}{names(before - after)}"
                )

    @admin.action(description="Forget what was learned")
    def reset(self, request: HttpRequest, selection: QuerySet[JobType]) -> None:
        for each in selection:
            control.reset_estimates(each.name, request.user)
        message = f"Forgot what was learned of {names(selection)}."
        self.message_user(request, message, messages.SUCCESS)

    def about(self, type: JobType) -> str:
        return type.spec.doc or "-"

    def open_to(self, type: JobType) -> str:
        return "all users" if type.public else "those granted"

    def runs(self, type: JobType) -> str:
        learned = _learned(type)
        return f"{learned.samples:,}" if learned else "0"

    def time(self, type: JobType) -> str:
        if not (learned := _learned(type)):
            return "-"
        typical, upper = learned.estimate.seconds, learned.estimate.seconds_upper
        return f"{format_duration(typical)}, up to {format_duration(upper)} ({learned.time_growth})"

    def memory(self, type: JobType) -> str:
        if not (learned := _learned(type)):
            return "-"
        text = f"up to {format_bytes(learned.estimate.memory_upper)} ({learned.memory_growth})"
        if learned.memory_declared and learned.memory_used:
            text += f"; has used {format_bytes(learned.memory_used)}"
        return text

    @admin.display(description="CPUs")
    def cpus(self, type: JobType) -> str:
        return f"{learned.estimate.cpus:.2f}" if (learned := _learned(type)) else "-"

    @admin.display(description="median error")
    def error(self, type: JobType) -> str:
        error = learned.median_error if (learned := _learned(type)) else None
        return "-" if error is None else f"{error:.0%}"


def _learned(type: JobType) -> Summary | None:
    summary = catalog.estimator([type]).summary(type.name)
    return summary if summary.samples else None


class GroupForm(ModelForm):
    class Meta:
        widgets = {"name": forms.TextInput}

    @as_form_error()
    def clean_name(self) -> str:
        return check_group(self.cleaned_data["name"])


@admin.register(WorkerGroup)
class WorkerGroupAdmin(_Pausable):
    noun = "group"
    can_add = can_change = True
    when_empty = "No group yet. One appears when its first worker starts."
    form = GroupForm
    list_display = ("name", "status", "dedicated_only", "workers")
    actions = ["pause", "resume"]

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return self.list_display if obj else ("name", "dedicated_only")

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return ("name", "status", "workers") if obj else ()

    def save_model(self, request: HttpRequest, obj: WorkerGroup, form: Any, change: bool) -> None:
        control.save_group(obj, request.user)

    def get_queryset(self, request: HttpRequest) -> QuerySet[WorkerGroup]:
        serving = Q(group=OuterRef("name")) | Q(other_groups__contains=[OuterRef("name")])
        live = load.live_workers().filter(serving).values("id")
        return WorkerGroup.objects.annotate(live_workers=ArraySubquery(live))

    @admin.display(description="live workers")
    def workers(self, group: Any) -> int:
        return len(group.live_workers)


class LiveFilter(admin.SimpleListFilter):
    """Every start of a worker leaves a row, so most that have ended are shown only on request."""

    title = parameter_name = "state"
    MOST_ENDED = 500

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("ended", "Lately stopped or lost")]

    def choices(self, changelist: Any) -> Any:
        default, ended = super().choices(changelist)
        return [{**default, "display": "Live or missing"}, ended]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if self.value() != "ended":
            missing = load.missing_workers().values_list("id", flat=True)[: self.MOST_ENDED]
            return queryset.filter(Q(ended_at=None) | Q(id__in=list(missing)))
        ended = Worker.objects.filter(ended_at__isnull=False).order_by("-ended_at")
        return queryset.filter(id__in=ended.values("id")[: self.MOST_ENDED])


@admin.register(Worker)
class WorkerAdmin(OperatorAdmin):
    when_empty = "No worker here. Start one with `shunter worker MODULE`."
    ordering = ["-ended_at", "group", "name"]
    list_display = ("name", "status", "serves", "slots", "cpus", "memory", "release")
    list_filter = [LiveFilter]
    search_fields = ["name", "group", "other_groups", "host"]
    actions = ["drain"]
    fields = [*list_display, "host", "other_resources", "job_types", "started", "seen", "ended"]
    started = time_of("started_at", "started")
    seen = time_of("seen_at", "last heard")
    ended = time_of("ended_at", "ended")

    @admin.action(description="Drain")
    def drain(self, request: HttpRequest, selection: QuerySet[Worker]) -> None:
        live = list(selection.filter(ended_at=None))
        for worker in live:
            control.drain(worker.id, request.user)
        message = f"Draining {counted(len(live), 'worker')}. Each exits when its jobs have ended."
        self.message_user(request, message, messages.SUCCESS if live else messages.WARNING)

    def applies(self, action: str, obj: Worker) -> bool:
        return obj.state == "alive"

    @admin.display(description="state")
    def status(self, worker: Worker) -> str:
        return state_badge(worker.state)

    @admin.display(description="groups", ordering="group")
    def serves(self, worker: Worker) -> str:
        return ", ".join(worker.groups)

    @admin.display(description="CPUs")
    def cpus(self, worker: Worker) -> str:
        return f"{worker.status.cpus_used:.1f} of {worker.capacity.cpus:g}"

    def memory(self, worker: Worker) -> str:
        return (
            f"{format_bytes(worker.status.memory_used)} of {format_bytes(worker.capacity.memory)}"
        )

    def other_resources(self, worker: Worker) -> str:
        return names(f"{name}={count}" for name, count in worker.capacity.named.items()) or "-"

    def job_types(self, worker: Worker) -> str:
        return names(worker.types)
