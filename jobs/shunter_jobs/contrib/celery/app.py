"""The Celery app.

A project imports this before Django has started, so the parts that need models load later.
"""

from functools import cached_property
from pkgutil import resolve_name
from typing import Any, NoReturn

import celery
import click
import django
from django.apps import apps

from shunter.errors import InvalidInput

_PARTS = "shunter_jobs.contrib.celery"


class Unsupported(click.ClickException, InvalidInput):
    """A feature of Celery that Shunter does not have. Nothing was sent.

    The `celery` command prints a `ClickException` as one line.
    """

    __module__ = "shunter_jobs.celery"  # Stored errors name it so.

    def __init__(self, feature: str, instead: str) -> None:
        super().__init__(f"Shunter does not support {feature}. {instead}")
        self.args = feature, instead  # from which Celery makes it anew


class Celery(celery.Celery):
    """An app whose tasks are stored as jobs, and run by Shunter's workers."""

    amqp_cls = f"{_PARTS}.publishing:Publisher"
    backend_cls = f"{_PARTS}.results:JobResults"
    control_cls = f"{_PARTS}.control:JobControl"

    def send_task(self, *args: Any, **options: Any) -> Any:
        if options.get("connection"):
            raise Unsupported("the connection option", "Send it through a plain Celery app.")
        if task_id := options.get("task_id"):
            options["task_id"] = str(task_id)
        _start_django()
        return super().send_task(*args, **options)

    @property
    def backend(self) -> Any:
        _start_django()
        return super().backend

    @cached_property
    def control(self) -> Any:
        _start_django()
        return super().control

    def prepare_for_jobs(self) -> None:
        """Import the tasks, and define a job type for each."""
        resolve_name(f"{_PARTS}.running:prepare")(self)

    def Worker(self, *args: Any, **kwargs: Any) -> NoReturn:  # type: ignore[override]
        raise Unsupported("`celery worker`", "Run `manage.py shunter worker`.")


def _start_django() -> None:
    """`celery call`, and scripts that only send a task, never had to."""
    if not (apps.ready or apps.loading):
        django.setup()
