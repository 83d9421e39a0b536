"""Which tasks have moved to Shunter. It needs no `django.setup()`."""

from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from shunter import current
from shunter.errors import InvalidInput

_SETTINGS = ("shunter_queues", "shunter_tasks")


def is_partial(app: Any) -> bool:
    """Whether the project names what moves, so that the rest goes to its old broker."""
    return any(app.conf.get(setting) is not None for setting in _SETTINGS)


def moves(app: Any, name: str, queue: str, body: Any) -> bool:
    if not is_partial(app):
        return True
    named = queue_moves(app, queue) or _task_moves(app, _task_served(name, body))
    return named and defines(app, name)


def queue_moves(app: Any, queue: str) -> bool:
    return not is_partial(app) or _matches(app, "shunter_queues", queue)


def defines(app: Any, name: str) -> bool:
    if name not in app.tasks:
        _import_tasks(app)
    return name in app.tasks


def _task_moves(app: Any, name: str) -> bool:
    if name == "celery.accumulate" and current.id is not None:  # It ends what a job began.
        return any(map(app.conf.get, _SETTINGS))
    return _matches(app, "shunter_tasks", name)


def _task_served(name: str, body: Any) -> str:
    """Celery's own tasks go where the task that they call does."""
    if name == "celery.chord_unlock":
        return str(body[0][1]["task"])
    if name in ("celery.map", "celery.starmap"):
        return str(body[1]["task"]["task"])
    return name


def _matches(app: Any, setting: str, name: str) -> bool:
    patterns = app.conf.get(setting) or ()
    if not isinstance(patterns, list | tuple | set | frozenset) or not all(
        isinstance(pattern, str) for pattern in patterns
    ):
        raise InvalidInput(f"Celery's setting {setting} must be a list of names: {patterns!r}.")
    return any(fnmatchcase(name, pattern) for pattern in patterns)


@cache
def _import_tasks(app: Any) -> None:
    app.loader.import_default_modules()
