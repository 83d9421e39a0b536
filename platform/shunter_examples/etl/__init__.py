"""ETL and reports: a sync, a daily report that depends on it, and a long monthly analysis."""

import calendar
import csv
import random
import sqlite3
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Annotated, Any

from pydantic import Field

from shunter import Fail, File, current, job
from shunter_examples.etl import source, warehouse

Resamples = Annotated[int, Field(ge=100, le=1_000_000)]

LONGEST_SYNC = timedelta(days=3660)


@job(name="etl.close_day", priority=9)
def close_day(day: date | None = None, due_in: timedelta = timedelta(minutes=30)) -> str:
    """Sync a day, by default yesterday, and then report on it by a deadline."""
    day = day or _yesterday()
    # A deadline given as a time flows upstream, so the sync hurries too.
    deadline = datetime.now(UTC) + due_in
    daily_report.options(after=sync.submit(day, day), deadline=deadline).submit(day)
    return f"Submitted the sync and the report for {day}. They are among your jobs."


@job(name="etl.close_month")
def close_month(day: date | None = None, resamples: Resamples = 10_000) -> str:
    """Sync the month that holds a day, by default last month, and then analyse it."""
    first, last = _month_of(day or _today().replace(day=1) - timedelta(days=1))
    monthly_analysis.options(after=sync.submit(first, last)).submit(first, resamples)
    return f"Submitted the sync and the analysis for {first:%Y-%m}. They are among your jobs."


@job(name="etl.sync", concurrency=1, retries=3, timeout="30m")
def sync(first: date | None = None, last: date | None = None) -> dict[str, int]:
    """Copy each ended hour that the warehouse lacks, by default from yesterday to today."""
    first, last = first or _yesterday(), last or _today()
    if not timedelta() <= last - first <= LONGEST_SYNC:
        raise Fail(f"The first day, {first}, must be within the ten years up to {last}.")
    copied = {"hours": 0, "sales": 0}
    with warehouse.connect() as tables, tables:  # One transaction: an hour is whole or absent.
        tables.execute("BEGIN IMMEDIATE")  # A second sync waits here, and then finds none missing.
        for hour in warehouse.missing_hours(tables, first, last):
            if hour > datetime.now(UTC) - warehouse.HOUR:
                break
            rows = [(hour.isoformat(), *sale) for sale in source.sales_in(hour)]
            tables.executemany("INSERT INTO sales VALUES (?, ?, ?, ?, ?)", rows)
            tables.execute("INSERT INTO synced VALUES (?)", [hour.isoformat()])
            copied["hours"] += 1
            copied["sales"] += len(rows)
    return copied


@job(name="etl.daily_report", priority=9, retries=3, timeout="10m")
def daily_report(day: date) -> dict[str, Any]:
    """A synced day's sales by region and product. `etl.close_day` syncs it first."""
    with warehouse.connect() as tables:
        _require_synced(tables, day, day, "etl.close_day")
        rows = tables.execute(
            """SELECT region, product, sum(units), sum(cents) FROM sales WHERE hour GLOB ?
               GROUP BY region, product ORDER BY region, product""",
            [f"{day}*"],
        ).fetchall()
    lines = [(region, product, units, _money(cents)) for region, product, units, cents in rows]
    return {
        "revenue": _money(sum(cents for *_, cents in rows)),
        "report": _csv(f"sales-{day}.csv", ["region", "product", "units", "revenue"], lines),
    }


@job(name="etl.monthly_analysis", priority=2, preemptible=True, size="resamples", retries=3)
def monthly_analysis(day: date, resamples: Resamples = 10_000) -> File:
    """Each product's mean sale in a synced month, with its 95% bootstrap interval."""
    first, last = _month_of(day)
    month = first.isoformat()[:7]
    sales = defaultdict(list)
    with warehouse.connect() as tables:
        _require_synced(tables, first, last, "etl.close_month")
        query = "SELECT product, cents FROM sales WHERE hour GLOB ? ORDER BY hour, rowid"
        for product, cents in tables.execute(query, [f"{month}*"]):
            sales[product].append(cents)
    lines = current.saved or []  # what an attempt that was preempted had worked out
    for product, amounts in sorted(sales.items())[len(lines) :]:
        current.progress(len(lines) / len(sales), product)
        print(f"Resampling {product}")
        figures = statistics.fmean(amounts), *_bootstrap(amounts, resamples)
        lines.append([product, len(amounts), *map(_money, figures)])
        current.checkpoint(lines)
    return _csv(f"analysis-{month}.csv", ["product", "sales", "mean", "low", "high"], lines)


def _bootstrap(amounts: list[int], resamples: int) -> tuple[float, float]:
    draw = random.Random(0)
    means = [statistics.fmean(draw.choices(amounts, k=len(amounts))) for _ in range(resamples)]
    low, *_, high = statistics.quantiles(means, n=40)
    return low, high


def _require_synced(tables: sqlite3.Connection, first: date, last: date, remedy: str) -> None:
    if last >= _today():
        raise Fail(f"{last} has not ended yet in UTC. Choose an earlier day or month.")
    if missing := warehouse.missing_hours(tables, first, last):
        raise Fail(f"{missing[0].date()} is not synced on this machine. Submit {remedy} instead.")


def _csv(name: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> File:
    file = File.new(name)
    with file.open("w", newline="") as sink:
        csv.writer(sink).writerows([header, *rows])
    return file


def _money(cents: float) -> str:
    return f"{cents / 100:.2f}"


def _month_of(day: date) -> tuple[date, date]:
    return day.replace(day=1), day.replace(day=calendar.monthrange(day.year, day.month)[1])


def _today() -> date:
    return datetime.now(UTC).date()


def _yesterday() -> date:
    return _today() - timedelta(days=1)
