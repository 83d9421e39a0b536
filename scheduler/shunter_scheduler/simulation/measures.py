"""How well jobs were served. The same measures judge a simulation and a real period."""

from bisect import bisect_right
from collections.abc import Sequence
from math import ceil
from statistics import fmean

from msgspec import Struct

from shunter.parsing.units import format_duration
from shunter.protocol.spec import DEFAULT_PRIORITY

SLOWDOWN_FLOOR = 10.0  # seconds; the usual threshold in the literature on batch scheduling
BURST_SPAN = 0.01  # the burst is the busiest such part of the period
ON_TIME = 1e-3


class Record(Struct, gc=False):
    """One job that ran. Times are seconds from any origin."""

    ready: float  # when it could first have started
    start: float
    end: float
    priority: int = DEFAULT_PRIORITY
    deadline: float | None = None
    cpus: float = 1.0
    gpus: int = 0
    slowed: float = 0.0  # the part of its time after the start that it waited for a CPU
    failed: bool = False  # which misses its deadline, however early it ended


class Measures(Struct, frozen=True):
    """Times are seconds, and utilisation is from 0 to 1."""

    jobs: int = 0
    mean_wait: float = 0.0
    weighted_wait: float = 0.0  # by priority
    p95_wait: float = 0.0
    longest_wait: float = 0.0
    bounded_slowdown: float = 1.0
    deadlines: int = 0
    deadline_misses: int = 0
    weighted_tardiness: float = 0.0
    cpu_utilisation: float | None = None
    gpu_utilisation: float | None = None
    burst_jobs: int = 0  # that arrived in the busiest hundredth of the period
    burst_wait: float = 0.0  # their mean wait, weighted by priority
    burst_cleared: float = 0.0  # from its first arrival to its last start

    def readable(self) -> dict[str, str]:
        """Labels and values for a table."""
        return {
            "Jobs": f"{self.jobs:,}",
            "Mean wait": format_duration(self.mean_wait),
            "Mean wait, by priority": format_duration(self.weighted_wait),
            "95th percentile wait": format_duration(self.p95_wait),
            "Longest wait": format_duration(self.longest_wait),
            "Bounded slowdown": f"{self.bounded_slowdown:.1f}",
            "Deadlines missed": f"{self.deadline_misses:,} of {self.deadlines:,}",
            "CPU utilisation": _percent(self.cpu_utilisation),
            "GPU utilisation": _percent(self.gpu_utilisation),
            "Busiest burst: jobs": f"{self.burst_jobs:,}",
            "Busiest burst: wait, by priority": format_duration(self.burst_wait),
            "Busiest burst: all started after": format_duration(self.burst_cleared),
        }


def measure(records: Sequence[Record], cpus: float = 0, gpus: float = 0) -> Measures:
    """`cpus` and `gpus` are the fleet's, on average from the first arrival to the last end."""
    if not records:
        return Measures()
    waits = sorted(map(_wait, records))
    lateness = [(r.end - r.deadline, r) for r in records if r.deadline is not None]
    span = max(r.end for r in records) - min(r.ready for r in records)
    burst = _busiest(records, span * BURST_SPAN)
    return Measures(
        jobs=len(records),
        mean_wait=fmean(waits),
        weighted_wait=_weighted_wait(records),
        p95_wait=waits[ceil(0.95 * len(waits)) - 1],
        longest_wait=waits[-1],
        bounded_slowdown=fmean(
            max(1, (r.end - r.ready) / max(_runtime(r), SLOWDOWN_FLOOR)) for r in records
        ),
        deadlines=len(lateness),
        deadline_misses=sum(late > ON_TIME or r.failed for late, r in lateness),
        weighted_tardiness=sum(max(late, 0.0) * r.priority for late, r in lateness),
        cpu_utilisation=_part(sum(r.cpus * _runtime(r) for r in records), cpus * span),
        gpu_utilisation=_part(sum(r.gpus * (r.end - r.start) for r in records), gpus * span),
        burst_jobs=len(burst),
        burst_wait=_weighted_wait(burst),
        burst_cleared=max(r.start for r in burst) - burst[0].ready,
    )


def _wait(record: Record) -> float:
    return max(record.start - record.ready, 0.0) + record.slowed


def _runtime(record: Record) -> float:
    return record.end - record.start - record.slowed


def _weighted_wait(records: Sequence[Record]) -> float:
    return fmean([_wait(r) for r in records], [r.priority for r in records])


def _busiest(records: Sequence[Record], seconds: float) -> list[Record]:
    ordered = sorted(records, key=lambda record: record.ready)
    times = [record.ready for record in ordered]
    counts = [bisect_right(times, time + seconds, n) - n for n, time in enumerate(times)]
    first = counts.index(max(counts))
    return ordered[first : first + counts[first]]


def _part(used: float, available: float) -> float | None:
    return used / available if available > 0 else None


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"
