"""Finds how a quantity grows with input size."""

from collections.abc import Sequence
from functools import cache
from itertools import accumulate, combinations
from math import exp, log, sqrt
from statistics import median
from typing import Literal

import msgspec

Shape = Literal["linear", "power", "exponential"]
Point = tuple[float, float]
"""A size and the value measured at it."""

# How much better than a constant each shape must fit, in log-likelihood, to be believed.
EVIDENCE: dict[Shape, float] = {"linear": 3.0, "power": 7.0, "exponential": 7.5}
# The least, first tried and greatest rate.
RATES: dict[Shape, tuple[float, float, float]] = {
    "power": (0.25, 1.0, 4.0),
    "exponential": (1.0, 7.0, 60.0),
}
# Errors below this say nothing about which shape is right.
NOISE = 0.02


class Curve(msgspec.Struct, frozen=True):
    """`base + slope * term(size)`, fitted to sizes up to `largest`."""

    shape: Shape
    rate: float
    largest: float
    base: float = 0.0
    slope: float = 0.0
    floor: float = 0.0
    reach: float = 0.0
    """Past this size the samples cannot vouch for the shape, and growth is at most linear."""

    def term(self, size: float) -> float:
        share = size / self.largest
        if self.shape == "exponential":
            return exp(min(self.rate * (share - 1), 200))
        return float(share**self.rate)

    def at(self, size: float) -> float:
        value = self.base + self.slope * self.term(size)
        if size > self.reach:
            value = min(value, self.at(self.reach) * size / self.reach)
        return value if value > self.floor else self.floor


def describe(curve: Curve | None) -> str:
    if curve is None:
        return "constant"
    if curve.shape == "power":
        return f"size to the power {curve.rate:.1f}"
    if curve.shape == "exponential":
        return f"exponential, doubling with every {log(2) * curve.largest / curve.rate:.3g} of size"
    return "linear"


def fit(bands: Sequence[Sequence[Point]]) -> Curve | None:
    """The rising curve that best explains the points, or None if size does not.

    The points come in bands of like size, smallest first. Curves are drawn through each band's
    medians, so that outliers do not bend them, and are judged on every point.
    """
    points = [point for band in bands for point in band]
    if len(bands) < 2 or len(points) < 3:
        return None
    sizes = [median([size for size, _ in band]) for band in bands]
    values = [median([value for _, value in band]) for band in bands]
    constant = _loss([log(value) for _, value in points])
    best, best_loss = None, constant - log(len(points))
    for shape, evidence in EVIDENCE.items():
        rate = 1.0 if shape == "linear" else _best_rate(shape, sizes, values)
        term = Curve(shape, rate, sizes[-1]).term
        terms = [median([term(size) for size, _ in band]) for band in bands]
        base, slope = _robust_line(terms, values)
        curve = Curve(shape, rate, sizes[-1], base, slope, min(values) / 2, _reach(shape, sizes))
        loss = _loss([log(v / curve.at(size)) for size, v in points]) if slope > 0 else constant
        if loss + evidence < best_loss:
            best, best_loss = curve, loss + evidence
        # Any real growth shows in a line too, and three bands can be bent to fit anything.
        if shape == "linear" and (loss >= constant or len(bands) < 4):
            break
    return best


def _loss(errors: list[float]) -> float:
    """Negative log-likelihood under a heavy-tailed error, so that one outlier decides little."""
    middle = median(errors)
    roots = sum([sqrt(abs(error - middle) + NOISE) for error in errors])
    return 2 * len(errors) * log(roots / len(errors))


def _reach(shape: Shape, sizes: list[float]) -> float:
    """The largest size seen, and twice the range of sizes again in the shape's own measure."""
    smallest, largest = sizes[0], sizes[-1]
    if shape == "exponential":
        return largest + 2 * (largest - smallest)
    return largest * min(largest / smallest, 1000) ** 2


def _best_rate(shape: Shape, sizes: list[float], values: list[float]) -> float:
    """Searches in ever smaller steps for the rate with the least relative error."""
    scales = list(accumulate(values, max))
    weights = [1 / scale**2 for scale in scales]

    @cache
    def misfit(rate: float) -> float:
        terms = list(map(Curve(shape, rate, sizes[-1]).term, sizes))
        rows = list(zip(terms, values, weights, strict=True))
        mean_term = sum([w * t for t, _, w in rows]) / sum(weights)
        covariance = sum([w * (t - mean_term) * v for t, v, w in rows])
        variance = sum([w * (t - mean_term) ** 2 for t, _, w in rows])
        # What weighted least squares leaves unexplained, less a part that no rate changes.
        return -covariance * abs(covariance) / variance if variance else 0.0

    least, rate, greatest = RATES[shape]
    for step in (2.5, 1.7, 1.35, 1.17, 1.08, 1.04, 1.02):
        rate = min(rate, max(rate / step, least), min(rate * step, greatest), key=misfit)
    return rate


def _robust_line(terms: list[float], values: list[float]) -> tuple[float, float]:
    """Base and slope by Theil-Sen regression, weighted for errors that grow with the value."""
    # The running maximum, because a job that crashed at once is not a precise measurement.
    knots = list(zip(terms, values, accumulate(values, max), strict=True))
    slopes = [
        ((v2 - v1) / (t2 - t1), (t2 - t1) / scale)
        for (t1, v1, _), (t2, v2, scale) in combinations(knots, 2)
        if t2 > t1
    ]
    slope = _weighted_median(slopes)
    base = _weighted_median([(v - slope * t, 1 / scale) for t, v, scale in knots])
    # With the outliers known, least squares is more exact at large sizes, where errors cost most.
    near = [(t, v - base) for t, v, _ in knots if v / 1.5 < base + slope * t < v * 1.5]
    squares = sum([t * t for t, _ in near])
    return base, sum([t * rise for t, rise in near]) / squares if squares else slope


def _weighted_median(weighted: list[tuple[float, float]]) -> float:
    left = sum([weight for _, weight in weighted]) / 2
    for value, weight in sorted(weighted):
        left -= weight
        if left <= 0:
            return value
    return 0.0
