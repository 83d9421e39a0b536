"""Takes each offer through the gate and its claim, and tracks it until its slot is free."""

import queue
import threading
import time
from dataclasses import dataclass, field

from shunter.protocol.states import Outcome
from shunter.protocol.wire import Offer, Output, Report, Status
from shunter.worker.celery.consumer import OfferConsumer
from shunter.worker.celery.gate import Gate, Ticket
from shunter.worker.executor.chunk_slot import ChunkSlot
from shunter.worker.executor.pack_slot import PackSlot
from shunter.worker.executor.pool import Pool
from shunter.worker.executor.slot import Slot
from shunter.worker.ledger import ResourceLedger
from shunter.worker.protocol import Events, ProtocolState
from shunter.worker.shared_processes import SharedProcesses
from shunter.worker.throttle import Throttle
from shunter.worker.uplink import Uplink


@dataclass
class _Claim:
    offer: Offer
    answer: queue.SimpleQueue[PackSlot | None] = field(default_factory=queue.SimpleQueue)


class Admission:
    """The state that the worker's threads share. It changes only inside `uplink.talking()`."""

    def __init__(
        self,
        ledger: ResourceLedger,
        gate: Gate,
        uplink: Uplink,
        consumer: OfferConsumer,
        throttle: Throttle,
        pool: Pool,
    ) -> None:
        self.drain_requested = False  # any thread or signal handler may set it
        self.offer_held = threading.Event()
        self._ledger = ledger
        self._gate = gate
        self._uplink = uplink
        self._consumer = consumer
        self._throttle = throttle
        self._pool = pool
        self._shared = SharedProcesses(ledger, pool, uplink)
        self._claims: dict[int, _Claim] = {}
        self._slots: dict[int, PackSlot] = {}

    # From any thread, without the lock.

    @property
    def busy(self) -> bool:
        return bool(self._claims) or self._shared.busy or self._gate.holding

    def slots(self) -> list[Slot]:
        return [*self._slots.values(), *self._shared.slots()]

    def drain(self) -> None:
        """Take no more work."""
        self.drain_requested = True

    # From the main thread.

    def tick(self, *, hand_back: bool) -> bool:
        """Look at the held offers again. Returns whether the worker has drained."""
        with self._uplink.talking() as protocol:
            self._sift(protocol)
            for slot in self.slots() if hand_back else ():
                slot.stop(Outcome.HANDED_BACK)
            return self._gate.closed and protocol.settled

    def close(self) -> None:
        """Admit nothing more, and let go of the pool threads that still wait for an answer."""
        with self._uplink.talking():
            self._gate.closed = True
            for claim in self._claims.values():
                claim.answer.put(None)

    # From Celery's event loop.

    def on_tickets(self, tickets: list[Ticket]) -> None:
        with self._uplink.talking() as protocol:
            for ticket in tickets:
                if protocol.is_new(ticket.offer.id):
                    self._gate.hold(ticket)
                else:
                    ticket.discard()
            self._sift(protocol)
            if self._gate.holding:
                self.offer_held.set()

    # From the uplink, which holds the lock.

    def status(self) -> Status | None:
        if self._consumer.queue_number is None:
            return None  # an offer to a queue that is not there yet would be lost
        readings = self._ledger.readings
        return Status(
            listening=self._consumer.listening and not self._gate.closed,
            draining=self._gate.closed,
            offer_queue=self._consumer.queue_number,
            cpus_taken=readings.cpus_taken,
            memory_taken=self._ledger.unplanned_memory,
            cpus_used=readings.cpus_used,
            memory_used=readings.memory_used,
            gpu_load=readings.gpu_load,
            warm=self._pool.warm_pools(),
            shortage=dict(readings.memory_of) if readings.short_of_memory else {},
        )

    def on_events(self, protocol: ProtocolState, events: Events) -> None:
        for taker, answers in events.answers.items():
            taker(answers)
        events = self._shared.take_own(events)
        slots = {}
        for grant in events.grants:
            offer, granted_at = self._claims[grant.id].offer, time.monotonic() - grant.age
            kind = ChunkSlot if self._pool.sharing(offer.type).chunk else PackSlot
            slots[grant.id] = kind(grant, granted_at, offer.needs.memory, self._uplink)
        self._slots.update(slots)
        for stop in events.stops:
            self._slots[stop.grant].stop(stop.outcome, stop.job)
        for offer_id in (*slots, *events.refusals):
            self._claims[offer_id].answer.put(slots.get(offer_id))
        for grant_id, request, page in events.pages:
            self._slots[grant_id].deliver(request, page)
        if events.yielding is not None:
            self._throttle.tell(events.yielding)
        if events.drain:
            self.drain()

    # From a pool thread.

    def wait_for_grant(self, offer_id: int) -> tuple[Offer, PackSlot | None] | None:
        """The slot is None if the claim was refused. Either way, call `release` afterwards.

        An offer for a shared process needs no thread, and gets None.
        """
        claim = self._claims.get(offer_id)
        return (claim.offer, claim.answer.get()) if claim else None

    def release(self, offer: Offer, report: Report | None, output: list[Output]) -> None:
        with self._uplink.gathering() as protocol:
            if report:
                protocol.output(offer.id, output)
                protocol.report(report)
            self._slots.pop(offer.id, None)
            del self._claims[offer.id]
            self._ledger.release(offer)
            # Brief jobs leave the word to the last of them, or else to the next tick.
            if not (offer.brief and any(self._claims[id].offer.brief for id in self._slots)):
                self._sift(protocol)
                self._uplink.speak()

    def _sift(self, protocol: ProtocolState) -> None:
        now = time.monotonic()
        self._gate.closed |= self.drain_requested
        admitted, declined = self._gate.sift(now)
        for ticket in admitted:
            if ticket.offer.process:
                self._shared.claim(ticket.offer)
            else:
                self._claims[ticket.offer.id] = _Claim(ticket.offer)
            protocol.claim(ticket.offer.id)
        for ticket in declined:
            protocol.decline(ticket.offer.id)
            ticket.discard()
        if admitted:
            self._uplink.speak()  # first, so that the pool threads wake while the claims travel
        for ticket in admitted:
            ticket.start()
        self._consumer.listen(self._gate.wants_offers(now))
