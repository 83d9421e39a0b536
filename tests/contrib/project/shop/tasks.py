import os
import signal
import time

import whole_results  # noqa: F401
from celery import Task, group, shared_task, signals
from celery.exceptions import Ignore, Reject, SoftTimeLimitExceeded
from django.db import transaction

from shop.models import Event


class Declined(Exception):
    pass


def record(topic, what=None):
    Event.objects.create(topic=topic, what=what)


def recorded(topic):
    return list(Event.objects.filter(topic=topic).order_by("id").values_list("what", flat=True))


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited for a minute"
        time.sleep(0.05)
    return value


@shared_task
def add(x, y):
    return x + y


@shared_task
def total(numbers):
    return sum(numbers)


@shared_task
def echo(*args, **kwargs):
    return [args, kwargs]


@shared_task
def now():
    return time.time()


@shared_task
def note(what, topic):
    record(topic, what)


@shared_task
def decline(*_):
    raise Declined("no funds", 402)


@shared_task
def on_error(request, error, traceback, topic):
    record(topic, type(error).__name__)


@shared_task(bind=True)
def on_error_later(self, task_id, topic):
    record(topic, repr(self.app.AsyncResult(task_id).result))


@shared_task(bind=True)
def introspect(self):
    request = self.request
    return [request.id, request.retries, request.called_directly, request.headers["tenant"]]


@shared_task(bind=True, max_retries=30)
def retry_until(self, retries, pause=0.5):
    if self.request.retries < retries:
        raise self.retry(countdown=pause, exc=Declined("not yet"))
    return self.request.retries


@shared_task(bind=True)
def count_down(self, left, seen=()):
    if left:
        raise self.retry(args=[left - 1, [*seen, self.request.retries]], countdown=0.5)
    return seen


@shared_task(autoretry_for=[Declined], max_retries=2, default_retry_delay=0.5)
def always_declined(topic):
    record(topic, "tried")
    raise Declined("never")


@shared_task(soft_time_limit=1)
def tidies_up():
    try:
        time.sleep(60)
    except SoftTimeLimitExceeded:
        return "tidied"


@shared_task
def hang(*_, topic="hang"):
    record(topic, "started")
    time.sleep(60)


@shared_task
def die(topic):
    record(topic, "started")
    os.kill(os.getpid(), signal.SIGKILL)


@shared_task(acks_late=True, reject_on_worker_lost=True)
def die_once(topic):
    return "survived" if recorded(topic) else die(topic)


@shared_task(acks_late=True)
def requeue_once(topic):
    record(topic, "started")
    if len(recorded(topic)) == 1:
        raise Reject("later", requeue=True)
    return "done"


@shared_task
def send_then_fail(topic):
    note.delay("sent", topic)
    raise Declined


@shared_task
def fan_out():
    return group(add.s(n, n) for n in range(2)).delay().id and "sent"


@shared_task(bind=True)
def hand_over(self):
    return self.replace(group(add.s(1, 1), add.s(2, 2)) | total.s())


@shared_task(bind=True)
def report_progress(self, topic):
    self.update_state(state="PROGRESS", meta={"done": 3})
    wait_for(lambda: recorded(topic))
    return "finished"


@shared_task(track_started=True)
def tracked(topic):
    wait_for(lambda: recorded(topic))
    return "finished"


@shared_task(bind=True)
def set_state_and_leave(self):
    self.update_state(state="SUCCESS", meta="by hand")
    raise Ignore


@shared_task(ignore_result=True)
def returns_a_model(topic):
    return Event.objects.create(topic=topic, what="ran")


@shared_task
def returns_no_json():
    return object()


@shared_task
def waits_for_another():
    return add.delay(1, 1).get()


class Hooked(Task):
    def on_success(self, value, task_id, args, kwargs):
        record(args[0], value)

    def on_failure(self, error, task_id, args, kwargs, info):
        record(args[0], f"on_failure: {type(error).__name__}")

    def after_return(self, state, value, task_id, args, kwargs, info):
        if state != "SUCCESS":
            record(args[0], f"after_return: {state}")


@shared_task(base=Hooked)
def hooked(topic):
    return "hooked"


@shared_task(base=Hooked, time_limit=1)
def hooked_and_stuck(topic):
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    time.sleep(60)


@signals.task_failure.connect
def on_task_failure(sender, args, exception, **_):
    if sender.name == die_loudly.name:
        record(args[0], type(exception).__name__)


@shared_task
def die_loudly(topic):
    os.kill(os.getpid(), signal.SIGKILL)


@signals.task_revoked.connect
def on_task_revoked(request, terminated, expired, **_):
    record(f"revoked {request.id}", [terminated, expired])


@shared_task(bind=True)
@transaction.atomic
def hand_over_in_a_transaction(self):
    return self.replace(add.s(1, 2))


@shared_task(bind=True)
@transaction.atomic
def report_progress_in_a_transaction(self, topic):
    record(topic, "committed")
    self.update_state(state="PROGRESS")
    time.sleep(60)


@shared_task(bind=True, acks_late=True)
def requeue_until_redelivered(self):
    if not self.request.delivery_info["redelivered"]:
        raise Reject("later", requeue=True)
    return "redelivered"


@shared_task(acks_late=True)
def refuse():
    raise Reject("never", requeue=False)


@shared_task(bind=True)
def properties(self):
    return [self.request.properties[name] for name in ("app_id", "correlation_id")]


@shared_task
def identity(value):
    return value


@shared_task(bind=True)
def add_another(self):
    self.add_to_chord(add.s(10, 10))
    return 1


@shared_task(bind=True, acks_late=True, shunter={"per_process": 20})
def meet(self, topic, count):
    record(topic)
    wait_for(lambda: len(recorded(topic)) >= count)
    return [os.getpid(), self.request.id]


@shared_task(bind=True, acks_late=True, shunter={"per_process": 20})
def retry_in_thread(self):
    if self.request.retries < 2:
        raise self.retry(countdown=0)
    return self.request.retries
