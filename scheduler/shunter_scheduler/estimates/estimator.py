"""Estimates for every job type."""

from collections.abc import Mapping

import msgspec

from shunter_scheduler.estimates.learned import Learned
from shunter_scheduler.estimates.priors import FIRST_MEMORY, Priors
from shunter_scheduler.estimates.values import Declared, Estimate, Sample, Summary

# Bounds that keep the arithmetic finite and every result within a database's 64-bit integer.
SMALLEST, LARGEST = 1e-9, 1e18
LONGEST = 1e9

_UNKNOWN = Learned()


class Estimator:
    """Learns from attempts as they end. `saved` is what `changed()` returned in an earlier life."""

    def __init__(self, saved: Mapping[str, bytes] = {}) -> None:
        self._learned = {
            type: msgspec.json.decode(data, type=Learned) for type, data in saved.items()
        }
        self._changed: set[str] = set()
        # Versions come from one counter, so a type's still rises as it leaves the priors.
        self._latest_version = self._priors_version = 0
        self._versions: dict[str, int] = {}
        self._priors = Priors()
        for _, learned in sorted(self._learned.items()):
            if learned.predictions:
                peaks = learned.memory.recent.values
                self._priors.add_type(learned.predictions[-1][2], peaks[0] if peaks else None)

    def observe(self, type: str, sample: Sample, user: str | int | None = None) -> None:
        learned = self._edit(type)
        sample = _cleaned(sample)
        expected = self.estimate(type, sample.size, sample.declared, user)
        if sample.complete:
            moved = not learned.is_known and self._priors.add_type(sample.seconds, sample.memory)
            if (user is not None and self._priors.add_run(user, sample.seconds)) or moved:
                self._priors_version = self._next_version()
        declared, moved = sample.declared, False
        if user is not None and (declared.own_size or declared.own_seconds):
            moved = learned.of_owner(user).add(sample, expected)
            # Others learn only what was measured.
            sample = msgspec.structs.replace(sample, declared=Declared(None, declared.memory))
        elif sample.complete and (own := learned.of_owners.get(str(user))):
            moved = own.limits.add_success(sample.size, (sample.memory or 0) + sample.warm_memory)
        if user is None or not declared.own_size:
            moved |= learned.add(sample, expected)
        if moved:
            self._versions[type] = self._next_version()

    def estimate(
        self, type: str, size: float, declared: Declared, user: str | int | None = None
    ) -> Estimate:
        learned = self._learned.get(type, _UNKNOWN)
        size = _bounded(size)
        timed = self._timed_by(type, declared, user)
        seconds, upper = timed.seconds(size, declared.seconds) or self._priors.seconds(user)
        if declared.own_size and timed.memory.upper:
            learned = timed
        memory: float
        memory_upper: float
        if learned.memory.upper:
            memory, memory_upper = learned.warm.add_to(learned.memory, size)
        elif declared.memory is not None:
            memory = memory_upper = declared.memory
        elif learned.samples:  # Its jobs end too soon to be measured.
            memory = memory_upper = FIRST_MEMORY
        else:
            memory, memory_upper = self._priors.memory()
        return Estimate(
            min(seconds, LONGEST),
            min(upper, LONGEST),
            int(min(memory, LARGEST)),
            max(int(min(memory_upper, LARGEST)), declared.memory or 0),
            learned.cpu.predict(size) if declared.cpus is None else declared.cpus,
            max(learned.samples, timed.samples),
        )

    def recent_seconds(
        self, type: str, size: float, declared: Declared, user: str | int | None = None
    ) -> list[float]:
        """What the type's recent runs would have taken as such a job, newest first."""
        return self._timed_by(type, declared, user).recent_seconds(_bounded(size), declared.seconds)

    def version(self, type: str) -> int:
        """A number that rises when the type's estimates have moved enough to matter."""
        own = self._versions.get(type, 0)
        return own if self._learned.get(type, _UNKNOWN).is_known else max(own, self._priors_version)

    def reset(self, type: str) -> None:
        self._learned[type] = Learned()
        self._changed.add(type)
        self._versions[type] = self._next_version()

    def changed(self) -> dict[str, bytes]:
        """The JSON of each type that has changed since the last call."""
        changed, self._changed = self._changed, set()
        return {type: msgspec.json.encode(self._learned[type]) for type in sorted(changed)}

    def summary(self, type: str) -> Summary:
        learned = self._learned.get(type, _UNKNOWN)
        user = None
        if learned.is_known and not learned.samples:  # every job so far declared its size
            user, learned = max(learned.of_owners.items(), key=lambda each: each[1].samples)
        estimate = self.estimate(type, learned.typical_size(), learned.declared, user)
        return learned.summary(type, estimate)

    def observe_failure_alone(
        self, type: str, size: float, worker_memory: int, user: str | int | None = None
    ) -> None:
        """Records that a job ran out of memory with a worker to itself.

        One user's failures have only that user's jobs rejected.
        """
        learned = self._edit(type)
        limits = learned.limits
        if user is not None:
            limits = learned.of_owner(user).limits
            limits.largest_success = limits.largest_success or learned.limits.largest_success
            learned.limits.largest_success = None
        limits.add_failure(_bounded(size), worker_memory)
        self._versions[type] = self._next_version()

    def too_large(self, type: str, size: float, user: str | int | None = None) -> int | None:
        """The most worker memory with which a job of this type and no greater size has failed."""
        learned, size = self._learned.get(type, _UNKNOWN), _bounded(size)
        own = learned.of_owners.get(str(user))
        return (own.limits.too_large(size) if own else None) or learned.limits.too_large(size)

    def _timed_by(self, type: str, declared: Declared, user: str | int | None) -> Learned:
        learned = self._learned.get(type, _UNKNOWN)
        own = (
            learned.of_owners.get(str(user)) if declared.own_size or declared.own_seconds else None
        )
        return own if own and (own.samples or own.memory.upper) else learned

    def _edit(self, type: str) -> Learned:
        self._changed.add(type)
        if type not in self._learned:
            self._learned[type] = Learned()
        return self._learned[type]

    def _next_version(self) -> int:
        self._latest_version += 1
        return self._latest_version


def _bounded(number: float) -> float:
    """Zero for anything too small to compute with, or not a number."""
    return (number if number < LARGEST else LARGEST) if number >= SMALLEST else 0.0


def _cleaned(sample: Sample) -> Sample:
    """The sample within bounds, and as it would have been on an uncrowded worker."""
    seconds = _bounded(sample.seconds) or SMALLEST
    cpu = None if sample.cpu_seconds is None else _bounded(sample.cpu_seconds)
    if wait := _bounded(sample.cpu_wait):
        # The wait is summed over threads, which wait side by side.
        threads = max(1.0, (wait + (cpu or 0.0)) / seconds)
        seconds = max(seconds - wait / threads, seconds / 100)
    return msgspec.structs.replace(
        sample,
        size=_bounded(sample.size),
        seconds=seconds,
        memory=int(_bounded(sample.memory or 0)) or None,
        cpu_seconds=cpu,
        warm_memory=int(_bounded(sample.warm_memory)),
        loaded_memory=int(_bounded(sample.loaded_memory)),
    )
