"""How fast the jobs that yield run. The worker and the simulator both go by this."""

from collections.abc import Iterable, Iterator

LEAST_SPEED = 0.01  # so that every job makes progress, and answers its peers
_ROUNDING = 1e-6


def speeds(spare_cpus: float, wanted: Iterable[float]) -> Iterator[float]:
    """Hands out spare CPUs in turn. Jobs for which it yields nothing get the least speed."""
    for cpus in wanted:
        if spare_cpus <= _ROUNDING:
            return
        speed = min(LEAST_SPEED + spare_cpus / (cpus or _ROUNDING), 1.0)
        spare_cpus -= (speed - LEAST_SPEED) * cpus
        yield speed
