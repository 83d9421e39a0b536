"""The job types of the stalls benchmark."""

import os

from benchmarks import work
from shunter import current, job

PROBE_GROUP, BUSY_GROUP, NO_GROUP = "probe", "busy", "nobody"

stamp = job(name="stamp", group=PROBE_GROUP)(work.stamp)
nothing = job(name="nothing", group=BUSY_GROUP)(work.nothing)
nap = job(name="nap", group=BUSY_GROUP)(work.nap)


@job(name="keyed", group=BUSY_GROUP, limit_key="host:{number}", concurrency=1)
def keyed(number: int) -> None:
    work.nap(3600)


@job(name="text", group=BUSY_GROUP)
def text(length: int, padding: str = "") -> str:
    return "x" * length


@job(name="count_parents", group=BUSY_GROUP)
def count_parents() -> int:
    return len(current.parents)


@job(name="spawn", group=BUSY_GROUP)
def spawn(count: int) -> None:
    for number in range(count):
        nothing.options(group=NO_GROUP).submit(number)


@job(name="branch", group=BUSY_GROUP, unique="{number}", unique_for="1h")
def branch(number: int, size: int) -> int:
    """Each of the first hundredth submits a hundred, and its own parent again."""
    for child in range(100 * number + 1, min(100 * number + 101, size)):
        branch.submit(child, size)
    if 100 * number < size:
        branch.submit(max(number - 1, 0) // 100, size)
    return number


for index in range(int(os.environ.get("MORE_TYPES", "0"))):
    globals()[f"type{index}"] = job(name=f"type{index}")(work.nothing)
