"""The Celery app.

A project imports this before Django has started, so the parts that need models load later.
"""

import os
import threading
from functools import cached_property
from importlib import import_module
from pkgutil import resolve_name
from typing import Any

import celery.result
import click
import django
from django.apps import apps
from django.conf import ENVIRONMENT_VARIABLE, settings

from shunter import instance
from shunter.errors import InvalidInput
from shunter_jobs.contrib import connections
from shunter_jobs.contrib.celery import routing

OWN_CONNECTION = "shunter_own_connection"  # an option that sends a call to the old broker

_PARTS = "shunter_jobs.contrib.celery"
_starting = threading.RLock()


class Unsupported(click.ClickException, InvalidInput):
    """A feature of Celery that Shunter does not have. Nothing was sent.

    The `celery` command prints a `ClickException` as one line.
    """

    def __init__(self, feature: str, instead: str) -> None:
        super().__init__(f"Shunter does not support {feature}. {instead}")
        self.args = feature, instead  # from which Celery makes it anew


class GroupResult(celery.result.GroupResult):
    def __init__(self, id: str | None = None, *args: Any, **options: Any) -> None:
        super().__init__(id, *args, **options)
        if "ready_barrier" in options:  # as from a group that has just been sent
            self.app.backend.on_group_sent(self)  # type: ignore[attr-defined]


class Celery(celery.Celery):
    """An app whose tasks are stored as jobs, and run by Shunter's workers."""

    amqp_cls = f"{_PARTS}.publishing:Publisher"
    control_cls = f"{_PARTS}.control:JobControl"

    @property
    def backend_cls(self) -> str:  # type: ignore[override]
        name = "BothBackends" if routing.is_partial(self) else "WithOldResults"
        return f"{_PARTS}.old_backend:{name}"

    def send_task(self, *args: Any, **options: Any) -> Any:
        if options.get("connection"):
            if not routing.is_partial(self):
                raise Unsupported("the connection option", "Send it through a plain Celery app.")
            options[OWN_CONNECTION] = True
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

    @cached_property
    def GroupResult(self) -> Any:
        return self.subclass_with_self(GroupResult)

    def job_types(self) -> list[Any]:
        """Start this app as Celery's worker would, and give a job type for each of its tasks."""
        _start_django()
        return resolve_name(f"{_PARTS}.running:prepare_worker")(self)  # type: ignore[no-any-return]

    def move_back(self) -> int:
        """Send to the old broker the waiting tasks that are no longer named to move."""
        _start_django()
        return int(resolve_name(f"{_PARTS}.moving_back:move_back")(self))

    @cached_property
    def Worker(self) -> Any:
        return super().Worker if routing.is_partial(self) else _refuse_worker


def _refuse_worker(*args: Any, **options: Any) -> None:
    raise Unsupported(
        "`celery worker` when every task has moved",
        "Run `manage.py shunter worker`, or name what moves in shunter_queues or shunter_tasks.",
    )


def _start_django() -> None:
    """`celery call`, scripts that only send a task, and Flask or FastAPI never had to."""
    if apps.ready:
        return
    with _starting:
        if not (settings.configured or os.environ.get(ENVIRONMENT_VARIABLE)):
            instance.require("SHUNTER_DATABASE_URL")
            # Named in the environment, these settings would change the process's time zone.
            site = vars(import_module(instance.SITE_SETTINGS))
            settings.configure(**{name: value for name, value in site.items() if name.isupper()})
            connections.drop_in_forks()
        if not (apps.ready or apps.loading):
            django.setup()
