"""What follows when jobs reach a final state, in the transaction that records it."""

from shunter_jobs.store import batches


class Aftermath:
    def __init__(self) -> None:
        self.finished: list[int] = []
        self.batches: set[int] = set()  # that may have finished, or opened again

    def settle(self) -> None:
        if self.batches:
            batches.update_finished(self.batches)
        self.finished.clear()
        self.batches.clear()
