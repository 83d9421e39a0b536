"""Bulk actions on jobs, for the lists of jobs and of batches."""

from collections.abc import Callable, Sequence
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse

from shunter.parsing.wording import counted
from shunter.protocol.options import parse_options
from shunter.protocol.spec import Options
from shunter.protocol.states import State
from shunter_jobs.models import Batch, Job
from shunter_jobs.queries import access, filters
from shunter_jobs.services import control
from shunter_jobs.web.admin.base import HistoryAdmin
from shunter_jobs.web.validation import as_form_error

_COUNTED_JOBS = 100_000


class PriorityForm(forms.Form):
    priority = forms.IntegerField(min_value=1, max_value=10, help_text="10 goes first.")


class NeedsForm(forms.Form):
    memory = forms.CharField(required=False, help_text="As 4GiB. An empty field changes nothing.")
    cpus = forms.CharField(label="CPUs", required=False)
    resources = forms.CharField(
        required=False, help_text="As gpu=1, in place of all that it named."
    )

    @as_form_error()
    def clean(self) -> None:
        self.needs = parse_options(self.cleaned_data)


class ActsOnJobs(HistoryAdmin):
    def jobs_in(self, selection: QuerySet[Any]) -> QuerySet[Job]:
        return selection

    def states_for(self, action: str) -> Sequence[State]:
        return control.APPLIES_TO["change" if action == "reprioritise" else action]

    @admin.action(description="Cancel")
    def cancel(self, request: HttpRequest, selection: QuerySet[Any]) -> HttpResponse | None:
        return self._act(request, selection, "Cancel", "Cancelled", control.cancel)

    @admin.action(description="Retry")
    def retry(self, request: HttpRequest, selection: QuerySet[Any]) -> HttpResponse | None:
        return self._act(request, selection, "Retry", "Retried", control.retry)

    @admin.action(description="Try anyway")
    def try_anyway(self, request: HttpRequest, selection: QuerySet[Any]) -> HttpResponse | None:
        return self._act(request, selection, "Try", "Queued", control.try_anyway)

    @admin.action(description="Reprioritise")
    def reprioritise(self, request: HttpRequest, selection: QuerySet[Any]) -> HttpResponse | None:
        form = PriorityForm(request.POST if "confirmed" in request.POST else None)

        def change(jobs: QuerySet[Job], user: access.User) -> int:
            return control.change(jobs, Options(priority=form.cleaned_data["priority"]), user)

        return self._act(request, selection, "Reprioritise", "Reprioritised", change, form)

    @admin.action(description="Change needs")
    def change_needs(self, request: HttpRequest, selection: QuerySet[Any]) -> HttpResponse | None:
        form = NeedsForm(request.POST if "confirmed" in request.POST else None)

        def change(jobs: QuerySet[Job], user: access.User) -> int:
            return control.change_needs(jobs, form.needs, user)

        return self._act(request, selection, "Change the needs of", "Queued", change, form)

    def _act(
        self,
        request: HttpRequest,
        selection: QuerySet[Any],
        verb: str,
        done: str,
        act: Callable[[QuerySet[Job], access.User], int],
        form: forms.Form | None = None,
    ) -> HttpResponse | None:
        """Ask first, with the count, whenever the operator cannot see every job that is meant."""
        action = request.POST.getlist("action")[0]
        states = self.states_for(action)
        jobs = self.jobs_in(selection).filter(state__in=states)
        across = request.POST.get("select_across", "0") != "0"
        confirmed = "confirmed" in request.POST
        newest = filters.confirmed_id(request.POST) if confirmed else filters.newest_id()
        jobs = jobs.filter(id__lte=newest)
        if ((across or self.model is Batch) and not confirmed) or (form and not form.is_valid()):
            if count := jobs.order_by().values("id")[: _COUNTED_JOBS + 1].count():
                over = "more than " if count > _COUNTED_JOBS else ""
                return self.page(
                    request,
                    "confirm",
                    title=f"{verb} {over}{counted(min(count, _COUNTED_JOBS), 'job')}?",
                    states=states,
                    form=form,
                    verb=verb,
                    action=action,
                    across=int(across),
                    newest=str(newest),
                    selected=request.POST.getlist(ACTION_CHECKBOX_NAME),
                )
        elif count := act(jobs, request.user):
            self.message_user(request, f"{done} {counted(count, 'job')}.", messages.SUCCESS)
            return None
        message = f"Nothing changed: none of these jobs is {' or '.join(states)}."
        self.message_user(request, message, messages.WARNING)
        return None
