"""What Celery's main process does once: it starts and stops bootsteps, and says so in signals.

A worker runs this as its companion, if the project has any of them.
"""

import logging
import signal
import sys
from typing import Any

from celery import signals
from celery.utils.timer2 import Timer

from shunter.sdk.loading import load_modules

_HEARTBEAT_SECONDS = 2.0


def main(*modules: str) -> None:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)  # A service manager may signal every process.
    load_modules(modules)
    from shunter_jobs.contrib.celery import lifecycle

    logging.basicConfig(level=logging.INFO)
    worker: Any = lifecycle.worker
    worker.blueprint.start(worker)
    heart: Any = Timer()
    heart.call_repeatedly(_HEARTBEAT_SECONDS, signals.heartbeat_sent.send, (worker,))
    signals.worker_ready.send(sender=worker)
    sys.stdin.readline()
    signals.worker_shutting_down.send(sender=worker.hostname, sig="SIGTERM", how="Warm", exitcode=0)
    sys.stdin.read()
    heart.stop()
    worker.blueprint.stop(worker)
    worker.app.loader.shutdown_worker()
    signals.worker_shutdown.send(sender=worker)


if __name__ == "__main__":
    main(*sys.argv[1:])
