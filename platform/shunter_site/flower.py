"""Flower, set up to give nothing away and to run for months."""

import logging
import signal
import threading
from typing import Any

from flower.app import Flower
from flower.command import extract_settings
from flower.options import options
from flower.urls import settings
from flower.utils.broker import RabbitMQ
from tornado.ioloop import PeriodicCallback

from shunter.broker.topology import celery_app

_EVENTS_AHEAD = 1_000
_OFFLINE_SECONDS = 3_600  # for which a worker that has ended is still shown


def serve(broker_url: str, host: str, port: int, login: str, prefix: str) -> None:
    logging.getLogger("flower.inspector").setLevel(logging.ERROR)  # It warns if no worker runs.
    options.address, options.port = host, port
    options.basic_auth = [login]
    options.url_prefix = prefix.strip("/")
    options.read_only = True
    options.max_tasks = 10_000
    options.purge_offline_workers = _OFFLINE_SECONDS
    extract_settings()
    # To list queues, Flower would send the broker's password to port 15672 in plain HTTP.
    RabbitMQ.queues = _no_queues
    # It keeps nothing, and a polite exit would wait for threads that are waiting for the broker.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    server = Flower(capp=celery_app(broker_url), options=options, **settings)
    _read_no_faster_than_handled(server.events)
    # Each start of a worker adds metrics, which Flower itself drops only when they are scraped.
    PeriodicCallback(server.purge_offline_worker_metrics, _OFFLINE_SECONDS * 1000).start()
    server.start_http_server()
    server.start()


def _read_no_faster_than_handled(events: Any) -> None:
    """Flower would pile up a flood of events in memory. Left with RabbitMQ, they soon expire."""
    room, hand_over = threading.Semaphore(_EVENTS_AHEAD), events.on_event

    def on_event(event: dict[str, Any]) -> None:
        room.acquire()
        hand_over(event)
        events.io_loop.add_callback(room.release)

    events.on_event = on_event


async def _no_queues(*_: object) -> list[object]:
    return []
