"""What becomes of a job whose attempt did not succeed. Every way of starting again is bounded."""

import random
from dataclasses import dataclass

from msgspec import Struct, field
from msgspec.structs import replace

from shunter.limits import RETRIES_ASKED
from shunter.parsing.units import format_bytes
from shunter.protocol.spec import Options
from shunter.protocol.states import Outcome, State
from shunter.protocol.wire import End

CRASHES = 3
LOSSES = 5
LOSSES_IN_COMPANY = 3  # after which a job takes a whole worker, in case it is the cause
MEMORY_STOPS = 10
DISPLACEMENTS = 3  # after which a job runs alone
LONGEST_BACKOFF_SECONDS = 3600


class RetryCounters(Struct, frozen=True, omit_defaults=True):
    """What has counted against a job since it was submitted or last retried by hand."""

    failures: int = 0
    retries_asked: int = 0
    crashes: int = 0
    losses: int = 0
    preemptions: int = 0
    memory_stops: int = 0
    displacements: int = 0  # from a shared process or a chunk
    least_memory: int = 0
    solo: bool = False  # it shares no pack, chunk or process again
    # Versions of its type that refused its arguments. Stored jobs have them under this key.
    mismatched_versions: frozenset[str] = field(default=frozenset(), name="unfit_for")


@dataclass(frozen=True)
class Placement:
    """How the attempt was run."""

    packed: bool = False
    reserved_memory: int = 0
    outgrew: int | None = None  # the memory of the largest worker, if it had all that and failed
    shared: bool = False  # in a shared process or a chunk
    worker_memory: int = 0
    saved_progress: bool = False


@dataclass(frozen=True)
class Decision:
    state: State
    counters: RetryCounters
    reason: str | None = None
    error: str = ""
    retry_in: float | None = None


def decide(end: End, options: Options, past: RetryCounters, placement: Placement) -> Decision:
    retries = options.retries_after(end.raised)
    if end.suspect:
        past = replace(past, solo=True)
    match end.outcome:
        case Outcome.WAITING:
            return Decision(State.NEW, past)
        case Outcome.CANCELLED:
            return Decision(State.CANCELLED, past)
        case Outcome.FAILED | Outcome.TIMED_OUT if past.failures < retries:
            counters = replace(past, failures=past.failures + 1)
            return _later(counters, f"failed ({end.error}); will run again", backoff(past.failures))
        case Outcome.RETRY if past.retries_asked < RETRIES_ASKED:
            counters = replace(past, retries_asked=past.retries_asked + 1)
            delay = backoff(past.retries_asked) if end.retry_after is None else end.retry_after
            return _later(counters, "it asked to run again", delay)
        case Outcome.RETRY:
            return _fail(end, past, f"it asked to run again more than {RETRIES_ASKED} times")
        case Outcome.FAILED | Outcome.TIMED_OUT | Outcome.ABORTED:
            return Decision(State.FAILED, past, error=end.error)
    if options.rerun_if_lost is False:
        return _fail(end, past, "it was not started again, since rerun_if_lost is off")
    return _after_interruption(end, past, placement)


def backoff(earlier_retries: int) -> float:
    """About a second, doubling each time. Jitter spreads out jobs that failed together."""
    seconds: float = min(2 ** min(earlier_retries, 32), LONGEST_BACKOFF_SECONDS)
    return seconds * random.uniform(0.75, 1.25)


def _after_interruption(end: End, past: RetryCounters, placement: Placement) -> Decision:
    if placement.shared:
        # Or a few deploys would leave thousands of long waits with a process each.
        drained = end.outcome is Outcome.HANDED_BACK and not end.displaced
        count = past.displacements + (not drained)
        solo = past.solo or count >= DISPLACEMENTS
        return Decision(State.QUEUED, replace(past, displacements=count, solo=solo))
    counters = replace(past, solo=True)
    cost = 0 if placement.saved_progress else 1  # A job that gets further each time will end.
    match end.outcome:
        case Outcome.CRASHED:
            counters = replace(counters, crashes=past.crashes + 1)
            if counters.crashes >= CRASHES:
                return _fail(end, counters, f"its process died {CRASHES} times")
        case Outcome.LOST if not placement.packed:  # nobody knows which member was running
            counters = replace(counters, losses=past.losses + cost)
            counters = replace(counters, least_memory=_memory_after_loss(end, counters, placement))
            if counters.losses >= LOSSES:
                return _fail(end, counters, f"it lost its worker {LOSSES} times")
        case Outcome.PREEMPTED:
            counters = replace(counters, preemptions=past.preemptions + cost)
        case Outcome.OUT_OF_MEMORY:
            counters = replace(
                counters,
                memory_stops=past.memory_stops + 1,
                least_memory=2 * max(placement.reserved_memory, end.peak_memory or 0),
            )
            if placement.outgrew is not None:
                has = format_bytes(placement.outgrew)
                return _fail(end, counters, f"it needs more than the largest worker has ({has})")
            if counters.memory_stops >= MEMORY_STOPS:
                return _fail(end, counters, f"it ran out of memory {MEMORY_STOPS} times")
    return Decision(State.QUEUED, counters)


def _memory_after_loss(end: End, counters: RetryCounters, placement: Placement) -> int:
    """A job may have killed its worker: in a container, the kernel may kill all for one's memory.

    A lost attempt is `suspect` if its worker's last word was that memory was short.
    """
    reserved = placement.reserved_memory
    overdrawn = end.suspect and (end.peak_memory or 0) > reserved
    apart = overdrawn or counters.losses >= LOSSES_IN_COMPANY
    return max(
        counters.least_memory,
        2 * reserved if end.suspect else 0,
        placement.worker_memory if apart else 0,
    )


def _later(counters: RetryCounters, reason: str, delay: float) -> Decision:
    return Decision(State.NEW, counters, reason, retry_in=delay)


def _fail(end: End, counters: RetryCounters, reason: str) -> Decision:
    error = f"{end.error.rstrip('.')}; {reason}" if end.error else reason
    return Decision(State.FAILED, counters, reason, error)
