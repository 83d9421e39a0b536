"""The demo's load. It is planned in seconds, and sized in bytes by this machine's speed."""

import random
import time
from collections.abc import Mapping
from dataclasses import dataclass

from shunter_site.demo.work import FILES, TYPES

BUSY_SECONDS = 6.5  # of work for each CPU
REPORTS = 30
DEADLINE_SECONDS = 1.0
_SECOND_BURST = 0.35  # how far into the round it comes
_SAMPLE_BYTES = 200_000


@dataclass(frozen=True)
class Sort:
    seconds: float  # on average
    priorities: range
    deadline: float | None = None


# People choose priorities, so they overlap: some bulk work outranks some reports.
SORTS = {
    "compress": Sort(0.5, range(1, 7)),
    "index": Sort(0.25, range(3, 10)),
    "report": Sort(0.05, range(4, 11), DEADLINE_SECONDS),
}


@dataclass(frozen=True)
class Arrival:
    at: float
    type: str
    priority: int
    first: int
    length: int

    def submit(self) -> int:
        options = TYPES[self.type].options(
            priority=self.priority, deadline=SORTS[self.type].deadline
        )
        return options.submit(self.first, self.length).id


Speeds = Mapping[str, float]  # bytes a second, by type


def sample_speeds() -> Speeds:
    speeds = {}
    for name, function in TYPES.items():
        began = time.perf_counter()
        function(0, _SAMPLE_BYTES)
        speeds[name] = _SAMPLE_BYTES / (time.perf_counter() - began)
    return speeds


def practice(speeds: Speeds, cpus: int) -> list[Arrival]:
    """A few jobs of each type, all at once, for Shunter to learn from."""
    draw = random.Random(0)
    return [
        _arrival(draw, speeds, name, 0, scale)
        for scale in (0.3, 0.9, 0.5, 0.7, 1.2)
        for name in SORTS
        for _ in range((cpus + 1) // 2)
    ]


def plan(speeds: Speeds, cpus: int) -> list[Arrival]:
    """Bulk work in two bursts, and reports all the while."""
    draw = random.Random(1)
    times = {"report": [draw.uniform(0.02, 0.85) for _ in range(REPORTS)]}
    for_each_bulk_type = (cpus * BUSY_SECONDS - REPORTS * SORTS["report"].seconds) / 2
    for name in ("compress", "index"):
        count = round(for_each_bulk_type / SORTS[name].seconds)
        times[name] = [_SECOND_BURST * (n % 2) for n in range(count)]
    arrivals = [
        _arrival(draw, speeds, name, share * BUSY_SECONDS, draw.uniform(0.6, 1.4))
        for name, shares in times.items()
        for share in shares
    ]
    draw.shuffle(arrivals)
    return sorted(arrivals, key=lambda arrival: arrival.at)


def _arrival(draw: random.Random, speeds: Speeds, name: str, at: float, scale: float) -> Arrival:
    sort = SORTS[name]
    length = max(1, round(scale * sort.seconds * speeds[name]))
    return Arrival(at, name, draw.choice(sort.priorities), int(draw.random() * len(FILES)), length)
