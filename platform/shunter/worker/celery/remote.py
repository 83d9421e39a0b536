"""Celery's remote control, less whatever would put a worker at odds with the dispatcher."""

import secrets
from collections.abc import Callable
from functools import partial
from typing import Any

from celery.app import control
from celery.worker.control import Panel, control_command
from kombu import Exchange, Producer, Queue, pidbox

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


class _Node(pidbox.Node):
    channel: Any
    mailbox: Any

    def reply(self, data: Any, exchange: Any, routing_key: str, ticket: Any, **_: Any) -> None:
        """kombu's own declares the exchange, and holds up the loop until a pool has connected."""
        headers = {"ticket": ticket, "clock": self.mailbox.clock.forward()}
        Producer(self.channel).publish(
            data, routing_key, Exchange.TRANSIENT_DELIVERY_MODE, exchange=exchange, headers=headers
        )


class _Mailbox(pidbox.Mailbox):
    node_cls = _Node

    def get_queue(self, hostname: str) -> Queue:
        """Under a new name for each connection, as the worker's other queues are."""
        return super().get_queue(f"{secrets.token_hex(4)}.{hostname}")


class Control(control.Control):
    Mailbox = _Mailbox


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
