"""What a worker has promised to the offers that it admitted."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from shunter.limits import MIB
from shunter.protocol.wire import Offer, Resources

_CPU_CRUMB = 0.01
_MEMORY_CRUMB = 8 * MIB


@dataclass(frozen=True)
class Readings:
    """The monitor's latest view of the machine and the jobs."""

    cpus_taken: float = 0.0  # by load from outside
    memory_taken: int = 0
    cpus_used: float = 0.0
    memory_used: int = 0
    memory_of: Mapping[int, int] = field(default_factory=dict)  # by running offer
    short_of_memory: bool = False
    gpu_load: float | None = None


class ResourceLedger:
    def __init__(self, slots: int, capacity: Resources) -> None:
        self.slots = slots
        self.capacity = capacity
        self.readings = Readings()
        self._needs: dict[int, Resources] = {}  # by offer, or by shared process
        self._offers_in: Counter[int] = Counter()

    def reserve(self, offer: Offer) -> None:
        self._needs[slot := offer.process or offer.id] = offer.needs
        self._offers_in[slot] += 1

    def release(self, offer: Offer) -> None:
        self._offers_in[slot := offer.process or offer.id] -= 1
        if not self._offers_in[slot]:
            del self._needs[slot], self._offers_in[slot]

    def holds(self, process: int) -> bool:
        return process in self._needs

    def fits(self, offer: Offer) -> bool:
        if self.holds(offer.process):
            return True
        needs = offer.needs
        # CPU is elastic, and an idle worker that refused for load might refuse for ever.
        any_cpu_will_do = offer.over_cpu or not self._needs
        return (
            len(self._needs) < self.slots
            and (any_cpu_will_do or needs.cpus <= self._free_cpus() + _CPU_CRUMB)
            and needs.memory <= self._free_memory()
            and all(count <= self._free(name) for name, count in needs.named.items())
        )

    @property
    def unplanned_memory(self) -> int:
        """Taken by load from outside, and by jobs beyond their reservations."""
        used = self.readings.memory_of
        over = (max(0, used.get(offer, 0) - needs.memory) for offer, needs in self._needs.items())
        return self.readings.memory_taken + sum(over)

    @property
    def full(self) -> bool:
        return (
            len(self._needs) >= self.slots
            or (bool(self._needs) and self._free_cpus() < _CPU_CRUMB)
            or self._free_memory() < _MEMORY_CRUMB
        )

    def _free_cpus(self) -> float:
        reserved = sum(needs.cpus for needs in self._needs.values())
        return self.capacity.cpus - self.readings.cpus_taken - reserved

    def _free_memory(self) -> int:
        reserved = sum(needs.memory for needs in self._needs.values())
        return self.capacity.memory - self.unplanned_memory - reserved

    def _free(self, name: str) -> int:
        reserved = sum(needs.named.get(name, 0) for needs in self._needs.values())
        return self.capacity.named.get(name, 0) - reserved
