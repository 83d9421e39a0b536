"""The worker's main thread: it builds the parts, takes signals, drains and exits."""

import logging
import math
import secrets
import signal
import textwrap
import threading
import time

from shunter.collector import collect_less_often
from shunter.errors import InvalidInput
from shunter.limits import MIB
from shunter.worker import gpus
from shunter.worker.admission import Admission
from shunter.worker.celery import remote
from shunter.worker.celery.consumer import OfferConsumer
from shunter.worker.celery.gate import Gate
from shunter.worker.executor.pool import Pool
from shunter.worker.executor.processes import ForkServerHandle, allow_many_descriptors
from shunter.worker.executor.slot import STOP_GRACE_SECONDS
from shunter.worker.ledger import ResourceLedger
from shunter.worker.liveness import LivenessFile
from shunter.worker.monitor import ResourceMonitor
from shunter.worker.protocol import ProtocolState
from shunter.worker.settings import Settings, describe
from shunter.worker.supervisor import Supervisor
from shunter.worker.throttle import Throttle
from shunter.worker.uplink import Uplink, check_login

log = logging.getLogger(__name__)

_TICK_SECONDS, _IDLE_TICK_SECONDS = 0.05, 0.2
_HAND_BACK_SECONDS = STOP_GRACE_SECONDS + 3  # for jobs to stop, and their reports to be confirmed


class WorkerService:
    def __init__(self, url: str, settings: Settings) -> None:
        self._settings = settings
        devices = gpus.find(settings.resources.get("gpu"))
        check_login(url)
        self._fork_server = ForkServerHandle(settings.modules)
        allow_many_descriptors()
        self._hello = hello = describe(settings, self._fork_server, len(devices))
        identity = secrets.token_hex(6)
        ledger = ResourceLedger(hello.slots, hello.capacity)
        gate = Gate(ledger, {name for spec in hello.types for name in (spec.name, *spec.aliases)})
        self._pool = pool = Pool(self._fork_server, hello.slots, hello.capacity.memory, devices)
        self._uplink = Uplink(url, ProtocolState(identity, settings.group, hello))
        self._consumer = OfferConsumer(url, settings.group, identity, hello)
        self._throttle = throttle = Throttle(hello.capacity.cpus)
        admission = Admission(ledger, gate, self._uplink, self._consumer, throttle, pool)
        self._admission = admission
        self._supervisor = Supervisor(admission, pool)
        self._monitor = ResourceMonitor(ledger, self._fork_server, pool, devices, admission.slots)
        self._liveness = LivenessFile()
        self._companions = self._fork_server.start_companions()
        self._signals = 0
        self._draining_since = self._hand_back_at = math.inf

    def run(self) -> bool:
        """Returns when the worker has drained: False if it had to because of a fault."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)
        collect_less_often()
        admission, threads, healthy = self._admission, self._start_threads(), True
        self._introduce()
        try:
            while self._tick(time.monotonic()):
                if healthy and not self._parts_run(threads):
                    log.error("A part of the worker has failed, so it drains and exits.")
                    healthy = False
                    admission.drain()
                if admission.busy:
                    time.sleep(_TICK_SECONDS)
                else:  # an idle tick is longer than the gate may hold an offer
                    admission.offer_held.wait(_IDLE_TICK_SECONDS)
                    admission.offer_held.clear()
        finally:
            self._liveness.stop()
            self._pool.close()
            self._fork_server.close()
            self._uplink.leave()
            admission.close()
            self._consumer.close()
            for companion in self._companions:
                companion.close()
        log.info("Worker %s has stopped.", self._hello.name)
        return healthy

    def _start_threads(self) -> list[threading.Thread]:
        admission = self._admission
        remote.restrict(admission.drain)
        self._uplink.start(admission.status, admission.on_events)
        threads = [
            threading.Thread(target=self._monitor.watch, name="monitor", daemon=True),
            threading.Thread(
                target=self._throttle.run, args=[admission.slots], name="throttle", daemon=True
            ),
            threading.Thread(target=self._keep_fork_server, name="fork-server", daemon=True),
        ]
        for thread in threads:
            thread.start()
        celery = self._consumer.start(
            admission.on_tickets, self._uplink.flush, self._supervisor.run
        )
        return [*threads, celery]

    def _parts_run(self, threads: list[threading.Thread]) -> bool:
        running = (companion.process.poll() is None for companion in self._companions)
        return all(thread.is_alive() for thread in threads) and all(running)

    def _introduce(self) -> None:
        hello = self._hello
        log.info(
            "Worker %s of group %s has %d slots, %g CPUs and %s MiB%s. It runs %s.",
            hello.name,
            ", ".join(self._settings.groups),
            hello.slots,
            hello.capacity.cpus,
            f"{hello.capacity.memory // MIB:,}",
            "".join(f", {name}={count}" for name, count in hello.capacity.named.items()),
            textwrap.shorten(", ".join(sorted(spec.name for spec in hello.types)), 300),
        )

    def _on_signal(self, *_: object) -> None:
        self._signals += 1
        self._admission.drain()

    def _keep_fork_server(self) -> None:
        try:
            self._fork_server.keep_alive()
        except InvalidInput as error:
            log.error("%s", error)

    def _tick(self, now: float) -> bool:
        """False when it is time to exit."""
        self._uplink.warn_of_silence(now)
        if self._consumer.connected and self._uplink.is_answered(now):
            self._liveness.beat(now)
        if self._admission.drain_requested and now < self._draining_since:
            self._draining_since = now
            for companion in self._companions:
                companion.announce_drain()
            if self._settings.grace is not None:
                self._hand_back_at = now + self._settings.grace
            if self._admission.slots():
                log.info("Finishing the running jobs. A second signal hands them back.")
        if self._signals > 1:
            self._hand_back_at = min(self._hand_back_at, now)
        drained = self._admission.tick(hand_back=now >= self._hand_back_at)
        return not drained and now < self._hand_back_at + _HAND_BACK_SECONDS and self._signals < 3
