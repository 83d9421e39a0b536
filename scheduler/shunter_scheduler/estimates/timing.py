"""How long a type's jobs take."""

import msgspec

from shunter_scheduler.estimates.curves import Curve
from shunter_scheduler.estimates.history import Growth, Recent

RUNS = 24
DECLARATIONS = 12
# Runs come in streaks, so each counts for less than the one after it.
WEIGHTS = [0.75**age for age in range(RUNS)]
# A little above the median: short runs end first, so the latest results lean short.
TYPICAL_SHARE = 0.6
TYPICAL = [TYPICAL_SHARE * sum(WEIGHTS[:runs]) for runs in range(RUNS + 1)]


class Pace(Recent):
    """Recent runs, reduced to the factors by which they stand above the growth curve."""

    typical: float = 1.0
    upper: float = 1.0
    slowest: float = 1.0
    announced: tuple[float, float] = (0.0, 0.0)

    def settle(self, curve: Curve | None) -> bool:
        """Updates the factors, and says whether they moved enough to matter."""
        factors = self.relative_to(curve)
        runs = len(factors)
        ranked = sorted(zip(factors, WEIGHTS, strict=False))
        left = TYPICAL[runs]
        for typical, weight in ranked:  # noqa: B007
            left -= weight
            if left <= 0:
                break
        if curve and abs(typical - 1) < ranked[runs * 3 // 4][0] - ranked[runs // 4][0] < 0.5:
            typical = 1.0  # Within the usual scatter, the curve knows better than a few runs.
        self.typical, self.slowest = typical, ranked[-1][0]
        # One slow run in a full record is an outlier, unless it may be the start of a streak.
        high = ranked[-2][0] if runs == RUNS else self.slowest
        self.upper = upper = max(high, typical, factors[0]) * (1 + 1 / runs)
        was_typical, was_upper = self.announced
        if 0.8 * typical < was_typical < 1.25 * typical and 0.8 * upper < was_upper < 1.5 * upper:
            return False
        self.announced = (typical, upper)
        return True


class RunTime(msgspec.Struct):
    """Learns run time as a multiple of the declared time, or in seconds where none is declared.

    Jobs that declare the same time tend to be the same work, so each recent declaration has a
    pace of its own. A new declaration goes by the pace of them all.
    """

    growth: Growth = msgspec.field(default_factory=Growth)
    overall: Pace = msgspec.field(default_factory=Pace)
    by_declared: dict[float, Pace] = {}

    def add(self, size: float, seconds: float, declared: float | None) -> bool:
        """Records a run, and says whether the estimates moved enough to matter."""
        value = seconds / _unit(declared)
        paces = [self.overall]
        if declared:
            pace = self.by_declared.pop(declared, None) or Pace(announced=self.overall.announced)
            self.by_declared[declared] = pace
            if len(self.by_declared) > DECLARATIONS:
                del self.by_declared[next(iter(self.by_declared))]
            paces.append(pace)
        for pace in paces:
            pace.add(size, value, RUNS)
        if moved := self.growth.add(size, value):
            paces = [self.overall, *self.by_declared.values()]
        for pace in paces:
            moved |= pace.settle(self.growth.curve)
        return moved

    def predict(self, size: float, declared: float | None) -> tuple[float, float]:
        """Typical and upper seconds."""
        pace = self._pace(declared)
        scale = self.growth.at(size) * _unit(declared)
        typical, upper = scale * pace.typical, scale * pace.upper * self.growth.doubt(size)
        if declared and scale * pace.slowest <= declared < upper:
            upper = max(typical, declared)  # The declared time has held as a limit so far.
        return typical, upper

    def recent(self, size: float, declared: float | None) -> list[float]:
        """What recent runs would have taken with this size and declaration, newest first."""
        scale = self.growth.at(size) * _unit(declared)
        return [scale * factor for factor in self._pace(declared).relative_to(self.growth.curve)]

    def _pace(self, declared: float | None) -> Pace:
        return self.by_declared.get(declared, self.overall) if declared else self.overall


def _unit(declared: float | None) -> float:
    """What times are counted in. The floor keeps a tiny declaration from making them infinite."""
    return max(declared or 1.0, 1e-9)
