import json
import os
import sys
from itertools import islice

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Queries, QueueManager

from benchmarks import work
from benchmarks.contenders.polling import wait_until


async def _with_queries(url, action):
    connection = await asyncpg.connect(url)
    try:
        await action(Queries(AsyncpgDriver(connection)))
    finally:
        await connection.close()


class PgQueuer:
    """On asyncpg and uvloop, one process for each core. It stores statuses but no results."""

    name = "PgQueuer"

    def __init__(self, site, batch_size, at_once=0):
        """`at_once` bounds the jobs of each process."""
        self.site = site
        self._settings = [str(batch_size), str(at_once)]
        uvloop.run(_with_queries(site.database_url, Queries.install))
        uvloop.run(_with_queries(site.database_url, Queries.optimize_autovacuum))

    def start_workers(self, slots=2):
        command = [sys.executable, "-m", __name__, *self._settings]
        for worker in [self.site.spawn("pgqueuer", command) for _ in range(slots)]:
            worker.wait_for(lambda worker=worker: "ready" in worker.log)

    def submit_many(self, kind, rows):
        payloads = (json.dumps(row).encode() for row in rows)

        async def enqueue(queries):
            while chunk := list(islice(payloads, 5_000)):
                await queries.enqueue([kind] * len(chunk), chunk, [0] * len(chunk))

        uvloop.run(_with_queries(self.site.database_url, enqueue))

    def wait(self, total):
        wait_until(self.site, "NOT EXISTS (SELECT FROM pgqueuer)")

    def stored(self):
        return self.site.sql("SELECT count(*) FROM pgqueuer_log WHERE status = 'successful'")[0][0]


async def _work(queries):
    manager = QueueManager(queries)

    @manager.entrypoint("nothing")
    async def nothing(job):
        work.nothing(**json.loads(job.payload))

    @manager.entrypoint("pause")
    async def pause(job):
        await work.pause(**json.loads(job.payload))

    print("ready", flush=True)
    await manager.run(batch_size=int(sys.argv[1]), max_concurrent_tasks=int(sys.argv[2]) or None)


if __name__ == "__main__":
    uvloop.run(_with_queries(os.environ["SHUNTER_DATABASE_URL"], _work))
