"""Jobs, the rejected queue and batches."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.views.main import SEARCH_VAR
from django.db.models import F, QuerySet
from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.utils.html import format_html

from shunter import limits
from shunter.errors import ShunterError
from shunter.parsing.units import format_bytes, format_duration
from shunter.parsing.wording import shorten
from shunter.protocol.states import State
from shunter_jobs.models import Attempt, Batch, Job, JobType, RejectedJob
from shunter_jobs.queries import access, retention
from shunter_jobs.queries.filters import Window, parse_filter
from shunter_jobs.queries.why import answers
from shunter_jobs.web.admin.actions import ActsOnJobs
from shunter_jobs.web.admin.base import state_badge, time_of, when

if TYPE_CHECKING:
    Inline = admin.TabularInline[Attempt, Job]
else:
    Inline = admin.TabularInline


class _JobFilter(admin.SimpleListFilter):
    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return _narrow(queryset, {str(self.parameter_name): self.value()})

    def has_output(self) -> bool:
        return True  # or Django would ignore the filter, and an action would reach too far


class StateFilter(_JobFilter):
    title = parameter_name = "state"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(state.value, state.value) for state in State]


class TypeFilter(_JobFilter):
    title = parameter_name = "type"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return list(JobType.objects.order_by("name").values_list("name", "name"))


class BatchFilter(_JobFilter):
    """A batch's own page links here, so only the batch in the address is offered."""

    title = parameter_name = "batch"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(id, id) for id in request.GET.getlist("batch")[-1:]]

    def has_output(self) -> bool:
        return bool(self.lookup_choices)


class AttemptInline(Inline):
    model = Attempt
    verbose_name_plural = f"attempts, up to the last {limits.ATTEMPTS_LISTED}"
    ordering = ["number"]
    fields = readonly_fields = ("number", "outcome", "worker", "started", "time", "peak", "why")
    started = time_of("started_at", "started")

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return access.is_operator(request.user)

    def _never(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    has_add_permission = has_change_permission = has_delete_permission = _never

    def get_queryset(self, request: HttpRequest) -> QuerySet[Attempt]:
        older = F("job__attempts_ended") - limits.ATTEMPTS_LISTED
        return super().get_queryset(request).filter(number__gt=older).select_related("worker")

    def time(self, attempt: Attempt) -> str:
        expected = format_duration(attempt.expected_seconds)
        return f"{format_duration(attempt.seconds)} (expected {expected})"

    @admin.display(description="peak memory")
    def peak(self, attempt: Attempt) -> str:
        peak = "-" if attempt.peak_memory is None else format_bytes(attempt.peak_memory)
        return f"{peak} (reserved {format_bytes(attempt.memory)})"

    @admin.display(description="error")
    def why(self, attempt: Attempt) -> str:
        if not attempt.traceback:
            return attempt.error
        html = "<details><summary>{}</summary><pre>{}</pre></details>"
        return format_html(html, attempt.error, attempt.traceback)


@admin.register(Job)
class JobAdmin(ActsOnJobs):
    when_empty = "No job matches."
    list_display = ["id", "job", "status", "priority", "channel", "owner", "submitted"]
    list_filter = [StateFilter, TypeFilter, BatchFilter]
    list_select_related = ["owner"]
    search_fields = ["type"]  # shows the box; `get_search_results` does the search
    search_help_text = "A job's id, or words in its type, arguments or error."
    actions = ["cancel", "retry", "reprioritise", "try_anyway", "change_needs"]
    implied: dict[str, str] = {}  # a filter that always applies
    inlines = [AttemptInline]
    fieldsets = [
        (None, {"fields": ["type", "status", "explanation", "owner", "in_batch", "audit"]}),
        ("Scheduling", {"fields": ["priority", "channel", "due", "options"]}),
        ("Data", {"fields": ["arguments", "returned", "error"]}),
        ("Times", {"fields": ["submitted", "started", "finished", "deleted_at"]}),
    ]
    submitted = time_of("created_at", "submitted")
    started = time_of("started_at", "first started")
    finished = time_of("finished_at", "finished")
    due = time_of("deadline", "deadline")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Job]:
        return _narrow(Job.objects.defer("args", "result"), self.implied)

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Job], search_term: str
    ) -> tuple[QuerySet[Job], bool]:
        return _narrow(queryset, _searched(search_term)), False

    def window(self, request: HttpRequest, cursor: str | None) -> Window:
        chosen = request.GET.dict() | self.implied | _searched(request.GET.get(SEARCH_VAR, ""))
        return parse_filter(chosen).window(None, cursor)

    def applies(self, action: str, obj: Job) -> bool:
        return obj.state in self.states_for(action)

    def view_on_site(self, job: Job) -> str:
        return reverse("shunter:job", args=[job.pk])

    @admin.display(description="state")
    def status(self, job: Job) -> str:
        return state_badge(job.state)

    def channel(self, job: Job) -> str:
        place = f"group {job.group}" if job.group else ""
        return ", ".join(filter(None, ["urgent" if job.urgent else "", place])) or "general"

    @admin.display(description="type")
    def job(self, job: Job) -> str:
        return format_html("{}<small>{}</small>", job.type, shorten(job.error or job.reason, 120))

    @admin.display(description="reason")
    def explanation(self, job: Job) -> str:
        return answers([job])[job.pk].reason or "-"

    @admin.display(description="batch")
    def in_batch(self, job: Job) -> str:
        if job.batch_id is None:
            return "-"
        page = reverse(f"{self.admin_site.name}:shunter_batch_change", args=[job.batch_id])
        return format_html('<a href="{}">Batch {}</a>', page, job.batch_id)

    def audit(self, job: Job) -> str:
        records = reverse(f"{self.admin_site.name}:shunter_auditrecord_changelist")
        return format_html('<a href="{}?q={}">Who did what to it</a>', records, job.pk)

    @admin.display(description="other options")
    def options(self, job: Job) -> str:
        return _as_json(job.other_options)

    def arguments(self, job: Job) -> str:
        return _as_json(job.args)

    @admin.display(description="result")
    def returned(self, job: Job) -> str:
        return _as_json(job.result) if job.state == State.SUCCEEDED else "-"

    @admin.display(description="to be deleted")
    def deleted_at(self, job: Job) -> str:
        return when(retention.goes_at(job))


@admin.register(RejectedJob)
class RejectedJobAdmin(JobAdmin):
    when_empty = "No job is rejected. One comes here if no known worker could ever run it."
    list_display = ["id", "job", "channel", "owner", "submitted"]
    list_filter = []
    actions = ["try_anyway", "change_needs", "cancel"]
    implied = {"state": State.REJECTED}


@admin.register(Batch)
class BatchAdmin(ActsOnJobs):
    when_empty = "No batch yet. An upload or `submit_many` makes one."
    list_display = ["id", "name", "owner", "members", "submitted", "finished"]
    list_display_links = ["id", "name"]
    list_select_related = ["owner"]
    fields = ["name", "owner", "members", "submitted", "finished", "deleted_at"]
    actions = ["cancel", "retry", "retry_cancelled", "reprioritise"]
    submitted = time_of("created_at", "submitted")
    finished = time_of("finished_at", "finished")

    def jobs_in(self, selection: QuerySet[Any]) -> QuerySet[Job]:
        return Job.objects.filter(batch__in=selection.order_by().values("id"))

    def states_for(self, action: str) -> Sequence[State]:
        # As on its own page: retrying the failures leaves what someone cancelled.
        own = {"retry": [State.FAILED], "retry_cancelled": [State.CANCELLED]}
        return own.get(action) or super().states_for(action)

    @admin.action(description="Retry the cancelled")
    def retry_cancelled(
        self, request: HttpRequest, selection: QuerySet[Any]
    ) -> HttpResponse | None:
        return self.retry(request, selection)

    def view_on_site(self, batch: Batch) -> str:
        return reverse("shunter:batch", args=[batch.pk])

    @admin.display(description="jobs")
    def members(self, batch: Batch) -> str:
        jobs = reverse(f"{self.admin_site.name}:shunter_job_changelist")
        return format_html('<a href="{}?batch={}">{}</a>', jobs, batch.pk, f"{batch.total:,}")

    @admin.display(description="to be deleted")
    def deleted_at(self, batch: Batch) -> str:
        return when(retention.goes_at(batch))


def _searched(text: str) -> dict[str, str]:
    id = text.strip().removeprefix("#")
    return {"ids": id} if id.isdecimal() else {"search": text}


def _narrow(jobs: QuerySet[Job], raw: dict[str, Any]) -> QuerySet[Job]:
    try:
        return jobs & parse_filter(raw).jobs(None)
    except ShunterError as error:
        raise IncorrectLookupParameters from error


def _as_json(value: object) -> str:
    text = json.dumps(value, indent=2, ensure_ascii=False)
    return format_html("<pre>{}</pre>", shorten(text, 10_000))
