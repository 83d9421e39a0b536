from dataclasses import dataclass
from typing import Self

from django.conf import settings


@dataclass(frozen=True)
class Timing:
    """Every period of recovery follows from how long a silent worker is waited for."""

    lost_after: float

    @classmethod
    def from_settings(cls) -> Self:
        return cls(getattr(settings, "SHUNTER_LOST_AFTER", 20.0))

    @property
    def heartbeat(self) -> float:
        return self.lost_after / 10

    @property
    def longest_gap(self) -> float:
        """A probe that takes longer, or follows the last one later, shows a gap in hearing."""
        return self.lost_after / 4

    @property
    def lease(self) -> float:
        return self.lost_after / 2
