"""Adds ended jobs to the totals, each exactly once.

It follows the ids of attempts. Unlike times and the ids of jobs, these commit in order: only the
leading dispatcher writes attempts, one transaction after another.
"""

from collections import defaultdict

from shunter_jobs.models import Ledger
from shunter_jobs.store import alerts, periods, sql
from shunter_jobs.store.totals import BINS_PER_FOLD, SHORTEST_WAIT, Failure, Totals
from shunter_scheduler.simulation.measures import ON_TIME, SLOWDOWN_FLOOR

ATTEMPTS_AT_ONCE = 10_000

# The jobs that were brought to an end by the attempts with ids from `first` to `last`.
ENDED = """
    SELECT job.*, attempt.id AS attempt, seconds, cpu_seconds, peak_memory,
        date_part('epoch', coalesce(ready_at, created_at)) AS ready,
        date_part('epoch', job.started_at) AS started,
        date_part('epoch', job.finished_at) AS finished
    FROM shunter_attempt attempt, LATERAL (
        SELECT * FROM shunter_job
        WHERE id = attempt.job_id AND attempts_ended = attempt.number
            AND state || '' IN ('succeeded', 'failed')
        OFFSET 0  -- a probe by id for each attempt, never a scan of history
    ) job
    WHERE attempt.id BETWEEN %(first)s AND %(last)s
"""

# What varies between like errors: quoted text, addresses, paths, and words with a digit.
_DETAILS = r"""'[^']*'|"[^"]*"|\S*[0-9/@]\S*"""

_SUMS = f"""
    SELECT floor(finished / 60) * 60, floor(ready / 60) * 60,
        floor(ln(greatest(wait / {SHORTEST_WAIT}, 1)) * {BINS_PER_FOLD})::int,
        CASE WHEN state = 'failed' THEN type END,
        CASE WHEN state = 'failed' THEN regexp_replace(left(error, 200), %(details)s, '*', 'g') END,
        max(CASE WHEN state = 'failed' THEN ARRAY[lpad(id::text, 19), left(error, 300)] END),
        count(*), sum(wait), sum(wait * priority), sum(priority), max(wait),
        sum(greatest(1, (finished - ready) / greatest(finished - started, {SLOWDOWN_FLOOR}))),
        count(late), count(*) FILTER (WHERE late > {ON_TIME}), sum(greatest(late, 0) * priority),
        min(finished), max(finished), min(attempt), max(attempt), min(ready), max(started)
    FROM (
        SELECT *, greatest(started - ready, 0) AS wait,
            finished - date_part('epoch', deadline) AS late
        FROM ({ENDED} OFFSET 0) ended
    ) measured
    GROUP BY 1, 2, 3, 4, 5
"""


def roll_up(most_steps: int | None = None) -> None:
    """Bring the totals up to date, or as far as a caller that cannot wait long allows."""
    steps = 0
    while steps != most_steps and _behind():
        steps += 1
        with periods.writing() as ledger:
            if _add_next(ledger) < ATTEMPTS_AT_ONCE:
                return


def _behind() -> bool:
    [(behind,)] = sql.run(
        """
        SELECT (SELECT max(id) FROM shunter_attempt)
            > coalesce((SELECT last_attempt FROM shunter_ledger), 0)
        """
    )
    return bool(behind)


def _add_next(ledger: Ledger) -> int:
    first = ledger.last_attempt + 1
    [(count, last, _)] = sql.run(
        """
        SELECT count(*), max(id), set_config('jit', 'off', true)
        FROM (SELECT id FROM shunter_attempt WHERE id >= %(first)s ORDER BY id LIMIT %(most)s) next
        """,
        first=first,
        most=ATTEMPTS_AT_ONCE,
    )
    if not count:
        return 0
    by_time: dict[float, Totals] = defaultdict(Totals)
    failures = []
    for row in sql.run(_SUMS, first=first, last=last, details=_DETAILS):
        ended_in, arrived_in, wait_bin, failed_type, pattern, example, *sums = row
        jobs, wait, weighted_wait, priorities, longest, slowdown, deadlines, *sums = sums
        misses, tardiness, first_end, last_end, *sums = sums
        first_attempt, last_attempt, first_arrival, last_start = sums
        ended = Totals(
            jobs=jobs,
            wait=wait,
            weighted_wait=weighted_wait,
            priorities=priorities,
            longest_wait=longest,
            waits={wait_bin: jobs},
            slowdown=slowdown,
            deadlines=deadlines,
            deadline_misses=misses,
            tardiness=tardiness,
            first_end=first_end,
            last_end=last_end,
            first_attempt=first_attempt,
            last_attempt=last_attempt,
        )
        if failed_type is not None:
            failures.append(Failure(failed_type, jobs, int(example[0]), example[1]))
            ended.failed, ended.failures = jobs, {f"{failed_type} {pattern}": failures[-1]}
        by_time[ended_in].add(ended)
        by_time[arrived_in].add(
            Totals(
                arrivals=jobs,
                arrivals_weighted_wait=weighted_wait,
                arrivals_priorities=priorities,
                first_arrival=first_arrival,
                last_start=last_start,
            )
        )
    ledger.last_attempt = last
    periods.add(ledger, by_time)
    alerts.note_failures(failures)
    return int(count)
