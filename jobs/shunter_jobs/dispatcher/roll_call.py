"""Finds the grants from before a takeover that their workers no longer know of.

A promoted standby or a restored backup may lack an outcome that was confirmed, and so is never
reported again.
"""

from collections.abc import Iterator

from shunter.protocol.wire import Update
from shunter_jobs.models import Grant


class RollCall:
    def __init__(self, seconds: float) -> None:
        """A worker has `seconds` from its first word, as an update may leave a claim out."""
        self._seconds = seconds
        self._unnamed: dict[str, set[int]] = {}
        self._ends_at: dict[str, float] = {}
        for id, worker in Grant.objects.values_list("id", "worker"):
            self._unnamed.setdefault(worker, set()).add(id)

    def forgotten(self, updates: list[Update], now: float) -> Iterator[tuple[int, str]]:
        """Each grant once, with its worker."""
        for update in updates if self._unnamed else ():
            worker = update.worker
            if unnamed := self._unnamed.get(worker):
                reported = [report.grant for report in update.reports]
                unnamed.difference_update(update.held or (), update.claims, reported)
                ends_at = self._ends_at.setdefault(worker, now + self._seconds)
                if not unnamed or (now >= ends_at and update.held is not None):
                    yield from ((id, worker) for id in self._unnamed.pop(worker))
