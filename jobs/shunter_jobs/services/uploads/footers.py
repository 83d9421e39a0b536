"""Lines that belong to a table's layout and are no jobs: a repeated header, totals, a footer."""

import re
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any

from shunter_jobs.services.uploads.table import BadLine, Line, Table, as_text

FOOTER_ROWS = 10

_LABEL = re.compile(
    r"\s*(?P<plainly>grand |sub-? ?)?(totals?|sum|summe|gesamt|totaal|totale)( ?\(.{1,20}\))?:?\s*",
    re.IGNORECASE,
)
_FIGURE = re.compile(r"[-(]?[$€£¥₹]? ?-?\d[\d.,'\s]*[%$€£¥₹)]?")

_HEADER = "it repeats the header. Remove it."
_TOTALS = "it looks like a row of totals. Remove it, or move it up if it is a job."
_FOOTER = "it looks like a footer under the totals. Remove it, or move it up if it is a job."


def lines_with_problems(table: Table) -> Iterator[tuple[Line, str]]:
    """Each line, and why it is no job if it is none."""
    lines = table.lines()
    if table.is_json or len(table.headings) < 2:
        yield from ((line, "") for line in lines)
        return
    width = len(table.headings)
    ahead = deque(islice(lines, FOOTER_ROWS + 1))
    above: list[Any] = table.headings
    in_footer = False
    while ahead:
        line = number, cells = ahead.popleft()
        if following := next(lines, None):
            ahead.append(following)
        if in_footer or isinstance(cells, BadLine):
            yield line, _FOOTER if in_footer else ""
        elif cells[0] == table.headings[0] and cells[:width] == table.headings:
            yield line, _HEADER
        elif label := _totals_label(cells[:width]):
            in_footer = len(ahead) <= FOOTER_ROWS and all(
                _is_footer(each, len(_filled(above[:width])), width) for _, each in ahead
            )
            is_set_apart = in_footer or ahead[0][0] > number + 1
            yield line, _TOTALS if is_set_apart or label["plainly"] else ""
        else:
            above = cells
            yield line, ""


def _totals_label(cells: list[Any]) -> re.Match[str] | None:
    """Of a row that holds nothing but such a label and figures."""
    for cell in cells:
        if cell != "":
            if type(cell) is str and (label := _LABEL.fullmatch(cell)):
                figures = _filled(cells)[1:]
                return label if figures and all(map(_FIGURE.fullmatch, figures)) else None
            break
    return None


def _is_footer(cells: list[Any] | BadLine, usually_filled: int, width: int) -> bool:
    if isinstance(cells, BadLine) or _totals_label(cells[:width]):
        return True
    filled = _filled(cells[:width])
    return len(filled) < max(usually_filled, 2) or not any(map(_FIGURE.fullmatch, filled))


def _filled(cells: list[Any]) -> list[str]:
    return [text for cell in cells if (text := as_text(cell).strip())]
