"""A project's own Celery and Django tasks. `time_calls` runs in a process of that project."""

import time

import django
from celery import chord

from shunter_jobs.celery import Celery

app = Celery("host")


@app.task
def same(number):
    return number


@app.task
def add_up(numbers):
    return sum(numbers)


def celery_delay(count):
    results = [same.delay(number) for number in range(count)]
    return sum(result.get(timeout=600) for result in results)


def celery_chord(count):
    return chord([same.s(number) for number in range(count)], add_up.s()).delay().get(timeout=600)


if django.VERSION >= (6,):
    from django.tasks import task

    @task
    def django_same(number):
        return number

    def django_tasks(count):
        results = [django_same.enqueue(number) for number in range(count)]
        for result in results:
            result.refresh()
            while not result.is_finished:
                time.sleep(0.01)
                result.refresh()
        return sum(result.return_value for result in results)


def time_calls(name, count):
    calls = globals()[name]
    calls(1)  # to connect and import
    began = time.perf_counter()
    assert calls(count) == sum(range(count))
    print(time.perf_counter() - began)
