import os
import time

from django.tasks import signals, task
from shop.tasks import Declined, record, recorded, wait_for


@task(takes_context=True, priority=40)
def introspect(context, value):
    result = context.task_result
    return [result.id, context.attempt, result.status, result.task.priority, value]


@task
async def double(number):
    return 2 * number


@task
def decline():
    raise Declined("no funds")


@task
def enqueue_another():
    return double.enqueue(4).id


@task
def hang():
    time.sleep(60)


@task(takes_context=True, backend="shared")
def gather(context, count):
    record("gathering")
    wait_for(lambda: len(recorded("gathering")) >= count)
    return [os.getpid(), context.task_result.id]


def on_finished(task_result, **_):
    record(f"finished {task_result.id}", task_result.status)


signals.task_finished.connect(on_finished)
