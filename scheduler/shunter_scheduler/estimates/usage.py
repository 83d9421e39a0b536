"""How much memory and CPU a type's jobs use."""

from statistics import median_high

import msgspec

from shunter_scheduler.estimates.history import Growth, Recent

PEAKS = 100
LOADS = 16
LEAST_CPU = 0.05
# Allocators and caches can move a process's peak by this much, however small the job. The more
# peaks there are, the more of that the highest already holds.
SLACK, LEAST_SLACK = 16 * 2**20, 2 * 2**20
SLACK_RUNS = 8  # after which it shrinks
# A peak over twice any other is an outlier once this many runs have not come near it.
OUTLIER_AFTER = 25
LEAST_LOADED = 4 * 2**20  # Less than this is the interpreter's own drift, not a cache.


class Memory(msgspec.Struct):
    """Peak bytes of one job. The upper value is the highest recent peak and a margin."""

    growth: Growth = msgspec.field(default_factory=Growth)
    recent: Recent = msgspec.field(default_factory=Recent)
    typical: float = 0.0
    highest: float = 0.0
    upper: float = 0.0
    announced: float = 0.0

    def add(self, size: float, peak: float) -> bool:
        """Records a peak, and says whether the estimates moved enough to matter."""
        self.recent.add(size, peak, PEAKS)
        refitted = self.growth.add(size, peak)
        due = refitted or self.growth.seen < 32 or self.growth.seen % 8 == 0
        if not due and peak <= self.highest * self.growth.at(size):
            return False
        factors = self.recent.relative_to(self.growth.curve)
        ranked = sorted(factors)
        if factors.index(ranked[-1]) >= OUTLIER_AFTER and ranked[-1] > 2 * ranked[-2]:
            ranked.pop()
        runs = len(ranked)
        self.typical, self.highest = ranked[runs // 2], ranked[-1]
        # The next record beats the last by more when the top is ragged and the runs are few.
        ragged = 1 - ranked[(runs - 1) * 3 // 4] / self.highest
        self.upper = upper = self.highest * min(1.01 + (0.1 + 10 * ragged) / runs, 2)
        if not refitted and abs(upper - self.announced) < 0.01 * upper:
            return False
        self.announced = upper
        return True

    def predict(self, size: float) -> tuple[float, float]:
        """Typical and upper bytes."""
        scale = self.growth.at(size)
        slack = max(SLACK * SLACK_RUNS / max(len(self.recent.values), SLACK_RUNS), LEAST_SLACK)
        return scale * self.typical, scale * self.upper * self.growth.doubt(size) + slack


class WarmMemory(msgspec.Struct):
    """What a type's process holds between jobs, and what it takes to load that."""

    recent: list[int] = []
    most: int = 0
    loading: tuple[float, float] | None = None
    """The size and passing peak of the last run that loaded much. Warm runs cannot refute it."""

    def add(self, size: float, peak: float, warm: int, loaded: int) -> bool:
        """Records a run, and says whether the estimates moved enough to matter."""
        self.recent.append(warm if warm > LEAST_LOADED else 0)
        del self.recent[:-PEAKS]
        before, self.most = self.most, max(self.recent)
        if loaded > max(SLACK, self.most / 10):
            self.loading = size, peak
            return True
        if not self.most:
            self.loading = None
        return self.most // LEAST_LOADED != before // LEAST_LOADED

    def add_to(self, jobs: Memory, size: float) -> tuple[float, float]:
        """Typical and upper bytes of a process in a job, whether it is new or warm."""
        typical, upper = jobs.predict(size)
        if self.loading:
            loaded_size, peak = self.loading
            upper = max(upper, typical + peak - jobs.predict(loaded_size)[0])
        return self.most + typical, self.most + upper


class Cpu(msgspec.Struct):
    """The number of CPUs that a job keeps busy."""

    growth: Growth = msgspec.field(default_factory=Growth)
    recent: Recent = msgspec.field(default_factory=Recent)
    load: float = 1.0

    def add(self, size: float, load: float) -> bool:
        """Records a load, and says whether the estimate moved enough to matter."""
        load = max(load, LEAST_CPU)
        self.recent.add(size, load, LOADS)
        refitted = self.growth.add(size, load)
        usual = median_high(self.recent.relative_to(self.growth.curve))
        if not refitted and abs(usual - self.load) < 0.1 * usual:
            return False
        self.load = usual
        return True

    def predict(self, size: float) -> float:
        # Load levels off at the job's number of threads, so its curve is not extrapolated.
        load = self.load * self.growth.at(min(size, self.growth.largest))
        # Coarse steps, so that two jobs measured at 1.02 still share two CPUs.
        return round(load * 2) / 2 if load > 0.85 else max(round(load * 20) / 20, LEAST_CPU)
