"""Sends waiting jobs to the old broker, if their tasks are no longer named to move."""

from typing import Any

from celery.app.amqp import task_message
from django.db import transaction

from shunter.errors import InvalidInput
from shunter.protocol.states import WAITING, State
from shunter_jobs.contrib.celery import routing
from shunter_jobs.contrib.celery.message import Message
from shunter_jobs.models import Job
from shunter_jobs.services import control
from shunter_jobs.store import celery_tasks


def move_back(app: Any) -> int:
    """Returns how many went. If it is cut short, one task may be left in both places."""
    if not routing.is_partial(app):
        raise InvalidInput("Every task is still meant for Shunter. Set shunter_tasks = [] first.")
    waiting = Job.objects.filter(
        state__in=WAITING, owner=None, idempotency_key__startswith=celery_tasks.KEY_PREFIX
    )
    with app.producer_or_acquire() as producer:
        ids = list(waiting.order_by("id").values_list("id", flat=True))
        return sum(_move(app, producer, waiting.filter(id=job_id)) for job_id in ids)


@transaction.atomic
def _move(app: Any, producer: Any, one_job: Any) -> bool:
    if not (job := one_job.select_for_update().first()):
        return False
    sent = Message.stored(**job.args)
    body, headers, properties = sent.parts()
    queue = sent.request["delivery_info"]["routing_key"]
    if routing.moves(app, job.type, queue, body):
        return False
    control.cancel(one_job, None)
    if Job.objects.values_list("state", flat=True).get(id=job.pk) != State.CANCELLED:
        transaction.set_rollback(True)  # A worker has just been given it.
        return False
    # An empty note by its last attempt says that the job tells nothing about the task.
    celery_tasks.write_notes([headers["id"]], meta=None, job_id=job.pk, attempt=job.attempts_ended)
    headers["retries"] += job.retry_counters.get("retries_asked", 0)
    headers["eta"] = job.start_at and job.start_at.isoformat()
    properties.pop("expiration", None)  # It counted from the first sending. The header remains.
    app.amqp.send_as_celery(
        producer, job.type, task_message(headers, properties, body, None), queue=queue
    )
    return True
