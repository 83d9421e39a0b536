"""One worker, from its start to its exit."""

import logging
import queue
import secrets
import signal
import textwrap
import threading
import time
from collections import Counter
from collections.abc import Iterable

from shunter.broker import topology
from shunter.errors import InvalidInput
from shunter.limits import MIB
from shunter.protocol.states import Outcome
from shunter.protocol.wire import Offer, Output, Report, Status
from shunter.worker import gpus
from shunter.worker.celery import remote
from shunter.worker.celery.consumer import Intake, JobsFailed
from shunter.worker.celery.gate import Gate, Ticket
from shunter.worker.executor.pool import Pool
from shunter.worker.executor.processes import Spawner, allow_many_descriptors
from shunter.worker.executor.result_buffer import Order
from shunter.worker.executor.slot import PACK_SECONDS, STOP_GRACE_SECONDS, Slot
from shunter.worker.ledger import ResourceLedger
from shunter.worker.liveness import LivenessFile
from shunter.worker.monitor import ResourceMonitor
from shunter.worker.protocol import Events, ProtocolState
from shunter.worker.settings import Settings, describe
from shunter.worker.uplink import Uplink, check_login

log = logging.getLogger(__name__)

_TICK_SECONDS, _IDLE_TICK_SECONDS = 0.05, 0.2
_HAND_BACK_SECONDS = STOP_GRACE_SECONDS + 3  # for jobs to stop, and their reports to be confirmed


class Worker:
    """The conversation, the gate and the books change only inside `uplink.talking()`."""

    def __init__(self, url: str, settings: Settings) -> None:
        self._grace = settings.grace
        devices = gpus.find(settings.resources.get("gpu"))
        check_login(url)
        self._spawner = Spawner(settings.modules)
        allow_many_descriptors()
        self._hello = hello = describe(settings, self._spawner, len(devices))
        self._ledger = ResourceLedger(hello.slots, hello.capacity)
        names = {name for spec in hello.types for name in (spec.name, *spec.aliases)}
        self._gate = Gate(self._ledger, names)
        self._pool = Pool(self._spawner, hello.slots, devices)
        self._claimed: dict[int, tuple[Offer, queue.SimpleQueue[Slot | None]]] = {}
        self._slots: dict[int, Slot] = {}
        self._monitor = ResourceMonitor(
            self._ledger, self._spawner, self._pool, devices, lambda: list(self._slots.values())
        )
        self._drain_asked = False
        self._offer_held = threading.Event()  # an idle tick is longer than a hold may be
        self._signals = 0
        self._hand_back_at = float("inf")
        self._failed = False
        self._liveness = LivenessFile()
        identity, group = secrets.token_hex(6), settings.group
        remote.restrict(self.drain)
        self._intake = Intake(
            url,
            node=f"{hello.name[:40]}@{identity}",
            slots=hello.slots,
            own_queue=topology.worker_queue(group, identity),
            group_queue=topology.group_queue(group),
            on_ticket=self._on_ticket,
            on_listening=self._on_listening,
            work=self._work,
        )
        self._group = group
        protocol = ProtocolState(identity, group, hello)
        self._uplink = Uplink(url, protocol, self._status, self._on_events)

    def drain(self) -> None:
        """Take no more work, and exit when the jobs are done. It takes no lock."""
        self._drain_asked = True

    def run(self) -> bool:
        """Returns when the worker has drained: False if it had to because of a fault."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)
        monitor = threading.Thread(target=self._monitor.watch, name="watchdog", daemon=True)
        keeper = threading.Thread(target=self._keep_fork_server, name="keeper", daemon=True)
        threads = (monitor, keeper, self._intake.thread)
        for thread in threads:
            thread.start()
        self._introduce()
        try:
            while self._tick(time.monotonic()):
                if not self._failed and not all(thread.is_alive() for thread in threads):
                    log.error("A part of the worker has failed, so it drains and exits.")
                    self._failed = self._drain_asked = True
                if self._claimed or self._gate.holding:
                    time.sleep(_TICK_SECONDS)
                else:
                    self._offer_held.wait(_IDLE_TICK_SECONDS)
                    self._offer_held.clear()
        finally:
            self._gate.closed = True
            self._liveness.stop()
            self._spawner.close()
            self._uplink.leave()
            for _, answer in list(self._claimed.values()):
                answer.put(None)
            self._intake.close()
        log.info("Worker %s has stopped.", self._hello.name)
        return not self._failed

    def _introduce(self) -> None:
        hello = self._hello
        log.info(
            "Worker %s of group %s has %d slots, %g CPUs and %s MiB%s. It runs %s.",
            hello.name,
            self._group,
            hello.slots,
            hello.capacity.cpus,
            f"{hello.capacity.memory // MIB:,}",
            "".join(f", {name}={count}" for name, count in hello.capacity.named.items()),
            textwrap.shorten(", ".join(sorted(spec.name for spec in hello.types)), 300),
        )

    def _on_signal(self, *_: object) -> None:
        self._signals += 1
        self.drain()

    def _keep_fork_server(self) -> None:
        try:
            self._spawner.keep_alive()
        except InvalidInput as error:
            log.error("%s", error)

    def _tick(self, now: float) -> bool:
        """False when it is time to exit."""
        self._uplink.warn_of_silence(now)
        if self._intake.connected and self._uplink.is_answered(now):
            self._liveness.beat(now)
        with self._uplink.talking() as protocol:
            self._sift(protocol)
            if self._signals > 1:
                self._hand_back_at = min(self._hand_back_at, now)
            if now >= self._hand_back_at:
                for slot in self._slots.values():
                    slot.stop(Outcome.HANDED_BACK)
            if self._gate.closed and protocol.settled:
                return False
        return now < self._hand_back_at + _HAND_BACK_SECONDS and self._signals < 3

    def _status(self) -> Status | None:
        if not self._intake.has_connected:
            return None  # an offer to a queue that is not there yet would be lost
        readings = self._ledger.readings
        return Status(
            listening=self._intake.listening and not self._gate.closed,
            draining=self._gate.closed,
            cpus_taken=readings.cpus_taken,
            memory_taken=self._ledger.unplanned_memory,
            cpus_used=readings.cpus_used,
            memory_used=readings.memory_used,
            gpu_load=readings.gpu_load,
        )

    def _on_listening(self) -> None:
        with self._uplink.talking():
            pass  # the changed status goes out

    def _on_ticket(self, ticket: Ticket) -> None:
        with self._uplink.talking() as protocol:
            self._consider(protocol, [ticket])

    def _consider(self, protocol: ProtocolState, tickets: Iterable[Ticket]) -> None:
        for ticket in tickets:
            if protocol.is_new(ticket.offer.id):
                self._gate.hold(ticket)
            else:
                ticket.discard()
        self._sift(protocol)
        if self._gate.holding:
            self._offer_held.set()

    def _sift(self, protocol: ProtocolState) -> None:
        now = time.monotonic()
        if self._drain_asked and not self._gate.closed:
            self._gate.closed = True
            if self._grace is not None:
                self._hand_back_at = now + self._grace
            if self._slots:
                log.info("Finishing the running jobs. A second signal hands them back.")
        admitted, declined = self._gate.sift(now)
        for ticket in admitted:
            self._claimed[ticket.offer.id] = ticket.offer, queue.SimpleQueue()
            protocol.claim(ticket.offer.id)
        for ticket in declined:
            protocol.decline(ticket.offer.id)
            ticket.discard()
        if admitted:
            self._uplink.speak()  # first, so that the pool threads wake while the claims travel
        for ticket in admitted:
            ticket.start()
        self._intake.listen(self._gate.wants_offers(now))

    def _on_events(self, protocol: ProtocolState, events: Events) -> None:
        slots = {}
        for grant in events.grants:
            reserved = self._claimed[grant.id][0].needs.memory
            slots[grant.id] = Slot(grant, time.monotonic() - grant.age, reserved, self._uplink)
        self._slots.update(slots)
        for stop in events.stops:
            self._slots[stop.grant].stop(stop.outcome, stop.job)
        for offer_id in (*slots, *events.refusals):
            self._claimed[offer_id][1].put(slots.get(offer_id))
        if events.offers:
            self._consider(protocol, map(self._intake.ticket_without_task, events.offers))
        if events.drain:
            self.drain()

    def _work(self, offer_id: int) -> str:
        """The body of the Celery task. Flower shows what it returns."""
        offer, answer = self._claimed[offer_id]
        slot = answer.get()
        report, output = self._supervise(offer, slot) if slot else (None, [])
        if report:
            _log_ends(offer, report)
        with self._uplink.talking() as protocol:
            if report:
                protocol.output(offer_id, output)
                protocol.report(report)
                del self._slots[offer_id]
            del self._claimed[offer_id]
            self._ledger.release(offer)
            self._sift(protocol)
        return _summary(offer, report)

    def _supervise(self, offer: Offer, slot: Slot) -> tuple[Report, list[Output]]:
        work = slot.grant.work
        if not work:
            return Report(offer.id, []), []
        # A repeat must not run short because of what other jobs left in a warm process.
        room = self._ledger.capacity.memory - offer.needs.memory if work[0].attempt > 1 else None
        try:
            process = self._pool.take(offer, most_retained=room)
        except OSError as error:
            return _unstarted(offer, work[0].job, error), []
        devices = process.gpus if self._pool.has_gpus else None
        deadline = time.monotonic() + PACK_SECONDS
        order = Order(offer.type, work, devices, slot.granted_at, deadline, slot.grant.signature)
        try:
            return slot.supervise(process, order)
        except ChildProcessError as error:
            return _unstarted(offer, work[0].job, error), []
        except Exception:
            log.exception("Lost track of a job process.", extra={"job": work[0].job})
            process.kill()
            return slot.write_off(), []
        finally:
            self._pool.give_back(process)


def _unstarted(offer: Offer, job: int, error: OSError) -> Report:
    log.error("Cannot start a job process, so its jobs go back: %s", error, extra={"job": job})
    time.sleep(1)  # or they would return here at once
    return Report(offer.id, [])


def _log_ends(offer: Offer, report: Report) -> None:
    for end in report.ends:
        # A line for each success in a pack would cost more than the job.
        if offer.jobs == 1 or end.outcome is not Outcome.SUCCEEDED:
            facts = (offer.type, end.outcome, end.seconds)
            log.info("%s ended as %s after %.3f s.", *facts, extra={"job": end.job})


def _summary(offer: Offer, report: Report | None) -> str:
    if not report or not report.ends:
        return "nothing ran: the work was withdrawn, or went back"
    if len(report.ends) == 1:
        summary = f"job {report.ends[0].job}: {report.ends[0].outcome}"
    else:
        counts = Counter(end.outcome for end in report.ends)
        summary = ", ".join(f"{count} {outcome}" for outcome, count in counts.items())
    if any(end.outcome is Outcome.SUCCEEDED for end in report.ends):
        return summary
    raise JobsFailed(summary)
