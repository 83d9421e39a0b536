"""The dispatcher's process: stand by, lead, and start over after any failure."""

import gc
import logging
import os
import queue
import signal
import socket
import sys
import time
import uuid
from contextlib import closing, suppress
from functools import partial

from django.db import connection

from shunter.protocol.wire import Update
from shunter_jobs.dispatcher.background import Background
from shunter_jobs.dispatcher.listener import Listener
from shunter_jobs.dispatcher.loop import DispatchLoop, Inbox
from shunter_jobs.dispatcher.timing import Timing
from shunter_jobs.dispatcher.transport import BrokerTransport
from shunter_jobs.maintenance import tasks
from shunter_jobs.maintenance.periodic import PeriodicTasks
from shunter_jobs.models import Leader
from shunter_jobs.store import sql
from shunter_jobs.store.lease import ClockSetBack, Deposed, Lease

log = logging.getLogger(__name__)

_UPDATES_AT_ONCE = 200
# The loop gives up the interpreter at each query, and waits this long for a busy thread each time.
_SWITCH_SECONDS = 0.0005
_SLOW_COLLECTION_SECONDS = 0.03
# New objects, and young collections. What a fleet's runs hold is freed without the collector.
_COLLECT_AFTER = 100_000, 1

_Arrivals = queue.SimpleQueue[Update | float | None]  # an update, a probe, or a hint


def run(broker_url: str) -> None:
    """Dispatch until SIGTERM or Ctrl-C."""
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.set_threshold(*_COLLECT_AFTER)
    gc.callbacks.append(_FreezeSurvivors())
    service = _Service(broker_url)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, service.stop)
    service.run()


class _FreezeSurvivors:
    """A full collection stops the loop. After a slow one, later ones pass over its survivors."""

    def __call__(self, phase: str, info: dict[str, int]) -> None:
        if phase == "start":
            self._began = time.thread_time()
        elif (
            info["generation"] == 2 and time.thread_time() - self._began > _SLOW_COLLECTION_SECONDS
        ):
            gc.freeze()


class _Service:
    def __init__(self, broker_url: str) -> None:
        self._broker_url = broker_url
        self._timing = Timing.from_settings()
        self._name = f"{socket.gethostname()}:{os.getpid()}:{uuid.uuid4().hex[:6]}"
        self._stopping = False
        self._last_said = ""
        self._leader_heard_at = time.monotonic()

    def stop(self, *_: object) -> None:
        self._stopping = True

    def run(self) -> None:
        while not self._stopping:
            try:
                if lease := self._try_to_lead():
                    self._say(logging.INFO, "Leading.")
                    self._lead(lease)
                    return
                self._say(logging.INFO, "Standing by while another dispatcher leads.")
            except Deposed:
                self._say(logging.WARNING, "Another dispatcher has taken over.")
            except ClockSetBack:
                self._say(logging.WARNING, "Postgres's clock was set back. Starting over.")
            except sql.FAILURES as error:
                cause = sql.first_line(error)
                self._say(logging.WARNING, f"Postgres failed ({cause}). Trying until it is back.")
                connection.close()
            except Exception:
                log.exception("The dispatcher failed, and starts over from what Postgres holds.")
                connection.close()
                self._step_aside()
            time.sleep(min(self._timing.heartbeat, 0.5))

    def _try_to_lead(self) -> Lease | None:
        leader = Leader.current()
        if leader is None or leader.holder == self._name:
            return Lease.acquire(self._name, self._timing.lease)
        if leader.hears_broker:
            self._leader_heard_at = time.monotonic()
        elif time.monotonic() - self._leader_heard_at > self._timing.lease:
            self._leader_heard_at = time.monotonic()
            if self._hears_broker():
                return Lease.acquire(self._name, self._timing.lease, from_deaf=True)
        return None

    def _hears_broker(self) -> bool:
        arrivals: _Arrivals = queue.SimpleQueue()
        until = time.monotonic() + self._timing.longest_gap
        with closing(BrokerTransport(self._broker_url, 0, arrivals.put)) as transport:
            while time.monotonic() < until:
                transport.probe(0.0)
                if _gather(arrivals, 0.1).probes:
                    return True
        return False

    def _step_aside(self) -> None:
        """Give a standby its chance, and let health checks see that nobody leads."""
        with suppress(*sql.FAILURES):
            Lease.release(self._name)
        time.sleep(self._timing.heartbeat)

    def _lead(self, lease: Lease) -> None:
        gc.unfreeze()  # what an earlier loop left is garbage now
        arrivals: _Arrivals = queue.SimpleQueue()
        with (
            closing(BrokerTransport(self._broker_url, lease.epoch, arrivals.put)) as transport,
            closing(Listener(partial(arrivals.put, None))),
            closing(Background(lease, partial(arrivals.put, None))) as background,
            closing(PeriodicTasks(tasks.of_leader(lease))),
        ):
            loop = DispatchLoop(lease, self._timing, transport, background)
            while not self._stopping:
                if pause := loop.pause_seconds():
                    time.sleep(pause)
                loop.step(_gather(arrivals, loop.idle_seconds()))
            loop.end()
            Lease.release(self._name)

    def _say(self, level: int, message: str) -> None:
        if message != self._last_said:
            self._last_said = message
            log.log(level, "%s", message)


def _gather(arrivals: _Arrivals, patience: float) -> Inbox:
    inbox = Inbox()
    with suppress(queue.Empty):
        item = arrivals.get(timeout=patience)
        while True:
            if item is None:
                inbox.hinted = True
            elif isinstance(item, Update):
                inbox.updates.append(item)
            else:
                inbox.probes.append(item)
            if len(inbox.updates) == _UPDATES_AT_ONCE:
                break
            item = arrivals.get_nowait()
    return inbox
