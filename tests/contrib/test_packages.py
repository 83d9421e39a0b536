"""Keeps the manual's table of tested packages true."""

import json
import re

import pytest

from tests.docs.manual import rows, spans
from tests.harness import eventually, needs
from tests.harness.collectors import Collector

pytestmark = pytest.mark.slow

SETTINGS = """
INSTALLED_APPS += ["django_structlog"]
DJANGO_STRUCTLOG_CELERY_ENABLED = True
"""
PRELUDE = """
import json, packages
from django.db import transaction
from mysite import celery_app as app
from shop import tasks as t
"""
LOCKS = """
from celery_once import AlreadyQueued

def is_free(seconds):
    task_id = f"{task.name} {seconds}"
    try:
        return task.apply_async([seconds], task_id=task_id, countdown=600).id == task_id
    except AlreadyQueued:
        return False

def ends(seconds, **options):
    result = task.apply_async([seconds], **options)
    result.get(timeout=60, propagate=False)
    return [result.state, t.wait_for(lambda: is_free(seconds))]

task.apply_async([1], countdown=600)
with transaction.atomic():
    task.delay(2)
    transaction.set_rollback(True)
print(json.dumps([is_free(1), is_free(2), ends(0), ends(60, time_limit=1)]))
"""


@pytest.fixture(scope="module")
def sentry():
    with Collector() as collector:
        yield collector


@pytest.fixture(scope="module")
def host(switched, sentry):
    switched.append("mysite/settings.py", SETTINGS)
    switched.env["SENTRY_DSN"] = sentry.env["SENTRY_DSN"]
    switched.start("python manage.py shunter dispatcher")
    switched.start("python manage.py shunter worker packages")
    return switched


def run(host, code):
    return host.django(PRELUDE + code)


def test_each_package_of_the_table_has_a_test():
    listed = {spans(row[0])[0].replace("-", "_") for row in rows("celery.md", "Tested packages")}
    tested = {found[1] for name in globals() if (found := re.fullmatch("test_with_(.*)", name))}
    assert listed == tested


def check_locks(host, task):
    seen = run(host, f"task = packages.{task}{LOCKS}")
    assert seen == [False, True, ["SUCCESS", True], ["FAILURE", True]]


def test_with_celery_once(host):
    check_locks(host, "once")


def test_with_celery_singleton(host):
    check_locks(host, "singleton")


def test_with_django_celery_beat(host):
    needs.package("django_celery_beat", "the test extra, on Python 3.11")
    host.append("mysite/settings.py", 'INSTALLED_APPS += ["django_celery_beat"]')
    assert host.run("python manage.py migrate django_celery_beat").returncode == 0
    run(
        host,
        """
from django_celery_beat.models import IntervalSchedule, PeriodicTask
each = IntervalSchedule.objects.create(every=1, period="seconds")
PeriodicTask.objects.create(name="tick", task=t.note.name, interval=each, args='[1, "beat"]')
""",
    )
    scheduler = "django_celery_beat.schedulers:DatabaseScheduler"
    beat = host.start(f"python -m celery -A mysite beat --scheduler {scheduler}")
    beat.wait_for(lambda: host.sql("SELECT 1 FROM shop_event WHERE topic = 'beat'"))
    beat.kill()


def test_with_django_health_check(host):
    code = """
from health_check.contrib.celery import Ping
from health_check.exceptions import ServiceUnavailable
from kombu import Queue

t.wait_for(app.control.ping)
Ping().run()
app.conf.task_queues = [Queue("celery"), Queue("unserved")]
try:
    Ping().run()
except ServiceUnavailable as error:
    print(json.dumps(str(error)))
"""
    assert run(host, code).endswith("No worker for Celery task queue unserved")


def test_with_django_structlog(host):
    code = """
packages.structlog.contextvars.bind_contextvars(request_id="r-7")
print(json.dumps(packages.log_context.delay().get(timeout=60)))
"""
    assert run(host, code)["request_id"] == "r-7"


def test_with_opentelemetry_instrumentation_celery(host):
    code = """
packages.start_tracing()
with packages.trace.get_tracer("shop").start_as_current_span("checkout") as span:
    t.decline.delay()
print(json.dumps(f"0x{span.get_span_context().trace_id:032x}"))
"""
    trace_id = run(host, code)

    def statuses():
        found = map(json.loads, (host.folder / "spans").read_text().splitlines())
        return [
            span["status"]["status_code"]
            for span in found
            if (span["name"], span["context"]["trace_id"]) == ("run/shop.tasks.decline", trace_id)
        ]

    assert eventually(statuses, 60) == ["ERROR"]


def test_with_sentry_sdk(host, sentry):
    task_id = run(host, "print(json.dumps(t.decline.delay().id))")
    [event] = eventually(
        lambda: [each for each in map(json.dumps, sentry.events) if task_id in each], 60
    )
    assert '"Declined"' in event
