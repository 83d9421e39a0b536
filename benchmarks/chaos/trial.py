"""One fault run, from an empty installation to its result."""

import random
import shutil
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path

from benchmarks.chaos import inspection, marks
from benchmarks.chaos.checker import check
from benchmarks.chaos.cluster import Cluster
from benchmarks.chaos.evidence import Evidence
from benchmarks.chaos.faults import Fault, Kind, NoTarget
from benchmarks.chaos.inspection import comes_true, count
from benchmarks.chaos.load import CONCURRENCY, RATE, Load
from benchmarks.chaos.workload import TICK_SECONDS
from shunter.client.backend import using
from tests.harness import Servers
from tests.harness.postgres_pair import ReplicatedServers
from tests.harness.rabbitmq_cluster import ClusteredServers


@dataclass
class Findings:
    breaches: dict[str, list[str]]  # by requirement
    faults: Counter[str]  # that hit something
    states: Counter[str]
    outcomes: Counter[str]
    packed: int
    ended_amid_faults: int

    @property
    def passed(self) -> bool:
        return not any(self.breaches.values())


@dataclass
class Trial:
    seed: int
    jobs: int
    faults: list[Kind]
    faults_at_once: int = 3
    lost_after: float = 4.0
    patience: float = 40.0  # for any one thing to happen, once the faults are over
    recovery: bool = True
    rabbitmq_cluster: bool = False
    postgres_failover: bool = False
    keep_logs: Path | None = None
    tell: Callable[[str], object] = lambda _: None

    def run(self) -> Findings:
        wanted = {
            ClusteredServers: self.rabbitmq_cluster,
            ReplicatedServers: self.postgres_failover,
        }
        servers = type("TrialServers", (*filter(wanted.get, wanted), Servers), {})
        with (
            Cluster(servers, self.lost_after, self.recovery) as cluster,
            using(cluster.site.client),
        ):
            try:
                cluster.site.sql(inspection.WITNESS)
                load = Load(cluster.site.client, self.seed)
                return self._judge(cluster, load, self._break(cluster, load))
            finally:
                if self.keep_logs:
                    shutil.copytree(cluster.site.home, self.keep_logs, dirs_exist_ok=True)

    def _break(self, cluster: Cluster, load: Load) -> Counter[str]:
        """Each fault follows a wave of jobs. Some overlap, and after others work may resume."""
        draw = random.Random(f"pace {self.seed}")
        blows: dict[Future, str] = {}
        waves = []

        def submit(until_jobs: int) -> None:
            with using(cluster.site.client):
                load.wave(until_jobs)

        with ThreadPoolExecutor(1) as user, ThreadPoolExecutor(self.faults_at_once) as saboteurs:
            try:
                for number, kind in enumerate(self.faults, 1):
                    waves.append(user.submit(submit, self.jobs * number // len(self.faults)))
                    time.sleep(draw.uniform(0.05, 0.6))
                    self.tell(f"Fault {number} of {len(self.faults)}: {_name(kind)}")
                    fault = Fault(cluster, f"fault {self.seed} {number}")
                    blows[saboteurs.submit(kind, fault)] = _name(kind)
                    if number % self.faults_at_once == 0 or draw.random() < 0.2:
                        wait(blows)
                        wait(waves, self.patience)
                        self._await_work(cluster)
                wait(blows)
                wait(waves, self.patience)
            finally:
                load.given_up.set()
        for wave in waves:
            wave.result()
        load.given_up.clear()
        hits = [blow for blow in blows if not isinstance(blow.exception(), NoTarget)]
        return Counter(blow.result() or blows[blow] for blow in hits)

    def _await_work(self, cluster: Cluster) -> None:
        size = cluster.marks_file.stat().st_size
        comes_true(lambda: marks.read(cluster.marks_file, size), self.patience)

    def _judge(self, cluster: Cluster, load: Load, faults: Counter[str]) -> Findings:
        site, patience, calm_since = cluster.site, self.patience, time.time()
        load.given_up.set()  # a site that is still down must not hold up the result for ever
        self.tell("Waiting for every job to end")
        ended_amid_faults = count(site, "shunter_job WHERE finished_at IS NOT NULL")
        settled = inspection.await_jobs(site, load.follow_up, patience)
        new_tick = f"shunter_job WHERE type = 'tick' AND created_at > to_timestamp({calm_since})"
        comes_true(lambda: count(site, new_tick), patience)
        site.sql("UPDATE shunter_schedule SET paused = true")
        breakdowns = list(inspection.breakdowns(cluster))

        self.tell("Looking for what is left over")
        # With jobs stuck the run has failed already, and waiting would change nothing.
        patience = patience if settled else 0
        leftovers = [*inspection.held_capacity(site, patience)] if settled else []
        leftovers += inspection.held_rows(cluster, patience)
        jobs = inspection.stored_jobs(site)
        if settled:
            breakdowns += inspection.failed_standby(cluster, patience)
            leftovers += inspection.stray_processes(
                cluster, marks.read(cluster.marks_file), patience
            )
        evidence = Evidence(
            promises=load.promises,
            jobs=[job for job in jobs if job.name not in ("tick", inspection.PROBE)],
            marks=[
                mark for mark in marks.read(cluster.marks_file) if mark.name != inspection.PROBE
            ],
            harms=cluster.harms,
            leftovers=leftovers,
            breakdowns=breakdowns,
            lost_after=self.lost_after,
            concurrency=CONCURRENCY,
            rate=RATE,
            ticks=[job for job in jobs if job.name == "tick"],
            tick_seconds=TICK_SECONDS,
            calm_since=calm_since,
        )
        return Findings(
            check(evidence),
            faults,
            Counter(job.state for job in evidence.jobs),
            Counter(attempt.outcome for job in evidence.jobs for attempt in job.attempts),
            count(site, "(SELECT DISTINCT job FROM chaos_packed) packed"),
            ended_amid_faults,
        )


def _name(kind: Kind) -> str:
    return kind.__name__.replace("_", " ")
