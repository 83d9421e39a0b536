"""Checking a schedule's cron expression and time zone."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from cronsim import CronSim, CronSimError

from shunter.errors import InvalidInput
from shunter.wording import nearest, quote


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
