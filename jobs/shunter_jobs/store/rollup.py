"""Adds ended jobs to the totals, each exactly once.

A success is final, so it is found by following the ids of attempts. Unlike times and the ids of
jobs, these commit in order: only the leading dispatcher writes attempts, one transaction after
another. A failure or a cancel can be undone by a retry, so both come as ledger entries.
"""

from django.db.models import Count, Max
from msgspec import Struct

from shunter.protocol.states import State
from shunter_jobs.models import Attempt, Ledger
from shunter_jobs.store import alerts, periods, sql
from shunter_jobs.store.ended import ENDED, YIELDED
from shunter_jobs.store.periods import Dated
from shunter_jobs.store.totals import BINS_PER_FOLD, SHORTEST_WAIT, Failure, Totals, decode
from shunter_scheduler.simulation.measures import ON_TIME, SLOWDOWN_FLOOR

ROWS_AT_ONCE = 10_000

# What varies between like errors: quoted text, addresses, paths, and words with a digit.
_DETAILS = r"""'[^']*'|"[^"]*"|\S*[0-9/@]\S*"""

_SUMS = f"""
    WITH entry AS (
        DELETE FROM shunter_ledgerentry
        WHERE id = ANY(ARRAY(SELECT id FROM shunter_ledgerentry ORDER BY id LIMIT %(most)s))
        RETURNING *
    ), ending AS (
        SELECT false AS withdraws, id, '' AS type, state, '' AS error, priority, attempt,
            ready, started, finished, due, yielded
        FROM ({ENDED} OFFSET 0) ended WHERE state = 'succeeded'
        UNION ALL
        SELECT withdraws, job_id, type, state, error, priority, last_attempt.id,
            date_part('epoch', ready_at), date_part('epoch', started_at),
            date_part('epoch', finished_at), date_part('epoch', deadline), coalesce(yielded, 0)
        FROM entry LEFT JOIN LATERAL (
            SELECT id, {YIELDED} AS yielded FROM shunter_attempt attempt
            WHERE job_id = entry.job_id AND number = attempts_ended OFFSET 0
        ) last_attempt ON true
    )
    SELECT withdraws, state, type,
        floor(finished / 60) * 60 AS ended_in, floor(ready / 60) * 60 AS arrived_in,
        floor(ln(greatest(wait / {SHORTEST_WAIT}, 1)) * {BINS_PER_FOLD})::int AS wait_bin,
        CASE WHEN state = 'failed' THEN regexp_replace(left(error, 200), %(details)s, '*', 'g') END
            AS pattern,
        count(*) AS jobs, min(id) AS first_job, max(id) AS last_job,
        substr(max(lpad(id::text, 19) || error COLLATE "C") FILTER (WHERE state = 'failed'), 20)
            AS last_error,
        json_strip_nulls(json_build_object(
            'jobs', count(*), 'wait', sum(wait), 'weighted_wait', sum(wait * priority),
            'priorities', sum(priority), 'longest_wait', max(wait),
            'slowdown', sum(greatest(
                1, (finished - ready) / greatest(finished - started - yielded, {SLOWDOWN_FLOOR})
            )),
            'deadlines', count(due),
            'deadline_misses',
                count(due) FILTER (WHERE state = 'failed' OR finished - due > {ON_TIME}),
            'tardiness', sum(greatest(finished - due, 0) * priority),
            'first_end', min(finished), 'last_end', max(finished),
            'first_attempt', min(attempt), 'last_attempt', max(attempt)
        ))::text AS ended,
        json_strip_nulls(json_build_object(
            'arrivals', count(*), 'arrivals_weighted_wait', sum(wait * priority),
            'arrivals_priorities', sum(priority),
            'first_arrival', min(ready), 'last_start', max(started)
        ))::text AS arrived
    FROM (SELECT *, greatest(started - ready, 0) + yielded AS wait FROM ending) measured
    GROUP BY withdraws, state, type, ended_in, arrived_in, wait_bin, pattern
"""


class _Sums(Struct):
    """Of jobs that ended alike."""

    withdraws: bool
    state: str
    type: str
    ended_in: float
    arrived_in: float
    wait_bin: int
    pattern: str | None  # of their errors
    jobs: int
    first_job: int
    last_job: int
    last_error: str | None
    ended: str  # `Totals` as JSON, for the minute in which they ended
    arrived: str  # and for that in which they arrived

    def dated(self) -> list[Dated]:
        if self.state == State.CANCELLED:
            missed = Totals(deadlines=self.jobs, deadline_misses=self.jobs, cancelled=self.jobs)
            missed.first_cancelled, missed.last_cancelled = self.first_job, self.last_job
            return [(self.ended_in, missed)]
        ended = decode(self.ended)
        ended.waits = {self.wait_bin: self.jobs}
        if self.state == State.FAILED:
            failure = Failure(self.type, self.jobs, self.last_job, self.last_error or "")
            ended.failed, ended.failures = self.jobs, {f"{self.type} {self.pattern}": failure}
        return [(self.ended_in, ended), (self.arrived_in, decode(self.arrived))]


def roll_up(most_steps: int | None = None) -> None:
    """Bring the totals up to date, or as far as a caller that cannot wait long allows."""
    steps = 0
    while steps != most_steps and _behind():
        steps += 1
        with periods.writing() as ledger:
            if _add_next(ledger) < ROWS_AT_ONCE:
                return


def _behind() -> bool:
    behind = sql.value(
        """
        SELECT (SELECT max(id) FROM shunter_attempt)
                > coalesce((SELECT last_attempt FROM shunter_ledger), 0)
            OR EXISTS (SELECT FROM shunter_ledgerentry)
        """
    )
    return bool(behind)


def _add_next(ledger: Ledger) -> int:
    """Returns how many attempts or entries it read, whichever is more."""
    first = ledger.last_attempt + 1
    unread = Attempt.objects.filter(id__gte=first).order_by("id")[:ROWS_AT_ONCE]
    attempts = unread.aggregate(count=Count("id"), last=Max("id"))
    ledger.last_attempt = attempts["last"] or ledger.last_attempt
    sums = sql.fetch(
        _Sums, _SUMS, first=first, last=ledger.last_attempt, most=ROWS_AT_ONCE, details=_DETAILS
    )
    added = [part for each in sums if not each.withdraws for part in each.dated()]
    periods.add(ledger, added)
    periods.withdraw(ledger, [part for each in sums if each.withdraws for part in each.dated()])
    alerts.note_failures([failure for _, part in added for failure in part.failures.values()])
    return max(
        int(attempts["count"]), sum(each.jobs for each in sums if each.state != State.SUCCEEDED)
    )
