"""Draws the number of waiting jobs over time, one line for each policy, as SVG."""

from bisect import bisect_right
from html import escape
from itertools import cycle

from shunter.parsing.units import format_duration
from shunter_scheduler.simulation.replay import Outcome

POINTS = 400
LEFT, TOP, WIDTH, HEIGHT = 70, 60, 800, 300
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")


def draw(outcomes: dict[str, Outcome]) -> str:
    placed = [p for outcome in outcomes.values() for p in outcome.placed]
    first = min((p.job.submit for p in placed), default=0.0)
    span = max((p.end for p in placed), default=0.0) - first
    times = [first + span * n / POINTS for n in range(POINTS + 1)]
    curves = {name: _waiting(outcome, times) for name, outcome in outcomes.items()}
    top = 4 * (max(max(curve) for curve in curves.values()) // 4 + 1)

    parts = [f'<text x="{LEFT}" y="22" font-size="16">Jobs waiting</text>']
    for quarter in range(5):
        x, y = LEFT + WIDTH * quarter // 4, TOP + HEIGHT - HEIGHT * quarter // 4
        time = format_duration(span * quarter / 4)
        parts += [
            f'<path d="M{LEFT} {y}h{WIDTH}" stroke="#ddd"/>',
            f'<text x="{LEFT - 8}" y="{y + 4}" text-anchor="end">{top * quarter // 4:,}</text>',
            f'<text x="{x}" y="{TOP + HEIGHT + 20}" text-anchor="middle">{time}</text>',
        ]
    for number, ((name, curve), colour) in enumerate(zip(curves.items(), cycle(COLOURS))):
        points = " ".join(
            f"{LEFT + WIDTH * n / POINTS:g},{TOP + HEIGHT * (1 - count / top):.1f}"
            for n, count in enumerate(curve)
        )
        parts += [
            f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="1.5"/>',
            f'<text x="{LEFT + 100 * number}" y="44" fill="{colour}">{escape(name)}</text>',
        ]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {LEFT + WIDTH + 50} '
        f'{TOP + HEIGHT + 40}" font-family="sans-serif" font-size="13" role="img">\n'
        "<title>Jobs waiting over time, for each policy</title>\n"
        '<rect width="100%" height="100%" fill="white"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )


def _waiting(outcome: Outcome, times: list[float]) -> list[int]:
    submits = sorted(p.job.submit for p in outcome.placed)
    starts = sorted(p.start for p in outcome.placed)
    return [bisect_right(submits, time) - bisect_right(starts, time) for time in times]
