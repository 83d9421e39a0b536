"""The jobs that every contender runs. The monotonic clock is the same in every process."""

import time
from pathlib import Path


def nothing(number: int) -> int:
    return number


def stamp(path: str, sent: float) -> None:
    waited = time.monotonic() - sent
    with Path(path).open("a") as stamps:
        stamps.write(f"{waited}\n")


def nap(seconds: float) -> tuple[float, float]:
    start = time.monotonic()
    time.sleep(seconds)
    return start, time.monotonic()
