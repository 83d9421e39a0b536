"""Supervises a chunk, whose jobs run in one call and so can only be stopped together."""

from msgspec.structs import replace

from shunter.protocol.states import Outcome
from shunter.protocol.wire import End, Grant
from shunter.worker.executor.pack_slot import PackSlot
from shunter.worker.executor.processes import JobProcess
from shunter.worker.executor.slot import Reason, displaced
from shunter.worker.uplink import Uplink

_FAULTS = (Outcome.CRASHED, Outcome.TIMED_OUT, Outcome.OUT_OF_MEMORY)


class ChunkSlot(PackSlot):
    def __init__(self, grant: Grant, granted_at: float, reserved: int, uplink: Uplink) -> None:
        super().__init__(grant, granted_at, reserved, uplink)
        self._narrowed = True  # None of its jobs waits for another, so none is given back.

    def _reason_to_stop(self, process: JobProcess, index: int) -> Reason | None:
        called = self.grant.work[index : index + process.header.call_size]
        named = (self._stops[work.job] for work in called if work.job in self._stops)
        return self._stops.get(None) or next(named, None)

    def _cut_short(self, process: JobProcess, index: int, ended_at: float) -> list[End]:
        [whole] = super()._cut_short(process, index, ended_at)
        called = self.grant.work[index : index + process.header.call_size]
        ends = []
        for work in called:
            end = replace(whole, job=work.job)
            if reason := self._stops.get(work.job):
                end = reason.given_to(end)
            elif whole.outcome is Outcome.CANCELLED:
                end = displaced(end, "Another job of its chunk was cancelled.", suspect=False)
            elif whole.outcome in _FAULTS and len(called) > 1:
                end = displaced(end, f"In a chunk of {len(called):,}: {end.error}", suspect=True)
            ends.append(end)
        return ends
