"""Alerts, and the record of who did what."""

import re

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest
from django.urls import URLPattern

from shunter.parsing.wording import counted
from shunter_jobs.models import Alert, AuditRecord
from shunter_jobs.models.fields import IdRanges
from shunter_jobs.services import control
from shunter_jobs.store import sql
from shunter_jobs.web.admin import user_audit
from shunter_jobs.web.admin.base import HistoryAdmin, state_badge, time_of

MOST_RANGES = 5_000  # of job ids, on the page of one audit record


@admin.register(Alert)
class AlertAdmin(HistoryAdmin):
    when_empty = "No alert. Rejections, stalls, lost workers, overruns and failures appear here."
    list_display = ["kind", "status", "message", "count", "last_seen"]
    list_filter = ["kind"]
    fields = ["kind", "status", "message", "count", "first_seen", "last_seen", "sent", "closed"]
    actions = ["close"]
    first_seen = time_of("first_at", "first seen")
    last_seen = time_of("last_at", "last seen")
    sent = time_of("sent_at", "sent")
    closed = time_of("closed_at", "closed")

    @admin.action(description="Close")
    def close(self, request: HttpRequest, selection: QuerySet[Alert]) -> None:
        now = sql.now()
        # A row at a time, so that it cannot deadlock with the dispatcher.
        closed = sum(
            Alert.objects.filter(pk=alert.pk, closed_at=None).update(closed_at=now, due_at=None)
            for alert in selection.filter(closed_at=None)
        )
        if closed:
            control.audit(request.user, f"closed {counted(closed, 'alert')}")
        self.message_user(request, f"Closed {counted(closed, 'alert')}.", messages.SUCCESS)

    def applies(self, action: str, obj: Alert) -> bool:
        return obj.closed_at is None

    @admin.display(description="state")
    def status(self, alert: Alert) -> str:
        return state_badge("closed" if alert.closed_at else "open")


@admin.register(AuditRecord)
class AuditRecordAdmin(HistoryAdmin):
    when_empty = "Nobody has done anything yet."
    list_display = ["time", "who", "what"]
    fields = ["time", "who", "what", "job_ids"]
    search_fields = ["who", "what"]
    search_help_text = "A name, words, or the id of a job."
    time = time_of("at", "time")

    def get_urls(self) -> list[URLPattern]:
        user_audit.add_to(self.admin_site)  # Only now has the project registered all its pages.
        return super().get_urls()

    def get_queryset(self, request: HttpRequest) -> QuerySet[AuditRecord]:
        return AuditRecord.objects.defer("jobs")

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[AuditRecord], search_term: str
    ) -> tuple[QuerySet[AuditRecord], bool]:
        if job := re.fullmatch(r"(?:job\s+)?#?([0-9]{1,18})", search_term.strip().lower()):
            return queryset.filter(jobs__contains=IdRanges.of([int(job[1])])), False
        return super().get_search_results(request, queryset, search_term)

    @admin.display(description="jobs")
    def job_ids(self, record: AuditRecord) -> str:
        ranges = record.jobs or []
        shown = [
            f"{ids[0]} to {ids[-1]}" if len(ids) > 1 else str(ids[0])
            for ids in ranges[:MOST_RANGES]
        ]
        if more := sum(map(len, ranges[MOST_RANGES:])):
            shown.append(f"and {more:,} more")
        return ", ".join(shown) or "-"
