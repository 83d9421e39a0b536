"""Celery tasks as jobs: `from shunter_jobs.celery import Celery`.

A project imports this before Django has started, so the parts that need models load later.
"""

from pkgutil import resolve_name
from typing import Any, NoReturn

import celery

from shunter.errors import InvalidInput

__all__ = ["Celery", "Unsupported"]

_PARTS = "shunter_jobs.adoption.celery"


class Unsupported(InvalidInput):
    """A feature of Celery that Shunter does not have. Nothing was sent."""

    def __init__(self, feature: str, instead: str) -> None:
        super().__init__(feature, instead)

    def __str__(self) -> str:
        return "Shunter does not support {}. {}".format(*self.args)


class Celery(celery.Celery):
    """An app whose tasks are stored as jobs, and run by Shunter's workers."""

    amqp_cls = f"{_PARTS}.publishing:Publisher"
    backend_cls = f"{_PARTS}.results:JobResults"
    control_cls = f"{_PARTS}.control:JobControl"

    def send_task(self, *args: Any, **options: Any) -> Any:
        if options.get("connection"):
            raise Unsupported("the connection option", "Send it through a plain Celery app.")
        return super().send_task(*args, **options)

    def prepare_for_jobs(self) -> None:
        """Import the tasks, and define a job type for each."""
        resolve_name(f"{_PARTS}.running:prepare")(self)

    def Worker(self, *args: Any, **kwargs: Any) -> NoReturn:  # type: ignore[override]
        raise Unsupported("`celery worker`", "Run `manage.py shunter worker`.")
