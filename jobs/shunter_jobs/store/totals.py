"""What is kept of a stretch of time. Totals add up, so a long period is the sum of short ones."""

import operator
from collections import Counter
from collections.abc import Callable, Iterable
from math import exp
from typing import Any

import msgspec
from msgspec import Struct

SHORTEST_WAIT = 0.001  # the lower edge of the first bin of waits
BINS_PER_FOLD = 10  # for each factor of e, which puts a percentile within about 5%
MOST_FAILURES = 20  # kinds kept for one period; the rarest are dropped


class Failure(Struct):
    """Jobs of one type whose errors differ only in their details."""

    type: str
    count: int
    job: int  # one of them
    error: str


class Totals(Struct, omit_defaults=True):
    # Of the jobs that succeeded or failed in the period. Times are seconds.
    jobs: int = 0
    failed: int = 0
    wait: float = 0
    weighted_wait: float = 0
    priorities: float = 0
    longest_wait: float = 0
    waits: dict[int, int] = {}  # jobs in each bin
    slowdown: float = 0
    tardiness: float = 0
    failures: dict[str, Failure] = {}
    first_end: float = 0
    last_end: float = 0
    first_attempt: int = 0  # their last attempts lie between these ids
    last_attempt: int = 0
    # Of the jobs that ended in any way. Only a success in time meets a deadline.
    deadlines: int = 0
    deadline_misses: int = 0
    cancelled: int = 0  # of those with a deadline
    first_cancelled: int = 0  # their ids lie between these
    last_cancelled: int = 0
    # Of the jobs that were submitted in the period.
    submitted: int = 0
    # Of the jobs that became ready in the period, and have ended since.
    arrivals: int = 0
    arrivals_weighted_wait: float = 0
    arrivals_priorities: float = 0
    first_arrival: float = 0
    last_start: float = 0
    # Of the fleet and the queues, which are looked at every few seconds.
    samples: int = 0
    cpus: float = 0
    cpus_used: float = 0
    gpus: float = 0
    gpus_used: float = 0
    memory: float = 0
    memory_used: float = 0
    depth: dict[str, float] = {}  # the most in each channel
    oldest_wait: dict[str, float] = {}

    def add(self, other: "Totals") -> None:
        for name in self.__struct_fields__:
            if theirs := getattr(other, name):
                ours = getattr(self, name)
                setattr(
                    self, name, _MERGE.get(name, operator.add)(ours, theirs) if ours else theirs
                )

    def withdraw(self, other: "Totals") -> None:
        """Undo `add`, except that extremes and bounds stay as wide as they were."""
        for name in self.__struct_fields__:
            if name not in _MERGE:
                setattr(self, name, max(getattr(self, name) - getattr(other, name), 0))
        self.waits = dict(Counter(self.waits) - Counter(other.waits))
        gone = {key: failure.count for key, failure in other.failures.items()}
        self.failures = {
            key: msgspec.structs.replace(failure, count=left)
            for key, failure in self.failures.items()
            if (left := failure.count - gone.get(key, 0)) > 0
        }

    @property
    def mean_wait(self) -> float | None:
        return _part(self.wait, self.jobs)

    @property
    def p95_wait(self) -> float | None:
        seen = 0
        for number, count in sorted(self.waits.items()):
            seen += count
            if seen >= 0.95 * self.jobs:
                return min(SHORTEST_WAIT * exp((number + 0.5) / BINS_PER_FOLD), self.longest_wait)
        return None

    @property
    def cpu_utilisation(self) -> float | None:
        return _part(self.cpus_used, self.cpus)

    @property
    def gpu_utilisation(self) -> float | None:
        return _part(self.gpus_used, self.gpus)

    @property
    def memory_utilisation(self) -> float | None:
        return _part(self.memory_used, self.memory)


encode = msgspec.json.encode
decode = msgspec.json.Decoder(Totals).decode


def total(parts: Iterable[Totals]) -> Totals:
    whole = Totals()
    for part in parts:
        whole.add(part)
    return whole


def _part(amount: float, whole: float) -> float | None:
    return amount / whole if whole else None


def _by_key(merge: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda ours, theirs: (
        ours | {key: merge(ours[key], new) if key in ours else new for key, new in theirs.items()}
    )


def _commonest(ours: dict[str, Failure], theirs: dict[str, Failure]) -> dict[str, Failure]:
    merged = _by_key(lambda old, new: msgspec.structs.replace(new, count=old.count + new.count))
    ranked = sorted(merged(ours, theirs).items(), key=lambda item: -item[1].count)
    return dict(ranked[:MOST_FAILURES])


# Every other field is summed.
_MERGE: dict[str, Callable[[Any, Any], Any]] = {
    "longest_wait": max,
    "waits": _by_key(operator.add),
    "failures": _commonest,
    "first_end": min,
    "last_end": max,
    "first_attempt": min,
    "last_attempt": max,
    "first_cancelled": min,
    "last_cancelled": max,
    "first_arrival": min,
    "last_start": max,
    "depth": _by_key(max),
    "oldest_wait": _by_key(max),
}
