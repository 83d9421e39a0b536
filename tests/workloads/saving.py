"""Jobs that save their progress. Each leaves marks in a folder, as evidence outside Shunter."""

import asyncio
import os
import signal
import threading
import time
from datetime import date
from pathlib import Path

from pydantic import BaseModel

from shunter import File, InvalidInput, JobFailed, Retry, current, job
from shunter.sdk import context


class Order(BaseModel):
    day: date
    items: set[int]


class Declined(Exception):
    def __init__(self, code, *, final):
        super().__init__(f"code {code}")
        self.final = final


def mark(folder, name):
    with Path(folder, "marks").open("a") as marks:
        marks.write(f"{name}\n")
    return name


def marks(folder):
    path = Path(folder, "marks")
    return path.read_text().split() if path.exists() else []


def hold(folder, name):
    while not Path(folder, name).exists():
        time.sleep(0.01)


def die_once(folder, name):
    if not (flag := Path(folder, name)).exists():
        flag.touch()
        os.kill(os.getpid(), signal.SIGKILL)


def _count(folder, to, stop_at, how):
    mark(folder, f"from-{current.saved}")
    for number in range(current.saved or 0, to):
        if number == stop_at and current.attempt == 1:
            mark(folder, "there")
            if how == "raise":
                raise OSError("a passing fault")
            die_once(folder, "died") if how == "die" else hold(folder, "go")
            if how == "hog":
                current.checkpoint(number + 1)  # which only the attempt's end can carry
                _hoard = b"x" * 300 * 2**20
                hold(folder, "never")
        current.checkpoint(number + 1)
    return current.saved


@job
def count(folder: str, to: int, stop_at: int, how: str = "hold") -> int:
    return _count(folder, to, stop_at, how)


@job(per_process=10)
def count_in_company(folder: str, to: int, stop_at: int, how: str = "hold") -> int:
    return _count(folder, to, stop_at, how)


@job
def train(folder: str) -> str:
    if current.saved:
        return current.saved["model"].read_text()
    for epoch in range(3):
        model = File.new("model.txt", f"{folder} {epoch}")
        for batch in range(100):
            current.checkpoint({"model": model, "batch": batch})
    raise OSError("a passing fault")


@job
def die_amid_a_checkpoint(folder: str) -> str:
    """Its second is stored with its file, but never reaches the worker's own copy."""
    if current.saved:
        return current.saved.read_text()
    current.checkpoint(File.new("weights.txt", "replaced"))
    attempt = context.running()
    attempt.host = attempt.host._replace(note_checkpoint=lambda *_: die_once(folder, "died"))
    current.checkpoint(File.new("weights.txt", "latest"))
    return "survived"


@job(per_process=10)
def outlived(folder: str) -> None:
    """A thread is still saving as its first attempt ends, as that of `acheckpoint` may be."""
    current.checkpoint(current.attempt)
    if current.attempt == 1:
        threading.Timer(0.05, context.running().checkpoints.save, ["late"]).start()
        raise Retry(after=0.2)
    hold(folder, "go")


@job
def inch(folder: str) -> None:
    current.checkpoint(current.attempt)
    mark(folder, current.attempt)
    hold(folder, "go")


@job
def double(number: int) -> int:
    if number < 0:
        raise ValueError("below zero")
    return 2 * number


@job
def held(folder: str, name: str = "go") -> str:
    mark(folder, "held")
    hold(folder, name)
    return name


@job
def write(text: str) -> File:
    return File.new("text.txt", text)


@job
def spread(depth: int) -> int:
    if depth:
        spread.submit_many([{"depth": depth - 1}] * 2)
    return depth


def take_order(folder) -> Order:
    mark(folder, "order")
    return Order(day=date(2030, 1, 2), items={3})


def charge(folder):
    mark(folder, "charge")
    raise Declined(51, final=True)


def _release(folder):
    mark(folder, "top")
    order = current.step(take_order, folder)
    assert order == Order(day=date(2030, 1, 2), items={3})
    try:
        current.step(charge, folder)
    except Declined as declined:
        caught = str(declined), declined.final
    assert caught == ("code 51", True)
    doubled = double.submit_many({"number": n} for n in range(3)).results()
    try:
        double.submit(-1).result()
    except JobFailed as failure:
        caught = failure.error, failure.traceback[:9]
    assert caught == ("ValueError: below zero", "Traceback")
    answer = current.wait_for("approval")
    current.sleep(0.05)
    try:
        current.wait_for("never", timeout=0.05)
    except TimeoutError:
        current.step(mark, folder, "late")
    return [doubled, answer]


@job(durable=True)
def release(folder: str) -> list:
    return _release(folder)


@job(durable=True, per_process=10)
def release_in_company(folder: str) -> list:
    return _release(folder)


@job(durable=True)
def steps(folder: str, names: list[str], die_after: str = "") -> list[str]:
    done = []
    for name in names:
        done.append(current.step(mark, folder, name))
        if name == die_after:
            die_once(folder, "died")
    return done


@job(durable=True)
def fibonacci(n: int) -> int:
    if n < 2:
        return n
    children = [fibonacci.submit(n - 1), fibonacci.submit(n - 2)]
    return sum(child.result() for child in children)


def _loop(folder, times):
    mark(folder, "top")
    return sum(double.submit(number).result() for number in range(times))


async def _async_loop(folder, times):
    mark(folder, "top")
    return sum([await (await double.asubmit(number)) for number in range(times)])


@job(durable=True)
def loop(folder: str, times: int) -> int:
    return _loop(folder, times)


@job(durable=True, per_process=10)
def loop_in_company(folder: str, times: int) -> int:
    return _loop(folder, times)


@job(durable=True)
async def async_loop(folder: str, times: int) -> int:
    return await _async_loop(folder, times)


@job(durable=True, per_process=10)
async def async_loop_in_company(folder: str, times: int) -> int:
    return await _async_loop(folder, times)


async def slowly(folder, name, seconds):
    await asyncio.sleep(seconds)
    return mark(folder, name)


async def _gather(folder):
    async def branch(number):
        await current.astep(slowly, folder, f"a{number}", 0.03 * (3 - number))
        doubled = await (await double.asubmit(number))
        await current.astep(mark, folder, f"b{number}")
        return doubled

    doubled = await asyncio.gather(*map(branch, range(3)))
    race = [asyncio.create_task(current.await_for(name), name=name) for name in ("yes", "no")]
    [winner], [loser] = await asyncio.wait(race, return_when=asyncio.FIRST_COMPLETED)
    loser.cancel()
    await current.astep(mark, folder, winner.get_name())
    await current.asleep(0.05)
    return [doubled, winner.get_name(), await current.await_for("yes")]


@job(durable=True)
async def gather(folder: str) -> list:
    return await _gather(folder)


@job(durable=True, per_process=10)
async def gather_in_company(folder: str) -> list:
    return await _gather(folder)


@job(durable=True)
async def fill_basket() -> list:
    items = []
    while True:
        add, close = (asyncio.create_task(current.await_for(name)) for name in ("add", "close"))
        await asyncio.wait([add, close], return_when=asyncio.FIRST_COMPLETED)
        if close.done():
            return [*items, close.result()]
        close.cancel()
        items.append(add.result())


@job(durable=True)
def changing(folder: str) -> str:
    """A file stands for the version of its code."""
    if Path(folder, "changed").exists():
        current.step(take_order, folder)
    current.step(mark, folder, "first")
    return current.wait_for("go")


@job(durable=True)
def await_held(folder: str, many: int = 0, group: str | None = None) -> object:
    there = held.options(group=group)
    if many:
        return there.submit_many([{"folder": folder}] * many).results()
    return there.submit(folder).result()


@job(durable=True)
def with_files() -> list:
    made = current.step(lambda: File.new("step.txt", "of a step"))
    written = write.submit("of a child").result()
    return [made.read_text(), written.read_text(), current.wait_for("file").read_text(), written]


@job(durable=True)
def await_tree() -> list[int]:
    return spread.submit(2).tree.results()


@job(durable=True)
def await_each_tree() -> list[list[int]]:
    batch = spread.submit_many([{"depth": 0}, {"depth": 1}])
    return [member.tree.results() for member in batch.as_completed()]


@job(durable=True)
def steer() -> list:
    asked, dropped = listen.submit(), listen.submit()
    asked.send("word", "hello")
    return [dropped.cancel(), dropped.wait(), double.options(after=asked).submit(1).result()]


@job(durable=True)
def large(size: int, children: int) -> list[int]:
    texts = [current.step(str.ljust, letter, size) for letter in "abc"]
    results = double.submit_many({"number": 1} for _ in range(children)).results()
    return [sum(map(len, texts)), sum(results)]


def _stuck(folder):
    for _ in range(12):
        current.step(abs, 1)
    current.wait_for("one")
    current.wait_for("two")  # Here it is parked.
    try:
        current.step(held, folder)
    finally:
        current.step(mark, folder, "tidied")


@job(durable=True)
def stuck(folder: str) -> None:
    _stuck(folder)


@job(durable=True, per_process=10)
def stuck_in_company(folder: str) -> None:
    _stuck(folder)


@job(durable=True, per_process=10)
async def restless(folder: str) -> list:
    async def stir():
        while not Path(folder, "go").exists():
            await asyncio.sleep(0.01)
        mark(folder, "stirred")
        return await current.astep(abs, -1)

    for _ in range(12):
        await current.astep(abs, 1)
    await current.await_for("one")
    return await asyncio.gather(current.await_for("two"), stir())  # Here it is parked.


@job(durable=True)
def nap(seconds: float) -> None:
    current.sleep(seconds)


async def pad(length) -> str:
    assert current.attempt == 1
    return "x" * length


@job(durable=True)
async def wide(steps: int, children: int) -> list[int]:
    texts = await asyncio.gather(*(current.astep(pad, 1_000) for _ in range(steps)))
    handles = await asyncio.gather(*map(double.asubmit, range(children)))
    return [sum(map(len, texts)), sum(await asyncio.gather(*handles))]


@job(durable=True)
def listen(times: int = 1, timeout: float | None = None) -> list:
    return [current.wait_for("word", timeout) for _ in range(times)]


@job(durable=True, unique="{folder} {place}")
def ring(folder: str, place: int, length: int, how: str) -> None:
    """Each waits for the next, and the last for the first."""
    following = {"folder": folder, "place": (place + 1) % length, "length": length, "how": how}
    if how == "batch" and place < length - 1:
        awaited = ring.submit_many([following])
    else:
        awaited = ring.submit(**following)
    try:
        (awaited.tree if how == "tree" else awaited).wait()
    except InvalidInput:
        current.step(mark, folder, "circle")


@job(durable=True, unique="{folder}")
def impatient(folder: str) -> None:
    try:
        await_impatient.submit(folder).wait(0.01)
    except TimeoutError:
        current.step(mark, folder, "moved-on")
    current.wait_for("never")


@job(durable=True)
def await_impatient(folder: str) -> str:
    current.wait_for("go")
    return impatient.submit(folder).wait()


@job(durable=True, unique="{folder}")
def only(folder: str) -> None:
    current.wait_for("never")


@job(durable=True)
def await_only(folder: str) -> None:
    only.submit(folder).result()
