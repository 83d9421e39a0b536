"""Read one value as people give it: typed in Python, as text, or in a spreadsheet's cell."""

import math
import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal

import msgspec
import pytimeparse2

from shunter.errors import InvalidInput
from shunter.parsing.wording import quote

LONGEST_DURATION = 10 * 365 * 86_400
LARGEST_SIZE = 2**60

_LONGEST_TEXT = 64
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,3})?", re.ASCII | re.IGNORECASE)
_SIZE = re.compile(r"(\d+\.?\d*|\.\d+) ?(?:([kmgtp])(i?b?)|b|bytes?)?", re.ASCII)
# fromisoformat takes 09.30 for 0.3 seconds past nine, and a date's zone for its time of day.
_MISREAD_AS_ISO = re.compile(r"\d{4}-?\d\d-?\d\d(?:[+-]|.\d\d(?::?\d\d)?[.,]\d)")
_SWITCHES = {
    **dict.fromkeys(("true", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "no", "n", "off", "0"), False),
}


def parse_number(value: object) -> float:
    if isinstance(value, str):
        readable = bool(_NUMBER.fullmatch(_tidy(value)))
    else:
        readable = isinstance(value, int | float | Decimal) and not isinstance(value, bool)
    with suppress(OverflowError, ValueError):
        if readable and math.isfinite(number := float(value)):  # type: ignore[arg-type]
            return number
    raise InvalidInput(f"{quote(value)} is not a number. Write it like 1234.5.")


def parse_switch(value: object) -> bool:
    if isinstance(value, int | float) and value in (0, 1):
        return bool(value)
    if isinstance(value, str) and (word := _tidy(value).lower()) in _SWITCHES:
        return _SWITCHES[word]
    raise InvalidInput(f"{quote(value)} is neither true nor false.")


def parse_duration(value: object) -> float:
    """Seconds, from a number of seconds, a timedelta, or text such as "1h30m"."""
    seconds = _seconds(value)
    if seconds is None:
        raise InvalidInput(f"{quote(value)} is not a duration. Write it like 90s, 10m or 1h30m.")
    if seconds < 0:
        raise InvalidInput(f"{quote(value)} is negative. Give a duration of zero or more.")
    if seconds > LONGEST_DURATION:
        raise InvalidInput(f"{quote(value)} is longer than the limit of 10 years.")
    return seconds


def parse_bytes(value: object) -> int:
    """Bytes. "2GB" is decimal; "2GiB", and "2G" as in Docker, are binary."""
    count = -1.0
    if not isinstance(value, str):
        with suppress(InvalidInput):
            count = parse_number(value)
    elif match := _SIZE.fullmatch(_tidy(value).lower()):
        number, prefix, rest = match.groups()
        power = "kmgtp".index(prefix) + 1 if prefix else 0
        count = float(number) * (1000 if rest == "b" else 1024) ** power
    if not 0 <= count <= LARGEST_SIZE:
        raise InvalidInput(f"{quote(value)} is not a size. Write it like 500MiB or 2GiB.")
    return round(count)


def parse_when(value: object) -> datetime | float:
    """A time, or a duration in seconds. A date alone is the start of that day."""
    if isinstance(value, time) or (
        isinstance(value, str) and re.fullmatch(r"[\d:.]*:[\d:.]*|20\d{6}", _tidy(value))
    ):
        raise InvalidInput(
            f"{quote(value)} could be a time or a duration. "
            "Write a time like 2027-01-31 09:00, or a duration like 9h."
        )
    if _seconds(value) is not None:
        return parse_duration(value)
    moment = parse_datetime(value, also="or a duration like 2h")
    if not 1970 <= moment.year <= 2999:
        raise InvalidInput(f"{quote(value)} is not between the years 1970 and 2999.")
    if abs(moment.utcoffset() or timedelta()) >= timedelta(hours=16):  # Postgres refuses these.
        raise InvalidInput(f"{quote(value)} is further from UTC than any zone. Check its offset.")
    return moment


def parse_datetime(value: object, also: str = "") -> datetime:
    """A whole date, perhaps with a time and a zone, in any spelling that has only one meaning."""
    if isinstance(value, datetime):
        return value
    if isinstance(value, date):
        return datetime.combine(value, time())
    if isinstance(value, str) and not _MISREAD_AS_ISO.match(text := _tidy(value)):
        with suppress(ValueError):
            return datetime.fromisoformat(text)
        readings = _readings(text)
        if len(readings) == 1:
            return readings[0]
        if readings:
            dates = " or ".join(sorted(str(reading.date()) for reading in readings))
            raise InvalidInput(f"{quote(value)} could be {dates}. Write it in one of those ways.")
    example = f"2027-01-31 09:00, {also}" if also else "2027-01-31 or 2027-01-31 09:00"
    raise InvalidInput(f"{quote(value)} is not a date or time. Write it like {example}.")


def _tidy(text: str) -> str:
    """With single spaces. Text too long to be any of these values becomes empty."""
    text = " ".join(text.split())
    return text if len(text) <= _LONGEST_TEXT else ""


def _seconds(value: object) -> float | None:
    if isinstance(value, time):  # How spreadsheets hold a duration under a day.
        value = datetime.combine(date.min, value, None) - datetime.combine(date.min, time())
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, date):
        return None
    with suppress(InvalidInput):
        return parse_number(value)
    if not isinstance(value, str):
        return None
    text = _tidy(value)
    # pytimeparse2 would guess the units of "1:30", and drop a part such as "1.2.3s".
    if text.count(":") == 1 or re.search(r"\.\d*\.|\.(?!\d)|[|_]", text):
        return None
    seconds = pytimeparse2.parse(text)
    return None if seconds is None else float(seconds)


def _readings(text: str) -> list[datetime]:
    from dateutil import parser  # Slow to import, and most dates are ISO.

    for word in re.findall(r"([A-Za-z]+)[ (]*[+-] ?\d", text):
        words = parser.parserinfo()
        if words.month(word) is None and words.ampm(word) is None:
            return []  # dateutil takes "GMT+3" for three hours behind, and "GMT +3" for none.
    if re.match(r"\d{4}\D", text):
        orders = [(False, True)]
    elif re.match(r"\d\d?\.\d\d?\.\d{4}", text):
        orders = [(True, False)]  # Wherever dates have dots, the day comes first.
    else:
        orders = [(False, False), (True, False)]
    found = set()
    try:
        for dayfirst, yearfirst in orders:
            # A part that the text lacks comes from the default, so two defaults expose it.
            first, second = (
                parser.parse(
                    text,
                    default=datetime.combine(default, time()),
                    dayfirst=dayfirst,
                    yearfirst=yearfirst,
                    tzinfos=_zone,
                )
                for default in (date(2000, 1, 1), date(2004, 3, 2))
            )
            if first != second:
                return []
            found.add(first)
    except (ValueError, ArithmeticError):
        return []
    return list(found)


def _zone(name: str | None, offset: int | None) -> tzinfo | None:
    if offset is not None:
        return timezone(timedelta(seconds=offset)) if offset else UTC
    if name:
        raise ValueError("Names such as CST stand for several zones.")
    return None


def parse_json(text: str) -> object:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise InvalidInput(f"{quote(text)} is not JSON ({error}).") from None


def parse_json_or_text(text: str) -> object:
    """For a value that no schema describes."""
    try:
        return parse_json(text)
    except InvalidInput as error:
        if text.lstrip().startswith(("{", "[")):
            raise InvalidInput(f"{error} Mend or quote it.") from None
        return text
