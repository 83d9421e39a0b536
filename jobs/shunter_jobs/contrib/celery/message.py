"""A task message as a job's arguments and options."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from celery.app.task import Context
from celery.utils.time import maybe_make_aware, rate
from kombu import serialization

from shunter_jobs.contrib import calls
from shunter_jobs.contrib.celery import status
from shunter_jobs.contrib.celery.app import Unsupported

_TOP_PRIORITY = 9
_MOST_URGENT_FIRST = ("redis", "sentinel")  # On these brokers, 0 is the highest priority.


@dataclass
class Message:
    """`request` becomes the task's `self.request`."""

    args: list[Any]
    kwargs: dict[str, Any]
    request: dict[str, Any]

    def call(self) -> list[Any]:
        """What is asked for, apart from when."""
        request: Any = Context(self.request)
        follow_ups = [request.callbacks, request.errbacks]
        options = [request.delivery_info, request.timelimit, request.headers]
        return [self.args, self.kwargs, follow_ups, options]

    def options(self, task: Any) -> dict[str, object]:
        request, conf = self.request, task.app.conf
        delivery = request["delivery_info"]
        options = {
            "idempotency_key": status.new_key(request["id"]),
            "group": calls.group_for(delivery["routing_key"], conf.task_default_queue),
            "start_at": _moment(request.get("eta"), task.app),
            "expires": _moment(request.get("expires"), task.app),
            "timeout": request["timelimit"][0] or None,
        }
        if delivery["priority"] is not None:
            options["priority"] = _priority(delivery["priority"], conf)
        return options


def type_options(task: Any) -> dict[str, object]:
    per_second = rate(task.rate_limit)
    return {
        "priority": _priority(task.priority or 0, task.app.conf),
        "rerun_if_lost": bool(task.acks_late),
        "timeout": task.time_limit or None,
        "rate": {"starts": 1, "seconds": 1 / per_second} if per_second else None,
        **getattr(task, "shunter", {}),
    }


def to_json(value: Any) -> Any:
    """Plain JSON values, in which dates, decimals and UUIDs keep Celery's markers."""
    return json.loads(serialization.dumps(value, "json")[2])


def from_json(value: Any) -> Any:
    return serialization.loads(json.dumps(value), "application/json", "utf-8")


def _find_task(app: Any, name: str) -> Any:
    if name not in app.tasks:
        app.loader.import_default_modules()
    if name not in app.tasks:
        raise Unsupported(
            f"sending {name!r}, which is not a task of this project",
            "Check the name, or send it through a plain Celery app.",
        )
    return app.tasks[name]


def check(app: Any, name: str, options: dict[str, Any]) -> None:
    """Refuse a call that Shunter cannot honour, or that leads on to such a call."""
    task = _find_task(app, name)
    if (serializer := options.get("serializer") or task.serializer) != "json":
        raise Unsupported(f"the {serializer} serializer of {name}", "Use json.")
    if app.conf.task_protocol != 2:
        raise Unsupported(f"task_protocol {app.conf.task_protocol}", "Remove that setting.")
    if getattr(task, "retry_on_worker_lost", False):
        raise Unsupported(f"retry_on_worker_lost, which {name} has", "Set acks_late instead.")


def signatures(value: Any) -> Iterator[dict[str, Any]]:
    """Every plain signature in a canvas, or in a list of them."""
    if isinstance(value, dict):
        if not value.get("subtask_type"):
            yield value
        inner, options = value["kwargs"] if value.get("subtask_type") else {}, value["options"]
        value = [inner.get(key) for key in ("tasks", "header", "body")]
        value += [options.get(key) for key in ("link", "link_error")]
    if isinstance(value, list | tuple):
        for each in value:
            yield from signatures(each)


def _moment(text: str | None, app: Any) -> datetime | None:
    return maybe_make_aware(datetime.fromisoformat(text), app.timezone) if text else None


def _priority(priority: int, conf: Any) -> int:
    top = max(conf.task_queue_max_priority or 0, _TOP_PRIORITY)
    level: int = round(min(max(priority, 0), top) * _TOP_PRIORITY / top)
    return 10 - level if (conf.broker_url or "").startswith(_MOST_URGENT_FIRST) else 1 + level
