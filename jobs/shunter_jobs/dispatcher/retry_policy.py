"""What becomes of a job whose attempt did not succeed. Every way of starting again is bounded."""

import random
from dataclasses import dataclass

from msgspec.structs import replace

from shunter.limits import RETRIES_ASKED
from shunter.parsing.units import format_bytes
from shunter.protocol.spec import Options
from shunter.protocol.states import Outcome, State
from shunter.protocol.wire import End
from shunter_jobs.models import RetryCounters

CRASHES = 3
LOSSES = 5
MEMORY_STOPS = 10
LONGEST_BACKOFF_SECONDS = 3600


@dataclass(frozen=True)
class Circumstances:
    packed: bool = False
    reserved_memory: int = 0
    outgrew: int | None = None  # the memory of the largest worker, if it had all that and failed


@dataclass(frozen=True)
class Verdict:
    state: State
    setbacks: RetryCounters
    reason: str | None = None
    error: str = ""
    retry_in: float | None = None


def judge(end: End, options: Options, past: RetryCounters, facts: Circumstances) -> Verdict:
    retries = options.retries_after(end.raised)
    match end.outcome:
        case Outcome.CANCELLED:
            return Verdict(State.CANCELLED, past)
        case Outcome.FAILED | Outcome.TIMED_OUT if past.failures < retries:
            setbacks = replace(past, failures=past.failures + 1)
            return _later(setbacks, f"failed ({end.error}); will run again", backoff(past.failures))
        case Outcome.RETRY if past.retries_asked < RETRIES_ASKED:
            setbacks = replace(past, retries_asked=past.retries_asked + 1)
            delay = backoff(past.retries_asked) if end.retry_after is None else end.retry_after
            return _later(setbacks, "it asked to run again", delay)
        case Outcome.RETRY:
            return _fail(end, past, f"it asked to run again more than {RETRIES_ASKED} times")
        case Outcome.FAILED | Outcome.TIMED_OUT | Outcome.ABORTED:
            return Verdict(State.FAILED, past, error=end.error)
    if options.rerun_if_lost is False:
        return _fail(end, past, "it was not started again, since rerun_if_lost is off")
    return _after_interruption(end, past, facts)


def backoff(earlier_retries: int) -> float:
    """About a second, doubling each time. Jitter spreads out jobs that failed together."""
    seconds: float = min(2 ** min(earlier_retries, 32), LONGEST_BACKOFF_SECONDS)
    return seconds * random.uniform(0.75, 1.25)


def _after_interruption(end: End, past: RetryCounters, facts: Circumstances) -> Verdict:
    setbacks = replace(past, solo=True)
    match end.outcome:
        case Outcome.CRASHED:
            setbacks = replace(setbacks, crashes=past.crashes + 1)
            if setbacks.crashes >= CRASHES:
                return _fail(end, setbacks, f"its process died {CRASHES} times")
        case Outcome.LOST if not facts.packed:  # nobody knows which member of a pack was running
            setbacks = replace(setbacks, losses=past.losses + 1)
            if setbacks.losses >= LOSSES:
                return _fail(end, setbacks, f"it lost its worker {LOSSES} times")
        case Outcome.PREEMPTED:
            setbacks = replace(setbacks, preemptions=past.preemptions + 1)
        case Outcome.OUT_OF_MEMORY:
            setbacks = replace(
                setbacks,
                memory_stops=past.memory_stops + 1,
                least_memory=2 * max(facts.reserved_memory, end.peak_memory or 0),
            )
            if facts.outgrew is not None:
                has = format_bytes(facts.outgrew)
                return _fail(end, setbacks, f"it needs more than the largest worker has ({has})")
            if setbacks.memory_stops >= MEMORY_STOPS:
                return _fail(end, setbacks, f"it ran out of memory {MEMORY_STOPS} times")
    return Verdict(State.QUEUED, setbacks)


def _later(setbacks: RetryCounters, reason: str, delay: float) -> Verdict:
    return Verdict(State.NEW, setbacks, reason, retry_in=delay)


def _fail(end: End, setbacks: RetryCounters, reason: str) -> Verdict:
    error = f"{end.error.rstrip('.')}; {reason}" if end.error else reason
    return Verdict(State.FAILED, setbacks, reason, error)
