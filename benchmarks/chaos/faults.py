"""The ways to break a cluster. Each returns when what it broke has been put back."""

import math
import random
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import psutil

from benchmarks.chaos.cluster import Cluster, Part
from benchmarks.chaos.evidence import Harm
from shunter_site.local.process import signal_all

_TARGET_PATIENCE = 60


class NoTarget(Exception):
    """No job ran for so long that a fault had nothing to hit."""


class Fault:
    """One blow, with its own stream of chance."""

    def __init__(self, cluster: Cluster, seed: str) -> None:
        self._cluster = cluster
        self._draw = random.Random(seed)
        # Half are over before anyone is given up for lost, and half only after.
        share = self._draw.choice([self._draw.uniform(0.05, 0.5), self._draw.uniform(1.1, 1.5)])
        self._seconds = share * cluster.lost_after

    def kill_job(self) -> None:
        worker, process = self._running_job()
        with self._harming(worker, "crashed"):
            signal_all([process], signal.SIGKILL)

    def freeze_job(self) -> None:
        self._freeze([self._running_job()[1]])

    def kill_worker(self) -> None:
        worker, _ = self._running_job()
        with worker.lock:
            self._cluster.harms.append(Harm("lost", worker.process.name, time.time(), math.inf))
            self._cluster.killed.append(worker.process)
            self._cluster.orphans += worker.process.family()[1:]
            worker.process.send_signal(signal.SIGKILL)  # it alone: its jobs must die with it
            worker.start()

    def freeze_worker(self) -> None:
        worker, _ = self._running_job()
        with worker.lock, self._harming(worker, "lost"):
            family = worker.process.family()
            self._freeze(self._draw.choice([family, family[:1]]))

    def kill_dispatcher(self) -> None:
        self._kill(self._cluster.leader())

    def freeze_dispatcher(self) -> None:
        self._freeze_part(self._cluster.leader())

    def kill_site(self) -> None:
        self._kill(self._cluster.web)

    def freeze_site(self) -> None:
        self._freeze_part(self._cluster.web)

    def restart_postgres(self) -> None:
        with self._cluster.postgres_lock:
            self._restart(self._cluster.site.postgres)

    def restart_rabbitmq(self) -> None:
        with self._cluster.rabbitmq_lock:
            self._restart(self._cluster.site.rabbitmq)

    def wipe_rabbitmq(self) -> None:
        with self._cluster.rabbitmq_lock:
            self._cluster.site.rabbitmq.wipe_and_restart()

    def cut_worker(self) -> None:
        worker, _ = self._running_job()
        with worker.lock, self._harming(worker, "lost"):
            self._cut(worker)

    def cut_dispatcher(self) -> None:
        leader = self._cluster.leader()
        with leader.lock:
            self._cut(leader)

    def cut_site(self) -> None:
        with self._cluster.web.lock:
            self._cut(self._cluster.web)

    def _running_job(self) -> tuple[Part, psutil.Process]:
        deadline = time.monotonic() + _TARGET_PATIENCE
        while time.monotonic() < deadline:
            if found := [
                each for each in self._cluster.running_jobs() if not each[0].lock.locked()
            ]:
                return self._draw.choice(found)
            time.sleep(0.05)
        raise NoTarget

    @contextmanager
    def _harming(self, worker: Part, excuses: str) -> Iterator[None]:
        name, began_at = worker.process.name, time.time()
        yield
        self._cluster.harms.append(Harm(excuses, name, began_at, time.time()))

    def _kill(self, part: Part) -> None:
        with part.lock:
            self._cluster.killed.append(part.process)
            part.process.kill()
            part.start()

    def _freeze_part(self, part: Part) -> None:
        with part.lock:
            self._freeze(part.process.family())

    def _freeze(self, processes: list[psutil.Process]) -> None:
        signal_all(processes, signal.SIGSTOP)
        time.sleep(self._seconds)
        signal_all(processes, signal.SIGCONT)

    def _restart(self, server) -> None:
        self._draw.choice([server.stop, server.kill])()
        server.start()

    def _cut(self, part: Part) -> None:
        line = self._draw.choice(part.lines)
        # A line breaks at once, or goes quiet and comes back, or breaks with data under way.
        first, last = self._draw.choice(
            [(line.cut, None), (line.stall, None), (line.stall, line.cut)]
        )
        first()
        time.sleep(self._seconds)
        if last:
            last()
        line.restore()


Kind = Callable[[Fault], None]

# How often each comes, in a round that has them all.
KINDS: dict[Kind, int] = {
    Fault.kill_job: 3,
    Fault.freeze_job: 1,
    Fault.kill_worker: 3,
    Fault.freeze_worker: 3,
    Fault.kill_dispatcher: 3,
    Fault.freeze_dispatcher: 2,
    Fault.kill_site: 1,
    Fault.freeze_site: 1,
    Fault.restart_postgres: 2,
    Fault.restart_rabbitmq: 1,
    Fault.wipe_rabbitmq: 1,
    Fault.cut_worker: 2,
    Fault.cut_dispatcher: 2,
    Fault.cut_site: 1,
}


def plan(count: int, seed: int) -> list[Kind]:
    """Every kind comes once before any comes twice."""
    draw = random.Random(f"plan {seed}")
    kinds = draw.sample(list(KINDS), len(KINDS))
    while len(kinds) < count:
        kinds += draw.sample(list(KINDS), sum(KINDS.values()), counts=KINDS.values())
    return kinds[:count]
