"""The geometry of the dashboard's charts. Positions are percentages, so a chart fits any width."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from math import ceil, floor, log10

from django.utils import timezone

from shunter.parsing.units import format_duration

Tick = tuple[str, str]  # a position and its label

_TIME_STEPS = (1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 900, 1_800, 3_600, 7_200, 21_600, 43_200)
_DAY = 86_400
_LOG_TICKS = (0.0001, 0.001, 0.01, 0.1, 1, 10, 60, 600, 3_600, 36_000, 10 * _DAY)


def _round_numbers(least: float) -> Iterator[float]:
    for power in count(floor(log10(least))):
        yield from (digit * 10.0**power for digit in (1, 2, 5))


def _round_times() -> Iterator[float]:
    yield from (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, *_TIME_STEPS)
    yield from (days * _DAY for days in _round_numbers(1))


@dataclass(frozen=True)
class Unit:
    write: Callable[[float], str]
    steps: Callable[[], Iterator[float]]  # between the lines of a grid, rising
    least_top: float = 0


SECONDS = Unit(format_duration, _round_times)
JOBS = Unit(lambda jobs: f"{jobs:,.0f}", lambda: _round_numbers(1))
SHARE = Unit(lambda share: f"{share:.0%}", lambda: count(0.25, 0.25), least_top=1)


@dataclass(frozen=True)
class Series:
    label: str
    colour: str  # a variable of the stylesheet
    path: str
    note: str


@dataclass(frozen=True)
class Chart:
    series: list[Series]
    rows: list[Tick]
    columns: list[Tick]
    readings: Sequence[Tick] = ()  # for a pointer that rests on the chart
    reading_width: str = "0"


def position(value: float, low: float, high: float) -> str:
    return f"{100 * min(max((value - low) / (high - low), 0), 1):.2f}"


def over_time(
    times: Sequence[datetime], unit: Unit, lines: dict[tuple[str, str], Sequence[float | None]]
) -> Chart | None:
    """Each line has a label and a colour, and a value or a gap for each time."""
    peaks = {
        key: max(known)
        for key, values in lines.items()
        if (known := [value for value in values if value is not None])
    }
    if not peaks:
        return None
    highest = max(*peaks.values(), unit.least_top)
    step = next(step for step in unit.steps() if 4 * step >= highest)
    top = step * max(ceil(highest / step), 1)
    xs = [position(n, 0, len(times) - 1) for n in range(len(times))]
    series = [
        Series(*key, _line(xs, lines[key], top), f"peak {unit.write(peak)}")
        for key, peak in peaks.items()
    ]
    readings = []
    for n, time in enumerate(times):
        said = [f"{key[0]}: {unit.write(v)}" for key in peaks if (v := lines[key][n]) is not None]
        if said:
            left = f"{100 * (n - 0.5) / (len(times) - 1):.2f}"
            readings.append((left, "\n".join([f"{timezone.localtime(time):%d %b %H:%M}", *said])))
    return Chart(
        series,
        [(position(n * step, top, 0), unit.write(n * step)) for n in range(round(top / step) + 1)],
        time_ticks(times[0].timestamp(), times[-1].timestamp()),
        readings,
        position(1, 0, len(times) - 1),
    )


def scatter(points: dict[tuple[str, str], tuple[list[tuple[float, float]], str]]) -> Chart | None:
    """Pairs of seconds with a note, on the same logarithmic scale both ways."""
    values = [value for pairs, _ in points.values() for pair in pairs for value in pair]
    if not values:
        return None
    first = max((tick for tick in _LOG_TICKS[:-1] if tick <= min(values)), default=_LOG_TICKS[0])
    last = min((tick for tick in _LOG_TICKS if tick > max(*values, first)), default=_LOG_TICKS[-1])
    ticks = [tick for tick in _LOG_TICKS if first <= tick <= last]

    def across(seconds: float) -> str:
        return position(log10(max(seconds, first)), log10(first), log10(last))

    def down(seconds: float) -> str:
        return position(log10(max(seconds, first)), log10(last), log10(first))

    return Chart(
        [
            Series(*key, "".join(f"M{across(x)} {down(y)}h0" for x, y in pairs), note)
            for key, (pairs, note) in points.items()
        ],
        [(down(tick), format_duration(tick)) for tick in ticks],
        [(across(tick), format_duration(tick)) for tick in ticks],
    )


def time_ticks(start: float, end: float) -> list[Tick]:
    """Round times of the viewer's clock."""
    step = next(step for step in _round_times() if step >= max(1, (end - start) / 5))
    shift = timezone.localtime(datetime.fromtimestamp(end, UTC)).utcoffset()
    offset = shift.total_seconds() if shift else 0
    form = "%d %b" if step >= _DAY else "%H:%M" if step >= 60 else "%H:%M:%S"
    return [
        (position(n * step - offset, start, end), f"{datetime.fromtimestamp(n * step, UTC):{form}}")
        for n in range(ceil((start + offset) / step), floor((end + offset) / step) + 1)
    ]


def _line(xs: list[str], values: Sequence[float | None], top: float) -> str:
    """`h0` draws a dot, so that a value between two gaps still shows."""
    path, joined = [], False
    for x, value in zip(xs, values, strict=True):
        if value is not None:
            point = f"{x} {position(value, top, 0)}"
            path.append(f"L{point}" if joined else f"M{point}h0")
        joined = value is not None
    return "".join(path)
