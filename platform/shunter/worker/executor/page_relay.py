"""Passes a job's requests for its parents' results to the dispatcher, and the pages back."""

import math
from collections.abc import Callable

from shunter.protocol.wire import PARENTS_TO_FETCH, Grant, PageRequest, ParentPage
from shunter.worker.executor.result_buffer import ResultBuffer
from shunter.worker.uplink import Uplink


class PageRelay:
    def __init__(self, uplink: Uplink) -> None:
        self.delivered: tuple[PageRequest, ParentPage] | None = None  # any thread may set it
        self._uplink = uplink
        self._requested: PageRequest | None = None
        self._active_at: float | None = None  # None while no job may ask

    def expect(self, grant: Grant, now: float) -> None:
        if any(work.parents == PARENTS_TO_FETCH for work in grant.work):
            # A job that was stopped amid a request may be back, with another grant.
            self._active_at, self._requested = now, None

    def relay(
        self, buffer: ResultBuffer, grant_of: Callable[[int], int | None], now: float
    ) -> float:
        """Returns when to look again."""
        if self._active_at is None:
            return math.inf
        request = buffer.open_request()
        if self.delivered and self.delivered[0] == request:
            buffer.answer(self.delivered[1])
            self._requested = self.delivered = None
            self._active_at = now
        elif request and request != self._requested and (grant := grant_of(request.job)):
            self._requested = request
            with self._uplink.talking() as protocol:
                protocol.request_page(grant, request)
        # Most jobs read their parents at once, so it looks ever less often.
        return now + max(0.001, (now - self._active_at) / 4)
