"""Decides which prefetched offers start, and whether to listen for more. It reads no clock."""

from bisect import insort
from collections.abc import Callable, Container
from dataclasses import dataclass

from shunter.protocol.wire import Offer
from shunter.worker.ledger import ResourceLedger

HOLD_SECONDS = 0.08  # and up to one tick of the worker's loop
# Longer than a hold, so that jobs which end within the dispatcher's look-ahead cause no churn.
LEAVE_AFTER_SECONDS = 0.15


@dataclass(eq=False)
class Ticket:
    """An offer, with the two things that can be done with its message."""

    offer: Offer
    arrived: float
    start: Callable[[], None]
    discard: Callable[[], None]


class Gate:
    def __init__(self, ledger: ResourceLedger, types: Container[str]) -> None:
        self.closed = False
        self._ledger = ledger
        self._types = types
        self._held: list[Ticket] = []
        self._full_since: float | None = None

    @property
    def holding(self) -> bool:
        return bool(self._held)

    def hold(self, ticket: Ticket) -> None:
        insort(self._held, ticket, key=lambda held: -held.offer.level)

    def sift(self, now: float) -> tuple[list[Ticket], list[Ticket]]:
        """The tickets that are admitted, and now in the ledger, and those that are declined."""
        if not self._ledger.full:
            self._full_since = None
        admitted, declined, waiting = [], [], []
        for ticket in self._held:
            if self.closed or ticket.offer.type not in self._types:
                declined.append(ticket)
            elif self._ledger.fits(ticket.offer):
                self._ledger.reserve(ticket.offer)
                admitted.append(ticket)
            elif now - ticket.arrived >= HOLD_SECONDS:
                declined.append(ticket)
            else:
                waiting.append(ticket)
        self._held = waiting
        if self._full_since is None and self._ledger.full:
            self._full_since = now
        return admitted, declined

    def wants_offers(self, now: float) -> bool:
        """Whether to consume the group's queue."""
        long_full = self._full_since is not None and now - self._full_since >= LEAVE_AFTER_SECONDS
        return not (self.closed or long_full)
