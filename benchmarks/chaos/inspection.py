"""Looks at a cluster once its faults are over."""

import json
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

import psutil

from benchmarks.chaos.cluster import MEMORY, SLOTS, WORKERS, Cluster
from benchmarks.chaos.evidence import Attempt, Job
from benchmarks.chaos.load import CONCURRENCY, FOR_EVER, LIMIT
from benchmarks.chaos.marks import Mark
from benchmarks.chaos.workload import lasting
from tests.harness import Installation, eventually

# The tables show only the last outcome, so Postgres notes each change to one as it happens,
# except where a lost attempt is taken back because its success has come after all.
# It also notes each pack, of which nothing else is kept.
WITNESS = """
    CREATE TABLE chaos_rewrite (job bigint);
    CREATE FUNCTION chaos_rewrite() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN INSERT INTO chaos_rewrite VALUES (OLD.id); RETURN NULL; END';
    CREATE TRIGGER chaos_rewrite AFTER UPDATE ON shunter_job FOR EACH ROW
        WHEN (OLD.finished_at IS NOT NULL AND (OLD.state, OLD.result, OLD.finished_at)
            IS DISTINCT FROM (NEW.state, NEW.result, NEW.finished_at)
            AND NOT (NEW.state = 'running' AND OLD.error LIKE 'Worker % fell silent%'))
        EXECUTE FUNCTION chaos_rewrite();
    CREATE TABLE chaos_packed (job bigint);
    CREATE FUNCTION chaos_packed() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN INSERT INTO chaos_packed SELECT unnest(NEW.job_ids); RETURN NULL; END';
    CREATE TRIGGER chaos_packed AFTER INSERT ON shunter_grant FOR EACH ROW
        WHEN (cardinality(NEW.job_ids) > 1) EXECUTE FUNCTION chaos_packed();
"""
PROBE = "probe"
_TRACEBACK = "Traceback (most recent call last)"

_MUST_BE_EMPTY = {
    "grants are still held": "shunter_grant",
    "changes are unread": "shunter_change",
    "batches are unfinished": "shunter_batch WHERE finished_at IS NULL",
}


def comes_true(condition: Callable[[], object], patience: float) -> bool:
    with suppress(AssertionError):
        return bool(eventually(condition, patience))
    return False


def await_jobs(site: Installation, follow_up: Callable[[], bool], patience: float) -> bool:
    """Whether all jobs but the schedule's end, with no more than `patience` between two ends."""
    fewest, deadline = float("inf"), 0.0
    while True:
        followed_up = follow_up()
        left = count(site, "shunter_job WHERE finished_at IS NULL AND type <> 'tick'")
        if followed_up and not left:
            return True
        if left < fewest:
            fewest, deadline = left, time.monotonic() + patience
        if time.monotonic() > deadline:
            return False
        time.sleep(0.2)


def count(site: Installation, source: str) -> int:
    return site.sql(f"SELECT count(*) FROM {source}")[0][0]


def breakdowns(cluster: Cluster) -> Iterator[str]:
    """A part that starts over after an exception loses no job, but it has a bug all the same."""
    for process in cluster.site.processes:
        part = process.log_file.stem
        if not process.running and process not in cluster.killed:
            yield f"{part} ended with status {process.exit_code}"
        for line in process.log.splitlines():
            if _TRACEBACK in line and not _is_celerys_own(line):
                yield f"{part} logged a traceback: {line[-200:]}"


def _is_celerys_own(record: str) -> bool:
    """After a lost connection Celery runs its pending read of the dead socket, and logs that."""
    frames = record.rpartition(_TRACEBACK)[2]
    return "Error cleaning up after event loop" in record and "/shunter/worker/" not in frames


def held_capacity(site: Installation, patience: float) -> Iterator[str]:
    """What the dispatcher or a worker still holds in memory shows when all of it is asked for."""
    probes = {
        "slots": (WORKERS * SLOTS, {}),
        "workers' whole memory": (WORKERS, {"memory": MEMORY}),
        "places under the limit": (CONCURRENCY, LIMIT),
    }
    for what, (wanted, options) in probes.items():
        batch = lasting.options(**options).submit_many(
            [{"name": PROBE, "seconds": FOR_EVER}] * wanted
        )
        if not comes_true(lambda b=batch, n=wanted: b.counts["running"] == n, patience):
            yield f"only {batch.counts['running']} of {wanted} {what} could be had"
        batch.cancel()
        comes_true(lambda b=batch: not b.counts["running"], patience)


def held_rows(cluster: Cluster, patience: float) -> Iterator[str]:
    for what, source in _MUST_BE_EMPTY.items():
        if not comes_true(lambda source=source: not count(cluster.site, source), patience):
            yield f"{count(cluster.site, source)} {what}"
    if not comes_true(cluster.is_whole, patience):
        yield "the workers on record are not those that run"


def failed_standby(cluster: Cluster, patience: float) -> Iterator[str]:
    """A standby that the faults have ruined looks like any other until it is needed."""
    cluster.leader().process.stop()
    handle = lasting.submit(PROBE)
    if not comes_true(lambda: handle.state == "succeeded", patience):
        yield "the standby ran no job once the leader had left"


def stray_processes(cluster: Cluster, marks: list[Mark], patience: float) -> Iterator[str]:
    """First with the workers up, and then after they have been asked to leave."""
    daemons = []
    for pid, _, born in (mark.note.partition("@") for mark in marks if mark.word == "daemon"):
        with suppress(psutil.NoSuchProcess):
            # A reused pid has another birth. The clock that gives it can jump by a second.
            if abs((process := psutil.Process(int(pid))).create_time() - float(born)) < 2:
                daemons.append(process)
    yield from _survivors([*daemons, *cluster.orphans], "its job or worker", patience)
    families = [process for part in cluster.workers for process in part.process.family()]
    for part in cluster.workers:
        part.process.send_signal(signal.SIGTERM)
    yield from _survivors(families, "SIGTERM to an idle worker", patience)


def _survivors(processes: list[psutil.Process], outlived: str, patience: float) -> Iterator[str]:
    comes_true(lambda: not any(map(_lives, processes)), patience)
    for process in filter(_lives, processes):
        yield f"process {process.pid} ({process.name()}) outlived {outlived}"
        process.kill()


def _lives(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def stored_jobs(site: Installation) -> list[Job]:
    rows = site.sql(
        """
        SELECT id, args::json ->> 'name', state, result, date_part('epoch', created_at)
        FROM shunter_job ORDER BY id
        """
    )
    jobs = {
        id: Job(id, name, state, result and json.loads(result), created_at)
        for id, name, state, result, created_at in rows
    }
    for job, *attempt in site.sql(
        """
        SELECT job_id, number, outcome, name,
            date_part('epoch', attempt.started_at), date_part('epoch', finished_at)
        FROM shunter_attempt attempt JOIN shunter_worker worker ON worker.id = worker_id
        WHERE job_id <= %s ORDER BY number
        """,
        [max(jobs)],
    ):
        jobs[job].attempts.append(Attempt(*attempt))
    for (job,) in site.sql("SELECT job FROM chaos_rewrite"):
        jobs[job].rewrites += 1
    return list(jobs.values())
