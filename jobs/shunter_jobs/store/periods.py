"""Totals by time, kept at several resolutions so that any stretch is a few rows."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from django.db import transaction
from django.db.models import Q

from shunter_jobs.models import Ledger, Period
from shunter_jobs.models.dispatching import THE_ROW
from shunter_jobs.store.totals import Totals, decode, encode, total

MINUTE, QUARTER, HOUR, SIX_HOURS = RESOLUTIONS = (60, 900, 3_600, 21_600)
MINUTES_KEPT = timedelta(days=7)  # at least, however short the retention is


def start_of(moment: float, seconds: int) -> datetime:
    return datetime.fromtimestamp(moment // seconds * seconds, UTC)


def read(seconds: int, since: datetime, until: datetime) -> dict[datetime, Totals]:
    """The periods of this length that overlap the stretch, in order."""
    rows = Period.objects.filter(
        seconds=seconds, start__gte=start_of(since.timestamp(), seconds), start__lt=until
    )
    return {
        start: decode(totals)
        for start, totals in rows.order_by("start").values_list("start", "totals")
    }


def lifetime() -> Totals:
    ledger = Ledger.objects.first()
    return decode(ledger.totals) if ledger else Totals()


@contextmanager
def writing() -> Iterator[Ledger]:
    """One writer at a time, whose additions commit together with its place in the ledger."""
    with transaction.atomic():
        yield Ledger.objects.select_for_update().get_or_create(pk=THE_ROW)[0]


def add(ledger: Ledger, by_time: dict[float, Totals]) -> None:
    """Add to the periods that hold these times, however long ago they were."""
    changed: dict[tuple[int, datetime], Totals] = defaultdict(Totals)
    for moment, totals in by_time.items():
        for seconds in RESOLUTIONS:
            changed[seconds, start_of(moment, seconds)].add(totals)
    stored = Q()
    for seconds in RESOLUTIONS:
        stored |= Q(seconds=seconds, start__in=[at for length, at in changed if length == seconds])
    for period in Period.objects.filter(stored):
        key = period.seconds, period.start
        changed[key] = total([decode(period.totals), changed[key]])
    Period.objects.bulk_create(
        [
            Period(seconds=seconds, start=start, totals=encode(totals))
            for (seconds, start), totals in changed.items()
        ],
        update_conflicts=True,
        unique_fields=["seconds", "start"],
        update_fields=["totals"],
    )
    ledger.totals = encode(total([decode(ledger.totals), *by_time.values()]))
    ledger.save()
