"""Job types for tasks of Celery and of `django.tasks`, which take any `args` and `kwargs`."""

import inspect
import re
from collections.abc import Callable
from typing import Any

from msgspec import Raw, json, structs

from shunter.client import backend
from shunter.errors import InvalidInput
from shunter.protocol.options import parse_options
from shunter.protocol.spec import Options, Submission
from shunter.sdk.definition import JobType
from shunter.testing.memory import MemoryBackend

Run = Callable[[list[Any], dict[str, Any], dict[str, Any]], Any]


def job_type(name: str, task: Callable[..., Any], run: Run, **options: Any) -> JobType[..., Any]:
    """`run` gets the task's arguments, and the request: what its library sent along."""

    def call(
        args: list[Any] | None = None,
        kwargs: dict[str, Any] | None = None,
        request: dict[str, Any] | None = None,
    ) -> Any:
        return run(args or [], kwargs or {}, request or {})

    if options.get("chunk"):
        raise InvalidInput(f"Task {name} takes one call's arguments. For chunks, use @shunter.job.")
    call.__doc__ = inspect.getdoc(task) or ""
    made = JobType(call, name=name, **options)
    # A request can name further tasks to call, so forms and the API must not accept one.
    schema = made.spec.schema
    offered = {key: schema["properties"][key] for key in ("args", "kwargs")}
    made.spec = structs.replace(made.spec, schema=schema | {"properties": offered})
    return made


def submission(
    job_type: JobType[..., Any],
    args: list[Any],
    kwargs: dict[str, Any],
    request: dict[str, Any],
    defaults: Options | None,
    **options: object,
) -> Submission:
    """`defaults` take the place of the type's own."""
    arguments = job_type.signature.encode({"args": args, "kwargs": kwargs, "request": request})
    spec = job_type.spec
    if defaults is not None and not in_sandbox():  # A sandbox finds the type by its very spec.
        spec = structs.replace(spec, defaults=defaults)
    if spec.defaults.size is None:
        options["size"] = len(json.encode([args, kwargs]))
    return Submission(
        type=job_type.name,
        arguments=[Raw(arguments)],
        options=parse_options(options).over(defaults or Options()),
        spec=spec,
    )


def group_for(queue: str, default: str) -> str | None:
    """The default queue is the general channel. Any other is the worker group of its name."""
    return None if queue == default else re.sub(r"[^A-Za-z0-9_-]", "-", queue)


def in_sandbox() -> bool:
    """There, nothing is killed, and a job's id names no row."""
    return isinstance(backend.chosen(), MemoryBackend)
