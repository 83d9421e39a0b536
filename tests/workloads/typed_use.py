"""For type checkers. They must refuse each line that ends in "# refused", and no other."""

from collections.abc import Iterator
from datetime import date, timedelta
from typing import Any, assert_type

import shunter
from shunter import Batch, Handle, JobFailed, current, job, testing


@job
def weekday(day: date, shift: int = 0) -> int:
    return day.weekday() + shift


@job(retries=2, retry_on=(OSError, "Timeout"), timeout=timedelta(minutes=1), per_process=50)
async def fetch(url: str) -> bytes:
    return url.encode()


@job
def untyped(number: int):  # type: ignore[no-untyped-def]
    return number


@job(chunk=64, chunk_wait="20ms")
def embed(text: list[str]) -> list[list[float]]:
    return [[0.0] for _ in text]


@job(chunk=8)
async def score(text: list[str], weight: list[int]) -> list[float | Exception]:
    return [0.0 for _ in text]


@shunter.around
def label() -> Iterator[None]:
    assert_type(current.type, str | None)
    assert_type(current.owner, str | None)
    yield


def blocking(today: date) -> None:
    assert_type(weekday(today), int)
    first = assert_type(weekday.submit(today), Handle[int])
    assert_type(weekday.options(priority=3, after=[first, 7]).submit(day=today).result("1m"), int)
    assert_type(fetch.options(deadline=today).submit("a").result(), bytes)
    batch = assert_type(weekday.submit_many([{"day": today}]), Batch[int])
    assert_type(batch.results(), list[int])
    assert_type(batch.results(return_exceptions=True), list[int | JobFailed])
    for handle in batch.as_completed():
        assert_type(handle.result(), int)
    assert_type(embed.submit(text="one").result(), list[float])
    assert_type(embed.options(priority=2).submit("one").result(), list[float])
    assert_type(score.submit("one", 2).result(), float)
    assert_type(shunter.submit("a.b", {"c": 1}, priority=3).result(), Any)
    assert_type(shunter.get(1).result(), Any)
    assert_type(testing.run(weekday, today), int)
    assert_type(testing.run(fetch, url="a"), bytes)
    assert_type(testing.run(embed, "one"), list[float])
    assert_type(testing.run(weekday, today, parents=[1, 2]), int)
    weekday.options(after=first.tree, unique="{day}", unique_for="1h")

    weekday.submit("Monday")  # refused
    weekday.submit(today, shfit=1)  # refused
    untyped.submit("one")  # refused
    weekday.options(priorty=3)  # refused
    weekday.options(priority="high")  # refused
    weekday.options(per_process=3)  # refused
    weekday.submit(today).result().upper()  # refused
    embed.submit(text=["one"])  # refused
    embed.options(priority=2).submit(["one"])  # refused
    shunter.submit("a.b", {}, priorty=3)  # refused
    testing.run(weekday, "Monday")  # refused
    job(retires=3)  # refused
    job(after=first)  # refused


async def on_a_loop(today: date) -> None:
    assert_type(await fetch("a"), bytes)
    assert_type(await (await fetch.asubmit("a")), bytes)
    assert_type(await (await embed.asubmit("one")), list[float])
    batch = await weekday.asubmit_many([{"day": today}])
    assert_type(await batch, list[int])
    async for handle in batch.as_completed():
        assert_type(await handle, int)

    await fetch.asubmit(url=1)  # refused
