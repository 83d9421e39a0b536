"""`test_project.py` runs such tasks on real workers."""

from datetime import timedelta

import pytest
from asgiref.sync import async_to_sync
from django.test import override_settings
from django.utils import timezone

import shunter
from shunter import testing
from shunter_jobs.models import Job

tasks = pytest.importorskip("django.tasks")

BACKEND = {"BACKEND": "shunter_jobs.tasks.ShunterBackend", "QUEUES": [], "OPTIONS": {"retries": 1}}

pytestmark = pytest.mark.django_db

with override_settings(TASKS={"default": BACKEND}):

    @tasks.task
    def divide(x, y):
        return x / y


@pytest.fixture(autouse=True)
def backend(settings):
    settings.TASKS = {"default": BACKEND}


def test_a_task_is_stored_with_its_start_and_queue():
    later = timezone.now() + timedelta(hours=1)
    result = async_to_sync(divide.using(run_after=later, queue_name="maths").aenqueue)(1, y=2)
    job = Job.objects.get(id=result.id)
    assert (job.start_at, job.group, job.options.retries) == (later, "maths", 1)
    assert divide.get_result(result.id) == result


def test_another_backend_gives_its_own_options(settings):
    settings.TASKS = {"default": BACKEND, "timed": BACKEND | {"OPTIONS": {"timeout": 5}}}
    options = Job.objects.get(id=divide.using(backend="timed").enqueue(1, 1).id).options
    assert (options.timeout, options.retries) == (5, None)


def test_priorities_keep_their_order():
    for priority in (-100, -1, 0, 1, 100):
        divide.using(priority=priority).enqueue(1, 1)
    assert list(Job.objects.order_by("id").values_list("priority", flat=True)) == [1, 4, 5, 6, 10]


def test_a_backends_priority_holds_for_tasks_that_have_none(settings):
    settings.TASKS = {"default": BACKEND | {"OPTIONS": {"priority": 8}}}
    results = [divide.using(priority=priority).enqueue(1, 1) for priority in (0, -100)]
    assert [Job.objects.get(id=result.id).priority for result in results] == [8, 1]


def test_a_cancelled_task_has_failed_and_says_why():
    result = divide.enqueue(1, 1)
    shunter.get(result.id).cancel()
    result.refresh()
    assert (result.status, result.errors[0].exception_class) == ("FAILED", shunter.JobFailed)
    assert "cancelled" in result.errors[0].traceback


@pytest.mark.parametrize("result_id", ["404404404", "not-a-number"])
def test_an_unknown_id_does_not_exist(result_id):
    with pytest.raises(tasks.exceptions.TaskResultDoesNotExist):
        divide.get_result(result_id)


def test_each_attempt_sends_signals_and_keeps_its_error():
    heard = []

    def listen(task_result, **_):
        heard.append(task_result.status)

    for name in ("task_enqueued", "task_started", "task_finished"):
        getattr(tasks.signals, name).connect(listen)
    with testing.sandbox() as jobs:
        result = divide.enqueue(1, 0)
        jobs.drain(allow_failures=True)
        result.refresh()
    assert heard == ["READY", "RUNNING", "FAILED", "RUNNING", "FAILED"]
    assert [error.exception_class for error in result.errors] == [ZeroDivisionError] * 2
