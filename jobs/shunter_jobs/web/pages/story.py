"""What has happened to a job and what was asked of it, in words."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.utils import timezone

from shunter.parsing.units import format_bytes, format_duration
from shunter.protocol.states import Outcome, State
from shunter_jobs.models import Attempt, Job
from shunter_jobs.queries.why import Answer

_ENDINGS = {
    Outcome.FAILED: "Raised an error",
    Outcome.ABORTED: "Raised an error",
    Outcome.RETRY: "Asked to run again",
    Outcome.TIMED_OUT: "Ran out of time",
    Outcome.CRASHED: "Its process died",
    Outcome.LOST: "Its worker was lost",
    Outcome.OUT_OF_MEMORY: "Stopped for memory",
    Outcome.PREEMPTED: "Gave way to a more urgent job",
    Outcome.HANDED_BACK: "Its worker shut down",
    Outcome.WAITING: "Began to wait",
}

_OPTIONS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "estimate": ("Declared time", format_duration),
    "memory": ("Declared memory", format_bytes),
    "cpus": ("Declared CPUs", "{:g}".format),
    "resources": ("Needs", lambda needs: ", ".join(f"{n} {name}" for name, n in needs.items())),
    "retries": ("Retries", str),
    "retry_on": ("Retries after", lambda names: ", ".join(names) or "no exception"),
    "timeout": ("Time limit", format_duration),
    "preemptible": ("Preemptible", lambda value: "yes" if value else "no"),
    "rerun_if_lost": ("Runs again if lost", lambda value: "yes" if value else "no"),
    "unique": ("Unique key", str),
    "unique_for": ("Unique after success", format_duration),
    "limit_key": ("Limit key", str),
    "concurrency": ("At once", str),
    "rate": ("Rate", lambda rate: f"{rate.starts} in {format_duration(rate.seconds)}"),
}


@dataclass(frozen=True)
class Event:
    at: datetime
    title: str
    note: str = ""
    tone: str = ""  # a state or an outcome
    ahead: bool = False


def timeline(job: Job, attempts: Sequence[Attempt], answer: Answer) -> list[Event]:
    events = [Event(job.created_at, "Submitted")]
    if job.ready_at and (job.ready_at - job.created_at).total_seconds() >= 1:
        events.append(Event(job.ready_at, "Queued"))
    for attempt in attempts:
        outcome = Outcome(attempt.outcome)
        if outcome == Outcome.WAITING == events[-1].tone:  # The list of steps has every wait.
            events[-1] = Event(attempt.finished_at, "Began its last wait", tone=outcome)
            continue
        events.append(_start(events, attempt.started_at, attempt.worker.name))
        title = _ENDINGS.get(outcome, outcome.capitalize())
        note = f"after running {format_duration(attempt.seconds)}"
        events.append(Event(attempt.finished_at, title, note, outcome))
    if answer.grant:
        events.append(_start(events, answer.grant.granted_at, answer.grant.worker.name))
    if job.finished_at and events[-1].title != job.state.capitalize():
        events.append(Event(job.finished_at, job.state.capitalize(), tone=job.state))

    start = answer.start or (job.start_at if job.state == State.NEW else None)
    if start:
        waits = job.state == State.NEW and attempts and attempts[-1].outcome == Outcome.WAITING
        events.append(Event(start, "Resumes by" if waits else "Expected to start", ahead=True))
    if answer.finish:
        events.append(Event(answer.finish, "Expected to finish", ahead=True))
    if job.deadline:
        events.append(_deadline(job, job.deadline, answer))
    return sorted(events, key=lambda event: event.at)


def options(job: Job) -> list[tuple[str, str]]:
    return [
        (label, write(value))
        for name, (label, write) in _OPTIONS.items()
        if (value := getattr(job.options, name)) is not None
    ]


def _start(before: list[Event], at: datetime, worker: str) -> Event:
    since = max((event.at for event in before if event.at <= at), default=at)
    waited = format_duration((at - since).total_seconds())
    return Event(at, "Started", f"on {worker}, after waiting {waited}", State.RUNNING)


def _deadline(job: Job, deadline: datetime, answer: Answer) -> Event:
    end = job.finished_at or timezone.now()
    if end > deadline:
        late = format_duration((end - deadline).total_seconds())
        return Event(deadline, "Deadline", f"missed by {late}", "bad")
    if job.state == State.SUCCEEDED:
        return Event(deadline, "Deadline", "met", "good", ahead=True)
    if job.is_final:
        return Event(deadline, "Deadline", "missed: it did not succeed", "bad", ahead=True)
    note, tone = ("at risk", "warn") if answer.at_risk else ("", "")
    return Event(deadline, "Deadline", note, tone, ahead=True)
