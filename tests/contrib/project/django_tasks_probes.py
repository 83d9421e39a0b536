from django.tasks import task
from shop.tasks import Declined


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
