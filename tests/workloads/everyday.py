"""Jobs for the tests of the client, the command line and the API."""

import time
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path

import shunter
from shunter import current, job


@job(name="everyday.add", public=True)
def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


@job(name="everyday.echo", public=True)
def echo(value=None):
    return value


@job(name="everyday.invoice")
def invoice(code: str, day: date, amount: Decimal) -> str:
    return f"{code} {day:%d %B} {amount * 2}"


@job(name="everyday.invert")
def invert(number: int) -> float:
    return 1 / number


@job(name="everyday.shout")
def shout(text: str):
    print(text)
    raise RuntimeError(text)


@job(name="everyday.hold")
def hold(until: str):
    print("holding", flush=True)
    current.progress(0.5, "half way")
    while not Path(until).exists():
        time.sleep(0.01)
    print("released")


@job(name="everyday.count_groups")
def count_groups(database_url: str, name: str) -> int:
    import psycopg

    with psycopg.connect(database_url) as connection:
        return len(connection.execute("SELECT FROM auth_group WHERE name = %s", [name]).fetchall())


@dataclass
class Receipt:
    day: date
    amount: Decimal


@job(name="everyday.receipt")
async def receipt(amount: int) -> Receipt:
    return Receipt(date(2031, 3, 1), Decimal(amount))


@job(name="everyday.fan_out")
async def fan_out(count: int) -> None:
    print("fanning out")
    for a in range(count):
        await add.asubmit(a)
    await shunter.asubmit("everyday.add", {"a": count})


@job(name="everyday.share")
def share(total: shunter.File) -> float:
    parts = sum(parent.result for parent in current.parents)
    return int(total.read_text()) / parts


@job(name="everyday.add_later", durable=True)
def add_later(a: int) -> int:
    current.sleep("1d")
    return current.step(abs, add.submit(a).result())
