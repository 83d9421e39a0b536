"""Leads each grant for a shared process to it. A thread of its own attends to each process."""

import logging
import threading
import time
from dataclasses import replace

from shunter.protocol.wire import Grant, Offer
from shunter.worker.executor.pool import Pool
from shunter.worker.executor.result_buffer import Order
from shunter.worker.executor.shared_slot import SharedSlot
from shunter.worker.executor.slot import LOST_TRACK
from shunter.worker.ledger import ResourceLedger
from shunter.worker.protocol import Events
from shunter.worker.uplink import Uplink

log = logging.getLogger(__name__)


class SharedProcesses:
    """It changes only while the uplink is talking."""

    def __init__(self, ledger: ResourceLedger, pool: Pool, uplink: Uplink) -> None:
        self._ledger = ledger
        self._pool = pool
        self._uplink = uplink
        self._offers: dict[int, Offer] = {}  # claimed or granted
        self._granted: dict[int, SharedSlot] = {}
        self._slots: dict[SharedSlot, object] = {}  # each with what its jobs have in common

    @property
    def busy(self) -> bool:
        return bool(self._offers)

    def slots(self) -> list[SharedSlot]:
        return list(self._slots)

    def claim(self, offer: Offer) -> None:
        self._offers[offer.id] = offer

    def take_own(self, events: Events) -> Events:
        """Act on those that concern shared processes, and return the others."""
        if not self._offers:
            return events
        others = replace(events, grants=[], stops=[], refusals=[], pages=[])
        for grant in events.grants:
            if grant.id in self._offers:
                self._join(self._offers[grant.id], grant)
            else:
                others.grants.append(grant)
        for stop in events.stops:
            if stop.grant in self._granted:
                self._granted[stop.grant].stop_grant(stop)
            else:
                others.stops.append(stop)
        for offer_id in events.refusals:
            if offer_id in self._offers:
                self._release(offer_id)
            else:
                others.refusals.append(offer_id)
        for grant_id, request, page in events.pages:
            if grant_id in self._granted:
                self._granted[grant_id].deliver(request, page)
            else:
                others.pages.append((grant_id, request, page))
        return others

    def _join(self, offer: Offer, grant: Grant) -> None:
        # The dispatcher numbers a process anew whenever it has been empty. It may still be here.
        kind = offer.type, grant.owner, grant.declared_cpus, offer.needs.named
        # A void grant's job may still be stopping when its next attempt comes.
        alike = [
            slot
            for slot, its_kind in self._slots.items()
            if its_kind == kind and slot.accepting and not slot.has_any(grant)
        ]
        slot = next((each for each in alike if each.grant.id == offer.process), None)
        if not slot and not offer.needs.named:
            slot = next((each for each in alike if not self._ledger.holds(each.grant.id)), None)
        if not slot:
            slot = SharedSlot(offer.process, self._uplink, self._release)
            self._slots[slot] = kind
            arguments = slot, offer, grant
            threading.Thread(target=self._serve, args=arguments, name="shared", daemon=True).start()
        slot.grant.id, slot.reserved = offer.process, offer.needs.memory
        # The next job may need its GPU, or be of another type of its pool.
        slot.lingers = not (offer.needs.named or self._pool.sharing(offer.type).pool)
        slot.join(grant)
        self._granted[grant.id] = slot

    def _release(self, offer_id: int) -> None:
        self._granted.pop(offer_id, None)
        self._ledger.release(self._offers.pop(offer_id))

    def _serve(self, slot: SharedSlot, offer: Offer, first: Grant) -> None:
        try:
            process = self._pool.take(offer, first)
            try:
                devices = process.gpus if self._pool.has_gpus else None
                order = Order(offer.type, [], devices, process.threads, 0.0, 0.0, shared=True)
                slot.serve(process, order)
            except Exception:
                process.kill()
                raise
            finally:
                self._pool.give_back(process, first)
        except Exception:
            log.exception("Lost track of a shared process.")
            time.sleep(1)  # or its jobs would return here at once
            slot.abandon(LOST_TRACK, set())
        finally:
            slot.tell()  # only now, so that the next job finds the process and its GPUs free
            with self._uplink.talking():
                del self._slots[slot]
