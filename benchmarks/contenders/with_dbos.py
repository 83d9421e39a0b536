import asyncio
import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import work


class Dbos:
    """One process for each core. Each calls its workflows itself, which spares it DBOS's queues."""

    name = "DBOS"

    def __init__(self, site, processes=2):
        self.site = site
        self._orders = site.home / "orders"
        self._orders.touch()
        self._given = 0
        self._processes = []
        for place in range(processes):  # one by one, since the first makes the tables
            command = [sys.executable, "-m", __name__, str(self._orders), str(place)]
            self._processes.append(process := site.spawn("dbos", command))
            process.wait_for(lambda process=process: "ready" in process.log)

    def run(self, jobs, steps, *, at_once=1, on_a_loop=False):
        """Seconds until the workflows have ended, with `at_once` under way in each process."""
        count = len(self._processes)
        shares = [len(range(place, jobs, count)) for place in range(count)]
        with self._orders.open("a") as orders:
            print(json.dumps([shares, steps, at_once, on_a_loop]), file=orders)
        self._given += 1
        spans = []
        for process in self._processes:
            process.wait_for(lambda process=process: process.log.count("took ") == self._given)
            spans.append(json.loads(process.log.rpartition("took ")[2].partition("\n")[0]))
        return max(end for _, end in spans) - min(start for start, _ in spans)

    def stored_steps(self):
        return self.site.sql("SELECT count(*) FROM dbos.operation_outputs")[0][0]


def _serve(orders: Path, place: int) -> None:
    from dbos import DBOS

    url = os.environ["SHUNTER_DATABASE_URL"].replace("postgres://", "postgresql://")
    DBOS(config={"name": "bench", "system_database_url": url, "executor_id": str(place)})
    step, async_step = DBOS.step(name="step")(work.add_one), DBOS.step(name="async")(_add_one)

    @DBOS.workflow()
    def count(steps):
        total = 0
        for _ in range(steps):
            total = step(total)
        return total

    @DBOS.workflow()
    async def count_on_a_loop(steps):
        total = 0
        for _ in range(steps):
            total = await async_step(total)
        return total

    async def gather(jobs, steps, at_once):
        room = asyncio.Semaphore(at_once)

        async def one():
            async with room:
                return await count_on_a_loop(steps)

        return await asyncio.gather(*(one() for _ in range(jobs)))

    DBOS.launch()
    print("ready", flush=True)
    with orders.open() as lines, asyncio.Runner() as loop:
        while True:
            if not (line := lines.readline()):
                time.sleep(0.005)
                continue
            shares, steps, at_once, on_a_loop = json.loads(line)
            start = time.time()
            if on_a_loop:
                totals = loop.run(gather(shares[place], steps, at_once))
            else:
                with ThreadPoolExecutor(at_once) as threads:
                    totals = list(threads.map(count, [steps] * shares[place]))
            assert totals == [steps] * shares[place]
            print("took", json.dumps([start, time.time()]), flush=True)


async def _add_one(number):
    return work.add_one(number)


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), int(sys.argv[2]))
