"""Rows as the dispatcher leaves them, at any time that a test needs."""

from datetime import timedelta

import msgspec
from django.utils import timezone

from shunter.protocol.spec import TypeSpec
from shunter_jobs.models import Attempt, Grant, Job, Leader, Snapshot, Worker, WorkerGroup
from shunter_jobs.models.dispatching import THE_ROW
from shunter_jobs.services import job_types
from shunter_scheduler.forecast.snapshot import Forecast

MARKUP = "<script>alert(1)</script>"


def ago(**span):
    return timezone.now() - timedelta(**span)


def ended(at=None, wait=1.0, seconds=2.0, state="succeeded", count=1, **fields):
    """Jobs with one attempt each. Gives the last."""
    at = at or ago(seconds=1)
    started = at - timedelta(seconds=seconds)
    ready = started - timedelta(seconds=wait)
    times = {"created_at": ready, "ready_at": ready, "started_at": started}
    fields = {"type": "report", "args": {}, "attempts_ended": 1, **times, **fields}
    jobs = Job.objects.bulk_create(Job(state="running", **fields) for _ in range(count))
    Attempt.objects.bulk_create(
        Attempt(
            job=job,
            number=1,
            worker_id="w1",
            outcome=state,
            started_at=started,
            finished_at=at,
            seconds=seconds,
            expected_seconds=seconds,
            cpus=1,
            memory=1,
            error=fields.get("error", ""),
        )
        for job in jobs
    )
    Job.objects.filter(pk__in=[job.pk for job in jobs]).update(state=state, finished_at=at)
    return Job.objects.get(pk=jobs[-1].pk)


def waiting(state="queued", count=1, **fields):
    fields = {"type": "report", "args": {}, **fields}
    return Job.objects.bulk_create(Job(state=state, **fields) for _ in range(count))[-1]


def running(since, expected, resources=None, **fields):
    job = waiting("running", **fields)
    Grant.objects.create(
        id=job.pk,
        worker_id="w1",
        job_ids=[job.pk],
        cpus=1,
        memory=1,
        resources=resources or {},
        expected_seconds=expected,
        granted_at=since,
    )
    return job


def worker(id="w1", group="default", cpus=4, used=0.0, gpus=0, **fields):
    WorkerGroup.objects.get_or_create(name=group)
    return Worker.objects.create(
        id=id,
        group=group,
        host="host",
        slots=cpus,
        resources={"cpus": cpus, "memory": 2**33, "named": {"gpu": gpus} if gpus else {}},
        types={"report": "v1"},
        last_status={"listening": True, "cpus_used": used},
        **{"name": id, "started_at": ago(days=1), **fields},
    )


def job_type(name="report"):
    schema = {
        "type": "object",
        "properties": {"month": {"type": "string"}},
        "additionalProperties": False,
    }
    job_types.register([TypeSpec(name=name, schema=schema)])


def leader(hears_broker=True):
    Leader.objects.all().delete()
    Leader.objects.create(
        epoch=1, holder="secret-host:1", expires_at=ago(hours=-1), hears_broker=hears_broker
    )


def forecast(*queues):
    save(Forecast(at=timezone.now().timestamp(), queues=[*queues]))


def save(forecast):
    Snapshot(THE_ROW, msgspec.json.encode(forecast), timezone.now()).save()
