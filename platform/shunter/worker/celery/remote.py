"""Celery's remote control, less whatever would put a worker at odds with the dispatcher."""

from collections.abc import Callable
from functools import partial
from typing import Any

from celery.worker.control import Panel, control_command

# They change nothing but what monitors are told.
_HARMLESS = {"enable_events", "heartbeat"}
_USE_INSTEAD = {
    "revoke": "`shunter cancel`",
    "revoke_by_stamped_headers": "`shunter cancel`",
    "terminate": "`shunter cancel`",
    "rate_limit": "a job's `rate` option",
    "time_limit": "a job's `timeout` option",
    "cancel_consumer": "`shunter pause` or `shunter drain`",
}


def restrict(drain: Callable[[], None]) -> None:
    def shutdown(state: Any, **arguments: Any) -> dict[str, str]:
        drain()
        return {"ok": "The worker will finish its jobs and exit."}

    for name, about in list(Panel.meta.items()):
        if about.type == "control" and name not in _HARMLESS:
            handler = shutdown if name == "shutdown" else partial(_refuse, name)
            control_command(name=name, help=about.help or name)(handler)


def _refuse(command: str, /, state: Any, **arguments: Any) -> dict[str, str]:
    instead = _USE_INSTEAD.get(command, "the options of `shunter worker`")
    return {"error": f"Shunter's dispatcher manages this worker. Use {instead}."}
