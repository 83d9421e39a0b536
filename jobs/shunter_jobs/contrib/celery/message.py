"""A task message as a job's arguments and options."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

import kombu
from celery.app.task import Context
from celery.utils.functional import maybe_list
from celery.utils.imports import symbol_by_name
from celery.utils.nodenames import default_nodename
from celery.utils.time import maybe_make_aware, rate
from kombu import serialization

from shunter import limits
from shunter_jobs.contrib import calls
from shunter_jobs.contrib.celery import routing
from shunter_jobs.contrib.celery.app import Unsupported
from shunter_jobs.store import celery_tasks

# The result of a job whose task raised `Ignore`, or goes on in another job.
NO_RESULT = {"celery": "no result"}

_FOLLOW_UPS = ("callbacks", "errbacks", "chain", "chord")
# Those of AMQP that a caller may set, beside the priority.
_PROPERTIES = ("app_id", "expiration", "message_id", "reply_to", "timestamp", "type", "user_id")
_AS_TEXT = "celery as text"
_TOP_PRIORITY = 9
_MOST_URGENT_FIRST = ("redis", "sentinel")  # On these brokers, 0 is the highest priority.


@dataclass
class Message:
    """All in plain JSON values. `request` becomes the task's `self.request`."""

    args: list[Any]
    kwargs: dict[str, Any]
    request: dict[str, Any]

    @classmethod
    def published(
        cls, body: Any, headers: dict[str, Any], properties: dict[str, Any], queue: str
    ) -> Self:
        args, kwargs, follow_ups = body
        request = {key: value for key, value in (headers | follow_ups).items() if value is not None}
        request["properties"] = {key: properties[key] for key in _PROPERTIES if properties.get(key)}
        priority = properties.get("priority")
        request["delivery_info"] = {"exchange": "", "routing_key": queue, "priority": priority}
        return cls(*to_json([args, kwargs, request]))

    @classmethod
    def stored(cls, args: list[Any], kwargs: dict[str, Any], request: dict[str, Any]) -> Self:
        return cls(*unpack(request)) if _AS_TEXT in request else cls(args, kwargs, request)

    def arguments(self) -> list[Any]:
        """What `stored` takes. A long canvas is nested deeper than a job's arguments may be."""
        parts = [self.args, self.kwargs, self.request]
        return [[], {}, _as_text(parts)] if _is_deep(parts) else parts

    @property
    def stamps(self) -> dict[str, Any]:
        return self.request.get("stamps") or {}

    def parts(self) -> tuple[Any, dict[str, Any], dict[str, Any]]:
        """The body, headers and properties, as a broker would carry them."""
        args, kwargs, headers = from_json([self.args, self.kwargs, self.request])
        follow_ups = {key: headers.pop(key, None) for key in _FOLLOW_UPS}
        properties = headers.pop("properties", {}) | {"correlation_id": headers["id"]}
        properties["priority"] = headers.pop("delivery_info")["priority"]
        return (args, kwargs, follow_ups), headers, properties

    def received(self, task: Any, *, redelivered: bool = False, **options: Any) -> Any:
        """The `Request` that Celery's own worker would make of it."""
        body, headers, properties = self.parts()
        delivery = self.request["delivery_info"]
        properties |= {"content_type": "application/json", "content_encoding": "utf-8"}
        delivered = kombu.Message(
            headers=headers,
            properties=properties,
            delivery_info=delivery | {"redelivered": redelivered or "requeues" in delivery},
        )
        options |= {"hostname": default_nodename(""), "app": task.app, "task": task}
        request = symbol_by_name(task.Request)(delivered, body=body, decoded=True, **options)
        request.request_dict.update(body[2])
        return request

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
            "idempotency_key": celery_tasks.new_key(request["id"]),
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


def pack(result: Any) -> Any:
    """A task's result as its job's. It goes as text if it is too deep, or looks like a marker."""
    is_marker = result == NO_RESULT or (isinstance(result, dict) and _AS_TEXT in result)
    return _as_text(result) if is_marker or _is_deep([result]) else result


def unpack(value: Any) -> Any:
    is_text = isinstance(value, dict) and _AS_TEXT in value
    return json.loads(value[_AS_TEXT]) if is_text else value


def check(app: Any, name: str, options: dict[str, Any]) -> None:
    """Refuse a call that Shunter cannot honour."""
    if not routing.defines(app, name):
        raise Unsupported(
            f"sending {name!r}, which is not a task of this project",
            'Check the name. To send such tasks to your old broker, set shunter_tasks = ["*"].',
        )
    task = app.tasks[name]
    if (serializer := options.get("serializer") or task.serializer) != "json":
        raise Unsupported(f"the {serializer} serializer of {name}", "Use json.")
    if app.conf.task_protocol != 2:
        raise Unsupported(f"task_protocol {app.conf.task_protocol}", "Remove that setting.")
    if getattr(task, "retry_on_worker_lost", False):
        raise Unsupported(f"retry_on_worker_lost, which {name} has", "Set acks_late instead.")


def check_later_steps(app: Any, canvas: Any) -> None:
    """Where only some tasks move, a step's way is not known until it is sent."""
    if not routing.is_partial(app):
        for step in _signatures(canvas):
            check(app, step["task"], step["options"])


def _signatures(value: Any) -> Iterator[dict[str, Any]]:
    """Every plain signature in a canvas, or in a list of them."""
    if isinstance(value, dict):
        if not value.get("subtask_type"):
            yield value
        inner, options = value["kwargs"] if value.get("subtask_type") else {}, value["options"]
        value = [inner.get(key) for key in ("tasks", "header", "body")]
        value += [options.get(key) for key in ("link", "link_error")]
    if isinstance(value, list | tuple):
        for each in value:
            yield from _signatures(each)


def _as_text(value: Any) -> dict[str, str]:
    return {_AS_TEXT: json.dumps(value, separators=(",", ":"))}


def _is_deep(level: list[Any]) -> bool:
    for _ in range(limits.NESTING_DEPTH - 1):
        level = [
            member
            for each in level
            if isinstance(each, dict | list)
            for member in (each.values() if isinstance(each, dict) else each)
        ]
        if not level:
            return False
    return True


def _moment(text: str | None, app: Any) -> datetime | None:
    return maybe_make_aware(datetime.fromisoformat(text), app.timezone) if text else None


def _priority(priority: int, conf: Any) -> int:
    top = max(conf.task_queue_max_priority or 0, _TOP_PRIORITY)
    level: int = round(min(max(priority, 0), top) * _TOP_PRIORITY / top)
    broker = maybe_list(conf.broker_write_url or "")[0]  # A list holds servers of one kind.
    return 10 - level if broker.startswith(_MOST_URGENT_FIRST) else 1 + level
