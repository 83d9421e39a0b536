"""Finds the job that blocks a shared event loop, from what the process notes in its header."""

from shunter.worker.executor.result_buffer import Header

BLOCKING_SECONDS = 1.0  # on the loop, after which the log names the job


class LoopWatch:
    def __init__(self, header: Header) -> None:
        self.blocker = 0  # the job that has been on the loop since the last look, if any
        self.seconds = 0.0  # for which it has
        self._header = header
        self._turn, self._since = 0, 0.0

    def look(self, now: float) -> str | None:
        """Returns a notice, once for each time that a job has blocked the loop for too long."""
        job, turn, before = int(self._header.on_loop), self._header.turns, self.seconds
        if not job or turn != self._turn:
            job, self._turn, self._since = 0, turn, now
        self.blocker, self.seconds = job, now - self._since
        if not before <= BLOCKING_SECONDS < self.seconds:
            return None
        return (
            f"Job {job} blocks the event loop that it shares, and no other job on it can go on."
            " Await slow calls, or pass them to asyncio.to_thread."
        )
