"""Plays a load on the demo's instance. Django must be set up for that instance."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import cast

from django.db import transaction
from django.db.models import F, Sum
from django.db.models.functions import Now

from shunter.errors import ShunterError
from shunter.protocol.states import State
from shunter_jobs.models import Attempt, Config, Job, JobType, Leader, Snapshot, Worker
from shunter_jobs.services import control
from shunter_jobs.store import sql
from shunter_scheduler.simulation.measures import Record
from shunter_site.demo.load import Arrival, Speeds

_LOOK_SECONDS = 0.1
_PATIENCE_SECONDS = 120

Learned = dict[str, bytes | memoryview | None]


def await_worker() -> None:
    _await(Worker.objects.exists, "The worker did not join")


def learned() -> Learned:
    _await_save()
    return dict(JobType.objects.values_list("name", "learned"))


def measured_speeds() -> Speeds:
    """Of the jobs so far, which ran with every CPU in use, as those to come will."""
    totals = Attempt.objects.values_list("job__type").annotate(Sum("job__size"), Sum("seconds"))
    return {name: size / seconds for name, size, seconds in totals}


def start_afresh(policy: str, knowledge: Learned) -> None:
    """End the dispatcher's term, so that it starts over from just what is stored here."""
    with transaction.atomic():
        Leader.objects.update(epoch=F("epoch") + 1, expires_at=Now())
        for name, state in knowledge.items():
            JobType.objects.filter(name=name).update(learned=state)
        config = Config.current()
        config.policy = policy
        control.configure(config, None)
    _await_save()


def play(arrivals: Sequence[Arrival], watch: Callable[[list[Record]], None]) -> list[Record]:
    """Submit each job at its time. `watch` is told which have ended, until all have."""
    coming, ids = deque(arrivals), list[int]()
    began = look_at = time.monotonic()
    while (now := time.monotonic()) < began + _PATIENCE_SECONDS:
        if coming and began + coming[0].at <= now:
            with transaction.atomic():  # a burst arrives as one
                while coming and began + coming[0].at <= now:
                    ids.append(coming.popleft().submit())
        if now >= look_at:
            watch(records := _ended(ids))
            if len(records) == len(arrivals):
                return records
            look_at = now + _LOOK_SECONDS
        wake_at = min(look_at, began + coming[0].at) if coming else look_at
        time.sleep(max(0, wake_at - time.monotonic()))
    raise ShunterError(f"The demo's jobs did not end within {_PATIENCE_SECONDS} s.")


def _ended(ids: list[int]) -> list[Record]:
    rows = Job.objects.filter(id__in=ids).exclude(finished_at=None).order_by("finished_at")
    records = []
    for state, error, priority, deadline, *times in rows.values_list(
        "state", "error", "priority", "deadline", "ready_at", "started_at", "finished_at"
    ):
        if state != State.SUCCEEDED:
            raise ShunterError(f"A job of the demo {state}: {error}")
        ready, start, end = (cast(datetime, moment).timestamp() for moment in times)
        records.append(
            Record(ready, start, end, priority, deadline.timestamp() if deadline else None)
        )
    return records


def _await_save() -> None:
    """The dispatcher saves its forecast together with what it has learned."""
    _await(Snapshot.objects.filter(taken_at__gt=sql.now()).exists, "The dispatcher did not answer")


def _await(condition: Callable[[], bool], complaint: str) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise ShunterError(f"{complaint} within {_PATIENCE_SECONDS} s.")
        time.sleep(_LOOK_SECONDS / 2)
