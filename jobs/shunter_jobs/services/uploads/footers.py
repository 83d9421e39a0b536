"""Lines that belong to a table's layout and are no jobs: a repeated header, totals, a footer."""

import math
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, takewhile
from typing import Any

from shunter_jobs.services.uploads.table import DOCUMENTS, BadLine, Line, Table, as_text

FOOTER_ROWS = 10

_LABEL = re.compile(
    r"\s*(?P<plainly>grand |sub-? ?)?(totals?|sum|summe|gesamt|totaal|totale)"
    r"( amount| count| items| price| rows| value)?( ?\(.{1,20}\))?(:.{0,20})?\s*",
    re.IGNORECASE,
)
_FIGURE = re.compile(r"[-(]?[$€£¥₹]? ?-?\d[\d.,'\s]*[%$€£¥₹)]?")

_HEADER = "it repeats the header. Remove it."
_TOTALS = "it looks like a row of totals. Remove it, or move it up if it is a job."
_FOOTER = "it looks like a footer under the totals. Remove it, or move it up if it is a job."


def lines_with_problems(table: Table) -> Iterator[tuple[Line, str]]:
    """Each line, and why it is no job if it is none."""
    lines = table.lines()
    if table.is_json or table.format == DOCUMENTS:
        yield from ((line, "") for line in lines)
        return
    width = len(table.headings)
    ahead = deque(islice(lines, FOOTER_ROWS + 1))
    above: list[Any] = table.headings
    in_footer, previous = False, math.inf
    while ahead:
        line = number, cells = ahead.popleft()
        if following := next(lines, None):
            ahead.append(following)
        if in_footer or isinstance(cells, BadLine):
            yield line, _FOOTER if in_footer else ""
        elif width > 1 and cells[0] == table.headings[0] and cells[:width] == table.headings:
            yield line, _HEADER
        elif label := _totals_label(cells[:width]):
            is_near_end = len(ahead) <= FOOTER_ROWS
            in_footer = is_near_end and all(
                _is_footer(each, len(_filled(above[:width])), width) for _, each in ahead
            )
            is_set_apart = in_footer or previous + 1 < number or number + 1 < ahead[0][0]
            is_total = (
                is_set_apart or label["plainly"] or (is_near_end and _adds_up(table, number, cells))
            )
            yield line, _TOTALS if is_total else ""
        else:
            above = cells
            yield line, ""
        previous = number


def _totals_label(cells: list[Any]) -> re.Match[str] | None:
    """Of a row that holds nothing but such a label and figures."""
    for cell in cells:
        if cell != "":
            if type(cell) is str and (label := _LABEL.fullmatch(cell)):
                figures = _filled(cells)[1:]
                is_word = not figures and cell.islower()  # as in a list of words
                return label if not is_word and all(map(_FIGURE.fullmatch, figures)) else None
            break
    return None


def _is_footer(cells: list[Any] | BadLine, usually_filled: int, width: int) -> bool:
    if isinstance(cells, BadLine) or _totals_label(cells[:width]):
        return True
    filled = _filled(cells[:width])
    if width == 1:
        return all(" " in text for text in filled)
    return len(filled) < max(usually_filled, 2) or not any(map(_FIGURE.fullmatch, filled))


def _adds_up(table: Table, number: int, cells: list[Any]) -> bool:
    """Whether one of a row's figures is the sum of those above it."""
    rests = {at: figure for at, cell in enumerate(cells) if (figure := _figure(cell))}
    for _, above in takewhile(lambda line: line[0] < number, table.lines()):
        for at in () if isinstance(above, BadLine) else rests:
            rests[at] -= _figure(above[at])
    return any(abs(rest) < 0.005 for rest in rests.values())


def _figure(cell: Any) -> float:
    """Its sum needs only to be read alike, so grouping and decimal commas are dropped."""
    text = as_text(cell).strip()
    with suppress(ValueError):
        return float(re.sub(r"[^\d.-]", "", text)) if _FIGURE.fullmatch(text) else 0
    return 0


def _filled(cells: list[Any]) -> list[str]:
    return [text for cell in cells if (text := as_text(cell).strip())]
