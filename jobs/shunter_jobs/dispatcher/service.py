"""The dispatcher's process: stand by, lead, and start over after any failure."""

import logging
import os
import queue
import signal
import socket
import time
import uuid
from contextlib import closing, suppress
from functools import partial

from django.db import InterfaceError, InternalError, OperationalError, connection

from shunter.protocol.wire import Update
from shunter_jobs.dispatcher.listener import Listener
from shunter_jobs.dispatcher.loop import DispatchLoop, News
from shunter_jobs.dispatcher.timing import Timing
from shunter_jobs.dispatcher.transport import BrokerTransport
from shunter_jobs.maintenance import abandoned_uploads as uploads
from shunter_jobs.maintenance import notification_tasks as notifications
from shunter_jobs.maintenance import tasks as monitoring
from shunter_jobs.maintenance import unused_files as files
from shunter_jobs.maintenance.periodic import PeriodicTasks
from shunter_jobs.models import Leader
from shunter_jobs.store.lease import ClockSetBack, Deposed, Lease

log = logging.getLogger(__name__)

_UPDATES_AT_ONCE = 200
# An internal error is how Postgres ends the transaction of a leader that was frozen.
_POSTGRES_FAILURES = (InterfaceError, InternalError, OperationalError)
_TASKS = [*files.TASKS, *monitoring.TASKS, *notifications.TASKS, *uploads.TASKS]

_Inbox = queue.SimpleQueue[Update | float | None]  # an update, a probe, or a hint from Postgres


def run(broker_url: str) -> None:
    """Dispatch until SIGTERM or Ctrl-C."""
    service = _Service(broker_url)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, service.stop)
    service.run()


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
            except _POSTGRES_FAILURES as error:
                cause = str(error).partition("\n")[0]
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
        inbox: _Inbox = queue.SimpleQueue()
        until = time.monotonic() + self._timing.longest_gap
        with closing(BrokerTransport(self._broker_url, 0, inbox.put)) as post:
            while time.monotonic() < until:
                post.probe(0.0)
                if _gather(inbox, 0.1).probes:
                    return True
        return False

    def _step_aside(self) -> None:
        """Give a standby its chance, and let health checks see that nobody leads."""
        with suppress(*_POSTGRES_FAILURES):
            Lease.release(self._name)
        time.sleep(self._timing.heartbeat)

    def _lead(self, lease: Lease) -> None:
        inbox: _Inbox = queue.SimpleQueue()
        with (
            closing(BrokerTransport(self._broker_url, lease.epoch, inbox.put)) as post,
            closing(Listener(lambda: inbox.put(None))),
            closing(PeriodicTasks(_TASKS)),
        ):
            term = DispatchLoop(lease, self._timing, post)
            gather = partial(_gather, inbox)
            while not self._stopping:
                term.step(gather(term.idle_seconds()), gather)
            term.end()
            Lease.release(self._name)

    def _say(self, level: int, message: str) -> None:
        if message != self._last_said:
            self._last_said = message
            log.log(level, "%s", message)


def _gather(inbox: _Inbox, patience: float) -> News:
    news = News()
    with suppress(queue.Empty):
        item = inbox.get(timeout=patience)
        while True:
            if item is None:
                news.changed = True
            elif isinstance(item, Update):
                news.updates.append(item)
            else:
                news.probes.append(item)
            if len(news.updates) == _UPDATES_AT_ONCE:
                break
            item = inbox.get_nowait()
    return news
