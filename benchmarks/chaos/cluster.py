"""The installation that gets broken. Each part reaches its servers through lines of its own."""

import itertools
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Self

import psutil

from benchmarks.chaos import marks, saving, workload
from benchmarks.chaos.evidence import Harm
from tests.harness import Installation, Proxy, Running, Servers
from tests.harness.process import PROJECT

WORKERS = 3
SLOTS = 4
MEMORY = "1GiB"
_RECENT_BYTES = 200_000

_DISPATCHER_WITHOUT_RECOVERY = """
from shunter_site.startup import setup_django
setup_django()
from shunter.cli import main
from shunter_jobs.dispatcher.workers import WorkerRegistry
WorkerRegistry.departing = lambda registry: []
main(["dispatcher"])
"""


class Part:
    """A worker, a dispatcher or the site. Hold `lock` to break it."""

    def __init__(self, launch: Callable[[dict[str, str]], Running], lines: dict[str, Proxy]):
        self.lock = threading.Lock()
        self.lines = list(lines.values())
        self._launch = lambda: launch({variable: line.url for variable, line in lines.items()})
        self.start()

    def start(self) -> None:
        self.process = self._launch()


class Cluster:
    def __init__(self, servers: type[Servers], lost_after: float, recovery: bool) -> None:
        self._servers = servers
        self.lost_after = lost_after
        self.harms: list[Harm] = []
        self.killed: list[Running] = []
        self.orphans: list[psutil.Process] = []  # of killed workers; they must end by themselves
        self.postgres_lock, self.rabbitmq_lock = threading.Lock(), threading.Lock()
        self._recovery = recovery
        self._numbers = itertools.count(1)

    def __enter__(self) -> Self:
        with ExitStack() as self._cleanup:
            self.site = site = Installation(self._cleanup.enter_context(self._servers()))
            self._cleanup.callback(site.close, release=False)
            self.marks_file = site.home / "marks"
            self.marks_file.touch()
            site.env["SHUNTER_LOST_AFTER"] = str(self.lost_after)
            site.env[marks.FILE_VARIABLE] = str(self.marks_file)
            # The default virtual host, because it is there the moment a wiped broker listens.
            broker = {"SHUNTER_BROKER_URL": site.rabbitmq.url()}
            database = {"SHUNTER_DATABASE_URL": site.database_url}
            self.dispatchers = [self._part(self._dispatcher, broker | database) for _ in range(2)]
            self.workers = [self._part(self._worker, broker) for _ in range(WORKERS)]
            self.web = self._part(site.web, database)
            self.web.process.wait_for(self.is_whole)
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def is_whole(self) -> bool:
        """The workers on record are just those that run."""
        rows = self.site.sql("SELECT name FROM shunter_worker WHERE ended_at IS NULL")
        return {name for (name,) in rows} == {part.process.name for part in self.workers}

    def leader(self) -> Part:
        """The dispatcher that last said that it leads, since Postgres may be down."""

        def since(part: Part) -> str:
            said = part.process.log.splitlines()
            return max((line for line in said if '"Leading."' in line), default="")

        return max(self.dispatchers, key=since)

    def running_jobs(self) -> list[tuple[Part, psutil.Process]]:
        """Each job process whose last mark is a start, with its worker."""
        start = max(0, self.marks_file.stat().st_size - _RECENT_BYTES)
        last = {mark.pid: mark.word for mark in marks.read(self.marks_file, start)}
        return [
            (part, process)
            for part in self.workers
            for process in part.process.family()
            if last.get(process.pid, "end") != "end"
        ]

    def _part(self, launch: Callable[[dict[str, str]], Running], urls: dict[str, str]) -> Part:
        lines = {name: self._cleanup.enter_context(Proxy(url)) for name, url in urls.items()}
        return Part(launch, lines)

    def _worker(self, env: dict[str, str]) -> Running:
        name = f"worker-{next(self._numbers)}"
        # With CPUs to spare, so that load on this machine takes no slot away.
        size = {"slots": SLOTS, "cpus": SLOTS + psutil.cpu_count(), "memory": MEMORY}
        env = {**env, marks.WORKER_VARIABLE: name}
        return self.site.worker(
            workload.__name__, saving.__name__, name=name, env=env, wait=False, **size
        )

    def _dispatcher(self, env: dict[str, str]) -> Running:
        if self._recovery:
            return self.site.dispatcher(env)
        process = Running(
            [sys.executable, "-c", _DISPATCHER_WITHOUT_RECOVERY],
            env=self.site.env | env,
            log_file=self.site.home / f"{len(self.site.processes)}-dispatcher.log",
            cwd=PROJECT,
        )
        self.site.processes.append(process)
        return process
