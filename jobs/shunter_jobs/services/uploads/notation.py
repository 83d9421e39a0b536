"""Numbers and dates whose meaning depends on where they were typed.

`1,234` and `01/02/2027` each have two meanings. Another value in the same column may settle it.
"""

import re
import unicodedata
from collections import defaultdict
from functools import cached_property

from shunter.parsing.wording import quote
from shunter_jobs.services.uploads.table import BadLine, Doubtful, RowNotes, Table

_DAY_AND_MONTH = re.compile(r"(\d\d?)([/.-])(\d\d?)\2(\d{4}|\d\d)((?:,? .*)?)", re.ASCII)
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
# For each decimal mark, the numbers that can be written with it.
_NUMBERS = {
    mark: re.compile(
        rf"[+-]?(?:\d+|[1-9]\d{{0,2}}([{groups} '\u2019])(?:\d\d,)*\d{{3}}(?:\1\d{{3}})*)"
        rf"(?:[{mark}]\d+)?(?:[eE][+-]?\d+)?",
        re.ASCII,
    )
    for mark, groups in ((".", ","), (",", "."))
}
_LONGEST = 64


class Notation:
    def __init__(self, table: Table, row: RowNotes) -> None:
        self._table, self._row = table, row

    def number(self, text: str, column: int, *, whole: bool) -> str:
        """With a decimal point and no grouping. What is no number comes back as it is."""
        readings = _number_readings(text)
        meanings = set(readings.values())
        if len(meanings) < 2:
            return meanings.pop() if meanings else text
        marks = self._habits[column] & readings.keys()
        if len(marks) == 1:
            if marks == {","} and "." in text:  # Without the other rows, it reads as a fraction.
                self._row.respelled[column] = readings[","]
            return readings[marks.pop()]
        if not marks:
            fractions = {each for each in meanings if not float(each).is_integer()}
            if whole and fractions:
                return (meanings - fractions).pop()
            # Semicolons separate cells where the comma is the decimal mark.
            if not whole and "." in text and self._table.separator != "semicolons":
                return readings["."]
        fraction, thousands = sorted(meanings, key=lambda each: "." not in each)
        raise Doubtful(
            f"{quote(text)} could be {thousands} or {float(fraction):g}. "
            f"Write {thousands} or {fraction}0."
        )

    def date(self, text: str, column: int) -> str:
        """With its month beyond doubt, if the column tells. Otherwise as it is."""
        if not (match := _DAY_AND_MONTH.fullmatch(text.strip())):
            return text
        first, mark, second, year, rest = match.groups()
        orders = {"day first"} if mark == "." else _orders(first, second)
        orders = orders or self._habits[column] & {"day first", "month first"}
        if len(orders) != 1:
            return text
        day, month = map(int, (first, second) if "day first" in orders else (second, first))
        if not 1 <= month <= 12:
            return text
        if len(year) == 2:
            return f"{day} {_MONTHS[month - 1]} {year}{rest}"
        return f"{year}-{month:02}-{day:02}{rest.lstrip(',')}"

    @cached_property
    def _habits(self) -> dict[int, set[str]]:
        """What each column's plain cases show. It takes a pass, so only a doubt calls for it."""
        habits: dict[int, set[str]] = defaultdict(set)
        for _, cells in self._table.lines():
            for column, cell in enumerate(() if isinstance(cells, BadLine) else cells):
                if type(cell) is not str or cell.isalnum() or cell[:1].isalpha():
                    continue
                if match := _DAY_AND_MONTH.fullmatch(cell.strip()):
                    habits[column] |= _orders(match[1], match[3])
                elif len(readings := _number_readings(cell)) == 1:
                    habits[column].update(readings)
        return habits


def _orders(first: str, second: str) -> set[str]:
    if int(first) > 12 >= int(second):
        return {"day first"}
    return {"month first"} if int(second) > 12 >= int(first) else set()


def _number_readings(text: str) -> dict[str, str]:
    """The plain number that the text is under each decimal mark that suits it."""
    if len(text) > _LONGEST:
        return {}
    if not text.isascii():
        text = "".join(_ascii(character) for character in text)
    text = text.strip()
    return {
        mark: (text.replace(match[1], "") if match[1] else text).replace(mark, ".")
        for mark, pattern in _NUMBERS.items()
        if (match := pattern.fullmatch(text))
    }


def _ascii(character: str) -> str:
    """Full-width digits and special spaces, but not the ² of 10²."""
    if character == "\N{MINUS SIGN}":
        return "-"
    is_plain = character.isspace() or unicodedata.east_asian_width(character) == "F"
    return unicodedata.normalize("NFKC", character) if is_plain else character
