"""Replays the latest jobs under other policies, or with more workers."""

import threading
import time
from datetime import timedelta
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from shunter.errors import InvalidInput
from shunter_jobs.models import Config
from shunter_jobs.queries import history
from shunter_jobs.store import sql
from shunter_jobs.web.long_requests import free_connection
from shunter_jobs.web.pages.decorators import staff_page
from shunter_jobs.web.validation import as_form_error
from shunter_scheduler.model import WorkerSpec
from shunter_scheduler.policies import POLICIES, Policy
from shunter_scheduler.simulation import replay
from shunter_scheduler.simulation.fleets import EXAMPLE, parse_workers

MOST_JOBS = 2_000
MOST_ADDED_WORKERS = 100
MOST_SECONDS = 20
_ELSEWHERE = "`shunter simulate --since` takes any amount of history."

# A replay keeps a CPU busy, and this process also serves everyone else.
_replaying = threading.Lock()


class WhatIfForm(forms.Form):
    hours = forms.TypedChoiceField(
        label="Replay the jobs of",
        coerce=int,
        choices=[(1, "the last hour"), (24, "the last day"), (168, "the last week")],
        initial=24,
        help_text=f"The latest {MOST_JOBS:,} at most.",
    )
    workers = forms.CharField(
        label="With more workers", required=False, max_length=200, help_text=f"As {EXAMPLE}."
    )
    policies = forms.MultipleChoiceField(
        choices=[(name, name) for name in POLICIES],
        initial=["smart", "fifo", "priority"],
        widget=forms.CheckboxSelectMultiple,
        error_messages={"required": "Choose at least one policy."},
    )

    @as_form_error()
    def clean_workers(self) -> list[WorkerSpec]:
        text = self.cleaned_data["workers"]
        added = parse_workers(text, "added") if text else []
        if len(added) > MOST_ADDED_WORKERS:
            raise forms.ValidationError(f"Add at most {MOST_ADDED_WORKERS} workers here.")
        return added


@staff_page
def what_if(request: HttpRequest) -> HttpResponse:
    form = WhatIfForm(request.POST if request.method == "POST" else None)
    context: dict[str, Any] = {"form": form}
    if form.is_valid():
        if _replaying.acquire(blocking=False):
            try:
                context |= _compare(**form.cleaned_data)
            except InvalidInput as error:
                form.add_error(None, str(error))
            finally:
                _replaying.release()
        else:
            form.add_error(None, "Another replay is under way. Try again in a few seconds.")
    return render(request, "shunter/monitoring/what_if.html", context)


def _compare(hours: int, workers: list[WorkerSpec], policies: list[str]) -> dict[str, Any]:
    now, config = sql.now(), Config.current()
    since = now - timedelta(hours=hours)
    jobs, fleet = history.load(since, now, latest=MOST_JOBS)
    if not jobs:
        raise InvalidInput("No job has ended in that time, so there is nothing to replay.")
    actual = history.as_it_happened(since, now, MOST_JOBS, fleet)
    free_connection()
    give_up_at = time.monotonic() + MOST_SECONDS

    def check_time(_: int) -> None:
        if time.monotonic() > give_up_at:
            raise InvalidInput(f"The replay took over {MOST_SECONDS} seconds. {_ELSEWHERE}")

    fleets = {"": fleet} | ({" with more workers": fleet + workers} if workers else {})
    outcomes = {
        name + suffix: replay(
            jobs, machines, Policy(name, config.w1, config.w2, config.w3), progress=check_time
        )
        for name in dict.fromkeys(policies)
        for suffix, machines in fleets.items()
    }
    measured = {"What happened": actual} | {name: each.measures for name, each in outcomes.items()}
    columns = [measures.readable() for measures in measured.values()]
    waits = {name: measures.weighted_wait for name, measures in measured.items()}
    return {
        "jobs": len(jobs),
        "fleet": len(fleet),
        "names": list(measured),
        "rows": {label: [column[label] for column in columns] for label in columns[0]},
        "bars": [(name, wait, wait / (max(waits.values()) or 1)) for name, wait in waits.items()],
        "never_ran": max(len(outcome.never_ran) for outcome in outcomes.values()),
    }
