"""The life cycle of Celery's worker: its signals and bootsteps, and which of them are ignored."""

import atexit
import logging
import os
import threading
import weakref
from collections.abc import Iterator
from functools import cache
from typing import Any, Self

from celery import bootsteps, signals
from celery.app import defaults, trace
from celery.utils.imports import qualname, symbol_by_name
from celery.utils.nodenames import default_nodename
from celery.worker import WorkController, components
from django.conf import settings

from shunter.worker.executor import extensions

CHECK_ID = "shunter.W005"

_LOGGING_SIGNALS = ("setup_logging", "after_setup_logger", "after_setup_task_logger")
_MAIN_SIGNALS = ("worker_ready", "heartbeat_sent", "worker_shutting_down", "worker_shutdown")
_NEVER_SENT = (
    "worker_before_create_process",
    "beat_embedded_init",
    "eventlet_pool_started",
    "eventlet_pool_preshutdown",
    "eventlet_pool_postshutdown",
    "eventlet_pool_apply",
)
_LOGGING_SETTINGS = (
    "worker_hijack_root_logger",
    "worker_log_color",
    "worker_log_datefmt",
    "worker_log_format",
    "worker_task_log_datefmt",
    "worker_task_log_format",
)
_READ_SETTINGS = (*_LOGGING_SETTINGS, "worker_timer", "worker_timer_precision")


class Worker(WorkController):
    """Celery's worker with only the project's bootsteps. It has no pool, and consumes nothing."""

    app: Any
    hostname: str
    steps: list[Any]

    def on_before_init(self, **options: Any) -> None:
        trace.setup_worker_optimizations(self.app, self.hostname)
        conf = self.app.conf
        signals.celeryd_init.send(sender=self.hostname, instance=self, conf=conf, options=options)

    def on_init_blueprint(self) -> None:
        has_receivers = any(getattr(signals, name).receivers for name in _LOGGING_SIGNALS)
        if has_receivers or set(_LOGGING_SETTINGS) & set(_changed_settings(self.app)):
            self.app.log.setup_logging_subsystem(logging.INFO)

    def Blueprint(self, steps: Any, **callbacks: Any) -> Any:  # type: ignore[override]
        usable = [step for step in steps if not _missing_parts(step)]
        return bootsteps.Blueprint(steps=usable, name="Worker")

    @property
    def controller(self) -> Self:
        """It also stands in for the consumer, which is the sender of some signals."""
        return self

    def needs_main_process(self) -> bool:
        return bool(self.steps) or any(_receivers(name) for name in _MAIN_SIGNALS)


worker: Worker | None = None
_starting = threading.RLock()  # A shared process begins many tasks at once.


def boot(app: Any) -> None:
    """All that Celery's worker does before it forks, beginning with the import of the tasks."""
    global worker
    if worker is None:
        for fixup in filter(None, app._fixups):
            # Django's would close the connections around each task, whatever CONN_MAX_AGE says.
            signals.worker_init.disconnect(dispatch_uid=getattr(fixup, "_worker_init_uid", None))
        worker = Worker(app, pool_cls="solo", use_eventloop=False)
        signals.celeryd_after_setup.send(sender=worker.hostname, instance=worker, conf=app.conf)
        if worker.needs_main_process():
            extensions.companions.append(f"{__package__}.main_process")
        if CHECK_ID not in settings.SILENCED_SYSTEM_CHECKS:
            extensions.warnings.extend(" ".join(each) for each in ignored(app))


def start_process() -> None:
    with _starting:
        _start_process(os.getpid())


def announce_received(request: Any) -> None:
    start_process()
    if signals.task_received.receivers:
        signals.task_received.send(sender=worker, request=request)


def ignored(app: Any) -> Iterator[tuple[str, str]]:
    """Each receiver, bootstep and setting that has no effect here, with what to do about it."""
    for name in _NEVER_SENT:
        for receiver in _receivers(name):
            yield (
                f"Shunter never sends Celery's signal {name}, which {qualname(receiver)} receives.",
                "Use worker_init or worker_process_init.",
            )
    for step in app.steps["consumer"]:
        yield (
            f"Shunter does not run the consumer bootstep {qualname(symbol_by_name(step))}.",
            "Make it a worker bootstep, or keep a Celery worker for it.",
        )
    for step in app.steps["worker"]:
        if missing := ", ".join(_missing_parts(step)):
            yield (
                f"Shunter does not run the bootstep {qualname(symbol_by_name(step))}, "
                f"which requires {missing}.",
                "Of Celery's own steps, it may require only the Timer.",
            )
    if unread := [name for name in _changed_settings(app) if name not in _READ_SETTINGS]:
        yield (
            f"Shunter's workers ignore Celery's settings {', '.join(unread)}.",
            "See `shunter worker --help` for their own, such as --slots and --memory.",
        )


@cache
def _start_process(pid: int) -> None:
    node = default_nodename("")
    signals.worker_process_init.send(sender=node)
    if worker:
        worker.app.loader.init_worker_process()
        atexit.register(_end_process, node, pid)


def _end_process(node: str, pid: int) -> None:
    if pid == os.getpid():  # A task's own fork inherits this handler.
        signals.worker_process_shutdown.send(sender=node, pid=pid, exitcode=0)


def _receivers(name: str) -> list[Any]:
    """Those of the project, whichever sender they wait for."""
    held = (receiver for _, receiver in getattr(signals, name).receivers)
    live = (each() if isinstance(each, weakref.ReferenceType) else each for each in held)
    return [each for each in live if each and not _is_celerys_own(each)]


def _missing_parts(step: Any) -> list[str]:
    """The steps of Celery's own that it needs, apart from the timer."""
    step = symbol_by_name(step)
    if _is_celerys_own(step):
        return [] if step is components.Timer else [step.__name__]
    return sorted({part for each in step.requires for part in _missing_parts(each)})


def _is_celerys_own(code: Any) -> bool:
    return str(getattr(code, "__module__", "")).startswith("celery.")


def _changed_settings(app: Any) -> list[str]:
    usual: dict[str, Any] = defaults.DEFAULTS
    names = (name for name in sorted(usual) if name.startswith("worker_"))
    return [name for name in names if app.conf[name] != usual[name]]
