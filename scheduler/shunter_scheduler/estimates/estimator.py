"""Estimates for every job type."""

from collections.abc import Mapping
from math import exp, log

import msgspec

from shunter_scheduler.estimates.values import Declared, Estimate, Sample, Summary


class _Type(msgspec.Struct):
    samples: int = 0
    level: float = 0.0
    spread: float = 0.5
    peak: int = 0
    announced: float = 0.0
    failed: tuple[float, int] | None = None


class Estimator:
    def __init__(self, saved: Mapping[str, bytes] = {}) -> None:
        self._types = {k: msgspec.json.decode(v, type=_Type) for k, v in saved.items()}
        self._versions: dict[str, int] = {}
        self._changed: set[str] = set()
        self._level = 0.0

    def observe(self, type: str, sample: Sample, user: str | int | None = None) -> None:
        known = self._types.setdefault(type, _Type())
        value = log(max(sample.seconds, 1e-6))
        known.peak = max(known.peak, sample.memory or 0)
        self._changed.add(type)
        if not sample.complete:
            return
        if known.samples:
            known.spread += 0.1 * (abs(value - known.level) - known.spread)
        known.samples += 1
        known.level += max(0.4, 1 / known.samples) * (value - known.level)
        self._level += 0.05 * (value - self._level)
        if known.samples == 1 or abs(known.level - known.announced) > 0.25:
            known.announced = known.level
            self._versions[type] = self.version(type) + 1

    def estimate(
        self, type: str, size: float, declared: Declared, user: str | int | None = None
    ) -> Estimate:
        known = self._types.get(type) or _Type()
        seconds = exp(known.level if known.samples else self._level)
        if not known.samples and declared.seconds is not None:
            seconds = declared.seconds
        return Estimate(
            seconds,
            seconds * exp(2 * known.spread),
            known.peak,
            max(int(known.peak * 1.1), declared.memory or 0),
            1.0 if declared.cpus is None else declared.cpus,
            known.samples,
        )

    def version(self, type: str) -> int:
        return self._versions.get(type, 0)

    def reset(self, type: str) -> None:
        self._types[type] = _Type()
        self._versions[type] = self.version(type) + 1
        self._changed.add(type)

    def changed(self) -> dict[str, bytes]:
        changed, self._changed = self._changed, set()
        return {type: msgspec.json.encode(self._types[type]) for type in changed}

    def summary(self, type: str) -> Summary:
        estimate = self.estimate(type, 0, Declared())
        return Summary(
            type, estimate.samples, "constant", "constant", 0, estimate, None, None, None, None, []
        )

    def observe_failure_alone(self, type: str, size: float, worker_memory: int) -> None:
        self._types.setdefault(type, _Type()).failed = (size, worker_memory)
        self._versions[type] = self.version(type) + 1
        self._changed.add(type)

    def too_large(self, type: str, size: float) -> int | None:
        known = self._types.get(type)
        return known.failed[1] if known and known.failed and size >= known.failed[0] else None
