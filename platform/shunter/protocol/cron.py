"""Checking a schedule's cron expression, time zone and options."""

import re
from datetime import UTC, datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from cronsim import CronSim, CronSimError
from cronsim.cronsim import Field
from msgspec import structs

from shunter.errors import InvalidInput
from shunter.parsing.wording import nearest, quote
from shunter.protocol.options import OF_ONE_JOB
from shunter.protocol.spec import Options

_NICKNAMES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_DAYS = "SUNDAY MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY"
_MONTHS = "JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER"
_FULL_NAME = re.compile(f"{_DAYS} {_MONTHS}".replace(" ", "|"), re.IGNORECASE)


class _Field(NamedTuple):
    values: range
    parent: str  # with each of which it starts again
    longer: str  # how to write a longer step


_FIELDS = {
    Field.SECOND: _Field(range(60), "minute", "Every 2 minutes is '*/2 * * * *'."),
    Field.MINUTE: _Field(
        range(60),
        "hour",
        "Every 2 hours is '0 */2 * * *', and every 90 minutes takes two schedules: "
        "'0 */3 * * *' and '30 1/3 * * *'.",
    ),
    Field.HOUR: _Field(range(24), "day", "Every other day of the month is '0 0 */2 * *'."),
    Field.DAY: _Field(range(1, 32), "month", "Every 2 months is '0 0 1 */2 *'."),
    Field.MONTH: _Field(range(1, 13), "year", "Run it yearly, and let the job skip years."),
    Field.DOW: _Field(range(7), "week", "Twice a month is '0 0 * * MON#1,MON#3'."),
}


def check_cron(cron: str) -> str:
    """Returns the expression as it is stored: without nicknames or ranges that wrap around."""
    try:
        fields = _NICKNAMES.get(cron.strip().lower(), cron).split()
        if len(fields) in (5, 6):
            fields = list(map(_plain_field, list(Field)[-len(fields) :], fields))
        plain = " ".join(fields)
        next(CronSim(plain, datetime(2000, 1, 1, tzinfo=UTC)))
    except InvalidInput as error:
        raise InvalidInput(f"{quote(cron)} would run more often than it says: {error}") from None
    except (CronSimError, AttributeError, ValueError) as error:
        cause = f" ({error})" if isinstance(error, CronSimError) else ""
        raise InvalidInput(
            f"{quote(cron)} is not a cron expression{cause}. Write it like '0 6 * * *' or '@daily'."
        ) from None
    except StopIteration:
        raise InvalidInput(f"{quote(cron)} names a day that never comes.") from None
    return plain


def _plain_field(field: Field, text: str) -> str:
    values, parent, longer = _FIELDS[field]
    terms = []
    for term in _FULL_NAME.sub(lambda name: name[0][:3], text).split(","):
        span, slash, written_step = term.upper().partition("/")
        step = int(written_step) if slash else 1
        if step > len(values):
            raise InvalidInput(f"the step of {step} starts again every {parent}. {longer}")
        if "-" in span and step > 0:
            first, last = map(field.int, span.split("-", 1))
            if last < first:
                wrapped = [*range(first, values.stop), *range(values.start, last + 1)]
                term = ",".join(map(str, wrapped[::step]))
        terms.append(term)
    return ",".join(terms)


def check_zone(zone: str) -> str:
    """An empty zone stands for the site's."""
    try:
        return ZoneInfo(zone).key if zone else ""
    except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
        hint = nearest(str(zone), available_timezones()) or " Write it like 'Europe/Paris'."
        raise InvalidInput(f"{quote(zone)} is not a time zone.{hint}") from None


def check_recurring(options: Options) -> Options:
    for name, value in structs.asdict(options).items():
        if isinstance(value, datetime) or (name in OF_ONE_JOB and value is not None):
            raise InvalidInput(f"Option {name!r} as given suits one job, not a schedule.")
    return options
