"""Totals by time, kept at several resolutions so that any stretch is a few rows."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from django.db import transaction
from django.db.models import Q

from shunter_jobs.models import Ledger, Period
from shunter_jobs.models.dispatching import THE_ROW
from shunter_jobs.store import sql
from shunter_jobs.store.totals import Totals, decode, encode, total

MINUTE, QUARTER, HOUR, SIX_HOURS = RESOLUTIONS = (60, 900, 3_600, 21_600)
MINUTES_KEPT = timedelta(days=7)  # at least, however short the retention is

Dated = tuple[float, Totals]  # with a time in the period that they belong to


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


def lifetime() -> tuple[Totals, Totals]:
    """The totals as they stand, and all that was ever added to them, which never falls."""
    ledger = Ledger.objects.first() or Ledger(withdrawn=b"{}")
    current = decode(ledger.totals)
    current.withdraw(decode(ledger.withdrawn))
    return current, decode(ledger.totals)


@contextmanager
def writing() -> Iterator[Ledger]:
    """One writer at a time, whose additions commit together with its place in the ledger."""
    with transaction.atomic():
        # The tables grow faster than their statistics. Any plan but a walk along the ids would sort
        # all that is unread, for each step.
        for setting in ("jit", "enable_seqscan", "enable_bitmapscan"):
            sql.run(f"SET LOCAL {setting} = off")
        yield Ledger.objects.select_for_update().get_or_create(pk=THE_ROW)[0]


def add(ledger: Ledger, by_time: Sequence[Dated]) -> None:
    """Add to the periods that hold these times, however long ago they were."""
    ledger.totals = encode(total([decode(ledger.totals), _update(by_time, Totals.add)]))
    ledger.save()


def withdraw(ledger: Ledger, by_time: Sequence[Dated]) -> None:
    ledger.withdrawn = encode(total([decode(ledger.withdrawn), _update(by_time, Totals.withdraw)]))
    ledger.save()


def _update(by_time: Sequence[Dated], change: Callable[[Totals, Totals], None]) -> Totals:
    """Returns the sum of the parts."""
    merged: dict[float, Totals] = defaultdict(Totals)
    for moment, part in by_time:
        merged[moment].add(part)
    periods: dict[tuple[int, datetime], Totals] = defaultdict(Totals)
    affected = Q()
    for seconds in RESOLUTIONS:
        affected |= Q(seconds=seconds, start__in={start_of(at, seconds) for at in merged})
    for period in Period.objects.filter(affected):
        periods[period.seconds, period.start] = decode(period.totals)
    for moment, part in merged.items():
        for seconds in RESOLUTIONS:
            change(periods[seconds, start_of(moment, seconds)], part)
    Period.objects.bulk_create(
        [
            Period(seconds=seconds, start=start, totals=encode(totals))
            for (seconds, start), totals in periods.items()
        ],
        update_conflicts=True,
        unique_fields=["seconds", "start"],
        update_fields=["totals"],
    )
    return total(merged.values())
