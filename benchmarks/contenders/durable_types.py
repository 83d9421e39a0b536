"""The job types of the benchmark of saved progress."""

import time

from benchmarks import work
from shunter import current, job


def _count(steps: int) -> int:
    total = 0
    for _ in range(steps):
        total = current.step(work.add_one, total)
    return total


count = job(name="count", durable=True)(_count)
count_in_a_thread = job(name="count_in_a_thread", durable=True, per_process=200)(_count)


@job(name="count_on_a_loop", durable=True, per_process=200)
async def count_on_a_loop(steps: int) -> int:
    total = 0
    for _ in range(steps):
        total = await current.astep(_add_one, total)
    return total


async def _add_one(number: int) -> int:
    return work.add_one(number)


@job(name="spin")
def spin(turns: int, additions: int, saving: bool) -> float:
    """The seconds that a fixed amount of work took."""
    start = time.perf_counter()
    for turn in range(turns):
        work.add_up(additions)
        if saving:
            current.checkpoint(turn)
    return time.perf_counter() - start
