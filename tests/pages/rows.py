"""Rows in any state, written directly, since these tests run no dispatcher."""

import secrets
from datetime import timedelta

import msgspec
from django.utils import timezone

from shunter.protocol.states import FINAL
from shunter_jobs.models import Attempt, Batch, Grant, Job, Leader, LogPiece, Snapshot, Worker
from shunter_scheduler.forecast.snapshot import Forecast


def job(owner, state="queued", **fields):
    ended = timezone.now() - timedelta(minutes=1) if state in FINAL else None
    defaults = {"type": "everyday.add", "args": {"a": 1}, "finished_at": ended}
    return Job.objects.create(owner=owner, state=state, **defaults | fields)


def batch(owner, *states, **fields):
    made = Batch.objects.create(owner=owner, total=len(states), **fields)
    for state in states:
        job(owner, state, batch=made)
    return made


def worker(name):
    blank = {"resources": {}, "types": {}, "last_status": {}, "ended_at": timezone.now()}
    return Worker.objects.create(id=secrets.token_hex(), name=name, release=name, slots=1, **blank)


def attempt(job, text="trouble"):
    job.attempts_ended += 1
    job.save()
    LogPiece.objects.create(job=job, attempt=job.attempts_ended, position=0, text=text)
    Attempt.objects.create(
        job=job,
        number=job.attempts_ended,
        worker=worker(text),
        outcome="failed",
        started_at=timezone.now(),
        finished_at=timezone.now(),
        error=text,
        traceback=text,
        **dict.fromkeys(["seconds", "expected_seconds", "cpus", "memory"], 1),
    )


def running(owner, note="working", **fields):
    made = job(owner, "running", **fields)
    Grant.objects.create(
        id=made.pk,
        worker=worker(note),
        job_ids=[made.pk],
        resources={},
        progress=0.5,
        progress_note=note,
        **dict.fromkeys(["expected_seconds", "cpus", "memory"], 1),
    )
    return made


def lead(**forecast):
    now = timezone.now()
    Leader.objects.create(epoch=1, expires_at=now + timedelta(hours=1), hears_broker=True)
    saved = msgspec.json.encode(Forecast(at=now.timestamp(), **forecast))
    Snapshot.objects.create(forecast=saved, taken_at=now)
