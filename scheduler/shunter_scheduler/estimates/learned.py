"""All that is known about one job type. This is what is saved."""

from statistics import median

import msgspec

from shunter_scheduler.estimates.curves import describe
from shunter_scheduler.estimates.outgrown import Outgrown
from shunter_scheduler.estimates.timing import RunTime
from shunter_scheduler.estimates.usage import Cpu, Memory, WarmMemory
from shunter_scheduler.estimates.values import KNOWN_AFTER, Declared, Estimate, Sample, Summary

PREDICTIONS = 50
LEAST_JUDGED = 5  # predictions; among fewer, one slow first run decides the median
LEAST_PEAK = 8 * 2**20  # A pack may load more than any one member added.
OWNERS = 16


class Learned(msgspec.Struct):
    samples: int = 0
    declared: Declared = Declared()
    """What the latest job declared."""
    declared_time: RunTime = msgspec.field(default_factory=RunTime)
    undeclared_time: RunTime = msgspec.field(default_factory=RunTime)
    memory: Memory = msgspec.field(default_factory=Memory)
    warm: WarmMemory = msgspec.field(default_factory=WarmMemory)
    cpu: Cpu = msgspec.field(default_factory=Cpu)
    limits: Outgrown = msgspec.field(default_factory=Outgrown)
    predictions: list[tuple[float, float, float]] = []
    """Typical, upper and actual seconds, oldest first."""
    starts_with_guess: bool = False
    """Nothing was known or declared for the oldest prediction, so it is not judged."""
    of_owners: dict[str, "Learned"] = {}
    """What only one user's word or failures show, which holds for that user alone. Latest last."""

    @property
    def is_known(self) -> bool:
        return bool(self.samples) or any(own.samples for own in self.of_owners.values())

    def of_owner(self, user: str | int) -> "Learned":
        own = self.of_owners.pop(str(user), None) or Learned()
        self.of_owners[str(user)] = own
        if len(self.of_owners) > OWNERS:
            del self.of_owners[next(iter(self.of_owners))]
        return own

    def timing(self, declared: float | None) -> RunTime:
        return self.declared_time if declared else self.undeclared_time

    def seconds(self, size: float, declared: float | None) -> tuple[float, float] | None:
        """Typical and upper seconds, or None if neither history nor declaration tells."""
        timing = self.timing(declared)
        if timing.growth.seen:
            return timing.predict(size, declared)
        if declared is not None:
            return declared, declared
        if self.declared_time.by_declared:
            return self.declared_time.predict(size, next(reversed(self.declared_time.by_declared)))
        return None

    def recent_seconds(self, size: float, declared: float | None) -> list[float]:
        """The run times that `seconds` rests on, newest first."""
        timing = self.timing(declared)
        if timing.growth.seen:
            return timing.recent(size, declared)
        known = self.seconds(size, declared)
        return [known[0]] if known else []

    def add(self, sample: Sample, expected: Estimate) -> bool:
        """Learns from an attempt, and says whether the estimates moved enough to matter."""
        size, seconds = sample.size, sample.seconds
        # An attempt that was cut short in a new process could not tell how much it had loaded.
        unreported = 0 if sample.complete else max(0, self.warm.most - sample.warm_memory)
        added = sample.memory or 0
        peak = max(added - sample.loaded_memory - unreported, min(added, LEAST_PEAK))
        total = peak + sample.warm_memory + unreported
        declared = sample.declared.seconds
        self.declared = sample.declared
        moved = False
        if sample.complete:
            # Becoming known is news, even if the figures stay as they were.
            moved = self.limits.add_success(size, total) or self.samples < KNOWN_AFTER
            self.samples += sample.count
            if len(self.predictions) in (0, PREDICTIONS):
                self.starts_with_guess = not self.predictions and declared is None
            self.predictions.append((expected.seconds, expected.seconds_upper, seconds))
            del self.predictions[:-PREDICTIONS]
            if sample.cpu_seconds is not None:
                moved |= self.cpu.add(size, sample.cpu_seconds / seconds)
        # An attempt that was cut short is news only where it used more than was expected.
        if sample.complete or seconds > expected.seconds:
            moved |= self.timing(declared).add(size, seconds, declared)
        if peak and (sample.complete or total > expected.memory):
            moved |= self.memory.add(size, peak)
            moved |= self.warm.add(size, peak, sample.warm_memory, sample.loaded_memory)
        return moved

    def typical_size(self) -> float:
        return median(self.timing(self.declared.seconds).overall.sizes or [0.0])

    def summary(self, type: str, estimate: Estimate) -> Summary:
        judged = self.predictions[1:] if self.starts_with_guess else self.predictions
        errors = [abs(typical - actual) / actual for typical, _, actual in judged]
        within = [actual <= upper for _, upper, actual in judged]
        peaks = self.memory.recent.values
        time_growth = describe(self.timing(self.declared.seconds).growth.curve)
        return Summary(
            type=type,
            samples=self.samples,
            time_growth=time_growth if self.samples else "unknown",
            memory_growth=describe(self.memory.growth.curve) if peaks else "unknown",
            typical_size=self.typical_size(),
            estimate=estimate,
            median_error=median(errors) if len(errors) >= LEAST_JUDGED else None,
            within_upper=sum(within) / len(within) if within else None,
            memory_declared=self.declared.memory,
            memory_used=int(max(peaks)) + self.warm.most if peaks else None,
            recent=[(typical, actual) for typical, _, actual in judged],
            warm_memory=self.warm.most,
        )
