"""The bounded record of past values that every estimate is made from."""

from math import log

import msgspec

from shunter_scheduler.estimates.curves import Curve, Point, fit

BANDS = 12
POINTS_PER_BAND = 4
LONGEST_BETWEEN_FITS = 128
FORGOTTEN_AFTER = 10_000


class Recent(msgspec.Struct):
    """The latest values and their sizes, newest first."""

    sizes: list[float] = []
    values: list[float] = []

    def add(self, size: float, value: float, keep: int) -> None:
        self.sizes.insert(0, size)
        self.values.insert(0, value)
        del self.sizes[keep:], self.values[keep:]

    def relative_to(self, curve: Curve | None) -> list[float]:
        """The values with the effect of size taken out."""
        if curve is None:
            return self.values
        return [value / curve.at(size) for size, value in zip(self.sizes, self.values, strict=True)]


class Growth(msgspec.Struct):
    """A curve kept up to date, and the samples that it rests on.

    It keeps the newest few in each band of sizes, so a flood of small jobs does not erase what
    the rare large ones showed.
    """

    curve: Curve | None = None
    points: list[tuple[float, float, int]] = []
    """Size, value and the sample's number, oldest first."""
    seen: int = 0
    next_fit: int = 0
    largest: float = 0.0

    def at(self, size: float) -> float:
        return self.curve.at(size) if self.curve else 1.0

    def doubt(self, size: float) -> float:
        """The factor by which to widen an upper value for a size beyond those seen."""
        return (size / self.largest) ** 0.2 if self.curve and size > self.largest else 1.0

    def add(self, size: float, value: float) -> bool:
        """Records a sample, and says whether the curve changed."""
        self.seen += 1
        if not size:
            return False
        self.points.append((size, value, self.seen))
        if self.seen < self.next_fit and size <= 2 * self.largest:
            return False
        self.next_fit = self.seen + min(1 + self.seen // 20, LONGEST_BETWEEN_FITS)
        before, self.curve = self.curve, fit(self._thin())
        return self.curve != before

    def _thin(self) -> list[list[Point]]:
        """Drops all but the newest points of each band, and returns the bands."""
        points = [point for point in self.points if point[2] > self.seen - FORGOTTEN_AFTER]
        smallest, self.largest = min(points)[0], max(points)[0]
        width = log(self.largest / smallest) / (BANDS - 1) or 1.0
        bands: list[list[Point]] = [[] for _ in range(BANDS)]
        self.points = []
        for point in reversed(points):
            band = bands[round(log(point[0] / smallest) / width)]
            if len(band) < POINTS_PER_BAND:
                band.append(point[:2])
                self.points.append(point)
        self.points.reverse()
        return [band for band in bands if band]
