"""The jobs that every contender runs. The monotonic clock is the same in every process."""

import asyncio
import os
import time
from functools import cache
from pathlib import Path


def add_one(number: int) -> int:
    return number + 1


def add_up(count: int) -> int:
    return sum(range(count))


def nothing(number: int) -> int:
    return number


def numbered(count):
    return ({"number": number} for number in range(count))


def stamp(path: str, sent: float) -> None:
    waited = time.monotonic() - sent
    with Path(path).open("a") as stamps:
        stamps.write(f"{waited}\n")


def nap(seconds: float) -> tuple[float, float]:
    start = time.monotonic()
    time.sleep(seconds)
    return start, time.monotonic()


async def pause(seconds: float) -> float:
    await asyncio.sleep(seconds)
    return seconds


@cache
def session():
    import aiohttp

    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))


async def fetch(url: str) -> int:
    async with session().get(url) as response:
        return len(await response.read())


@cache
def _connections():
    import urllib3

    return urllib3.PoolManager(maxsize=200)


def fetch_blocking(url: str) -> int:
    return len(_connections().request("GET", url).data)


def burn(seconds: float, core: int | None = None) -> None:
    """Use this much CPU time. Jobs that name one core share it, and leave the rest to servers."""
    if core is not None:
        os.sched_setaffinity(0, {core})
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        sum(range(2000))


def occupy(
    path: str, key: int, seconds: float, size: int = 0, mebibytes: int = 0, core: int | None = None
) -> None:
    """With no `core` it sleeps, so that many slots fit on one machine. `size` is only a hint."""
    start = time.monotonic()
    ballast = b"x" * (mebibytes << 20)
    if core is None:
        time.sleep(seconds)
    else:
        burn(seconds, core)
    del ballast
    with Path(path).open("a") as marks:
        marks.write(f"{key} {start} {time.monotonic()}\n")


def marks(path: Path) -> dict[int, tuple[float, float]]:
    """The start and end of each `occupy` that has ended, by key."""
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return {int(key): (float(start), float(end)) for key, start, end in map(str.split, lines)}


# Shunter learns each type by itself, so one function goes by several names.
TIMED = ("short", "medium", "long", "erratic", "page", "check", "report", "reindex")
SIZED_BY = dict.fromkeys(TIMED, "size") | {"bulky": "mebibytes"}
KINDS = {"nothing": nothing, "stamp": stamp, "nap": nap} | dict.fromkeys(SIZED_BY, occupy)
KINDS["fetch_blocking"] = fetch_blocking
