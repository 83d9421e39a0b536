"""Checking a schedule's cron expression, time zone and options."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from cronsim import CronSim, CronSimError
from msgspec import structs

from shunter.errors import InvalidInput
from shunter.parsing.wording import nearest, quote
from shunter.protocol.options import OF_ONE_JOB
from shunter.protocol.spec import Options


def check_cron(cron: str) -> str:
    try:
        next(CronSim(cron, datetime(2000, 1, 1, tzinfo=UTC)))
    except (CronSimError, AttributeError) as error:
        cause = f" ({error})" if isinstance(error, CronSimError) else ""
        raise InvalidInput(
            f"{quote(cron)} is not a cron expression{cause}. Write it like '0 6 * * *'."
        ) from None
    except StopIteration:
        raise InvalidInput(f"{quote(cron)} names a day that never comes.") from None
    return cron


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
