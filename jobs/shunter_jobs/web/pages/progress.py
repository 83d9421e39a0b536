"""How far many jobs have come: those of a batch, or the descendants of a job."""

from shunter.protocol.states import FINAL, UNFINISHED, State
from shunter_jobs.store.trees import Descendants

_BAR_ORDER = (State.SUCCEEDED, State.FAILED, State.CANCELLED, State.RUNNING)


class Progress:
    def __init__(self, counts: dict[str, int]) -> None:
        self.counts = counts
        self.total = sum(counts.values())
        self.left = sum(counts[state] for state in UNFINISHED)
        self.ended = sum(counts[state] for state in FINAL)
        self.percent = 100 * self.ended // max(self.total, 1)
        self.bar = [
            (state.value, f"{100 * counts[state] / max(self.total, 1):.2f}")
            for state in _BAR_ORDER
            if counts[state]
        ]


class DescendantProgress(Progress):
    def __init__(self, descendants: Descendants) -> None:
        super().__init__(descendants.counts)
        self.partial = descendants.partial
        self.first_failed = descendants.failure  # a query, made only by the pages that show it


def refresh_period(members: int, descendants: Descendants | None) -> int:
    """In seconds. Many jobs take long to count, so their page is refreshed less often."""
    return 2 + members // 50_000 + (descendants.total // 10_000 if descendants else 0)
