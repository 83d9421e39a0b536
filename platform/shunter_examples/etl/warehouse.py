"""The tables, in an SQLite file in the worker's data folder. All times are in UTC."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path

from platformdirs import user_data_dir

HOUR = timedelta(hours=1)

_TABLES = """
    CREATE TABLE IF NOT EXISTS synced (hour TEXT PRIMARY KEY);
    CREATE TABLE IF NOT EXISTS sales (
        hour TEXT, region TEXT, product TEXT, units INTEGER, cents INTEGER
    );
    CREATE INDEX IF NOT EXISTS sales_by_hour ON sales (hour);
"""


@contextmanager
def connect() -> Iterator[sqlite3.Connection]:
    home = Path(os.environ.get("SHUNTER_HOME") or user_data_dir("shunter")).expanduser()
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    with closing(sqlite3.connect(home / "warehouse.sqlite3", timeout=60)) as tables:
        tables.executescript(_TABLES)
        yield tables


def missing_hours(tables: sqlite3.Connection, first: date, last: date) -> list[datetime]:
    """The hours of these days that have not been synced."""
    synced = {hour for (hour,) in tables.execute("SELECT hour FROM synced")}
    start = datetime.combine(first, time(), UTC)
    hours = (start + number * HOUR for number in range(24 * ((last - first).days + 1)))
    return [hour for hour in hours if hour.isoformat() not in synced]
