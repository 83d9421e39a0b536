"""Times as text that keeps their zone, as in RFC 9557: `2027-03-27T09:00:00+01:00[Europe/Paris]`.

An offset alone names the moment, but adding a day to it goes wrong over a clock change.
"""

from datetime import datetime
from zoneinfo import ZoneInfo

from shunter.errors import InvalidInput
from shunter.parsing.wording import quote

# For a time without a zone in the second pass of a repeated hour, as `datetime.now()` gives.
_FOLD = "_fold=1"


def suffix(moment: datetime) -> str:
    """What ISO 8601 leaves out of this time, if anything."""
    zone = moment.tzinfo
    if zone is None:
        return f"[{_FOLD}]" if moment.fold else ""
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):  # zoneinfo, or pytz
        return f"[{name}]"
    if zone.utcoffset(None) is None:
        raise InvalidInput(f"the zone {quote(zone)} has no name. Use zoneinfo.ZoneInfo.")
    return ""


def has_suffix(text: str) -> bool:
    return text.endswith("]")


def parse(text: str) -> datetime:
    """Read ISO 8601, with or without a suffix."""
    iso, _, name = text.removesuffix("]").partition("[")
    try:
        moment = datetime.fromisoformat(iso)
        if name in ("", _FOLD):
            return moment.replace(fold=name == _FOLD)
        zone = ZoneInfo(name)
        for fold in (0, 1):
            local = moment.replace(tzinfo=zone, fold=fold)
            if moment.utcoffset() in (None, local.utcoffset()):
                return local
        return moment.astimezone(zone)  # The writer had other rules for this zone.
    except (ValueError, LookupError, OSError, OverflowError):
        raise InvalidInput(
            f"{quote(text)} is not a time in a known zone. "
            "Write it like 2027-01-31T09:00+01:00[Europe/Paris]."
        ) from None
