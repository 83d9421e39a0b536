"""A saved view of the queue, from which a page can explain any job without the scheduler."""

from msgspec import Struct

from shunter_scheduler.model import Job


class Forecast(Struct, omit_defaults=True):
    reason: str
    reason_at: float | None = None  # a time that completes the reason: "... at 14:05"
    start: float | None = None
    finish: float | None = None
    at_risk: bool = False
    weight: list[tuple[str, str]] = []  # how its weight came about


class Queue(Struct):
    channel: str  # urgent, dedicated or general
    group: str | None
    depth: int
    oldest: float  # the earliest `ready_at`
    seconds: float  # of work, by typical times


class Outlook(Struct, kw_only=True):
    at: float = 0.0
    queues: list[Queue] = []
    at_risk: list[int] = []
    stalled: str | None = None


def explain(outlook: Outlook, job: Job, now: float, started_at: float | None = None) -> Forecast:
    """Pass `started_at` for a running job: it may have started since the outlook was made."""
    return Forecast("waiting for its turn" if started_at is None else "running")
