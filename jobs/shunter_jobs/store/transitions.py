"""Every change of a job's state.

Each transition locks the jobs that are free, moves those that it applies to, and checks every move
against `MOVES`. None waits for a lock: a job that another transaction holds is returned as
`locked`, for the caller to try again.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from msgspec import Struct

from shunter.protocol.states import UNFINISHED, WAITING, Outcome, State, check_move
from shunter_jobs.store import sql
from shunter_jobs.store.batches import UNFINISHED_JOBS


class Moves(Struct):
    """What a transition did."""

    kinds: list[list[str]] = []  # each pair of a source and a target that occurred
    jobs: list[int] = []
    waiting: list[int] = []  # those of `jobs` that are now new, queued or rejected
    parents: list[int] = []  # those that have ended, and have dependants
    batches: list[int] = []  # whose last unfinished jobs were among them
    in_batches: list[int] = []  # of all that have ended
    locked: list[int] = []


class NewGrant(Struct):
    id: int
    worker: str
    jobs: list[int]
    cpus: float
    memory: int
    resources: str
    expected: float
    together: bool = False
    process: int | None = None


TRACE = """
    CASE WHEN trace IS NOT NULL THEN json_build_array(trace::json, date_part('epoch', coalesce(
        (SELECT max(finished_at) FROM shunter_attempt WHERE job_id = shunter_job.id), created_at
    )))::text END
"""


class GrantedJob(Struct, gc=False):
    id: int
    attempt: int
    args: str | None  # left out if they are large
    has_parents: bool
    trace: str | None  # a `wire.Trace`


class Ending(Struct, omit_defaults=True, gc=False):
    """An attempt's end, and what follows for its job. The defaults are those of a success."""

    job: int
    number: int
    grant_id: int
    delay: float  # from the grant to the start
    seconds: float
    cpu: float | None = None
    peak: int | None = None
    yielded: float | None = None
    result: str | None = None
    outcome: Outcome | None = None
    error: str = ""
    traceback: str = ""
    state: State | None = None
    job_error: str = ""
    reason: str | None = None
    counters: str | None = None
    retry_in: float | None = None


SMALL_ARGS_BYTES = 16 * 1024

_NOW = "statement_timestamp()"
_IDS = "unnest(%(ids)s::bigint[]) given(job)"
_VALUES = "(SELECT key::bigint AS job, value FROM json_each_text(%(values)s)) given"
_GRANTED = "IN (SELECT unnest(job_ids) FROM shunter_grant)"
# The dependencies of a job that may wait for others are reviewed, so that they inherit anew.
REVIEW_ANEW = "review_from = CASE WHEN blocked OR saved_seconds IS NOT NULL THEN 0 END"
_CANCEL = f"state = 'cancelled', finished_at = {_NOW}, {REVIEW_ANEW}"
# Of the relation `final`. Jobs that end together have close ids, so one probe often rules all out.
_WITH_DEPENDANTS = " UNION ".join(
    f"""
    SELECT id FROM final WHERE EXISTS (
        SELECT FROM {table}
        WHERE {column} BETWEEN (SELECT min(id) FROM final) AND (SELECT max(id) FROM final)
    ) AND EXISTS (SELECT FROM {table} WHERE {column} = final.id OFFSET 0)
    """
    for table, column in (("shunter_dependency", "parent_id"), ("shunter_treemember", "job_id"))
)


def queue_due() -> Moves:
    """Queue a slice of the new jobs whose time has come."""
    due = _first(f"state = 'new' AND NOT blocked AND start_at <= {_NOW}", by="start_at")
    return _move(due, [State.NEW], _queue("start_at"))


def expire() -> Moves:
    """Cancel a slice of the jobs that have not started in time."""
    late = f"""
        state IN ('new', 'queued', 'rejected') AND started_at IS NULL AND expires_at <= {_NOW}
        AND NOT id {_GRANTED}
    """
    reason = "reason = 'it expired before it could start'"
    return _move(_first(late, by="expires_at"), WAITING, f"{_CANCEL}, {reason}")


def unblock(ids: Collection[int], reviewed: Collection[int]) -> Moves:
    """Free the jobs that wait for no parent any more. The caller has locked them.

    `reviewed` are jobs whose last dependency has just been reviewed.
    """
    free = """
        blocked AND (review_from IS NULL OR job.id = ANY(%(reviewed)s)) AND NOT EXISTS (
            SELECT FROM shunter_dependency WHERE job_id = job.id AND open OFFSET 0
        )
    """
    not_yet_due = f"""
        later AS (
            UPDATE shunter_job job SET blocked = false, review_from = NULL FROM chosen
            WHERE job.id = chosen.job AND source = 'new' AND start_at > {_NOW} AND {free}
        ),
    """
    return _move(
        _IDS,
        [State.NEW],
        f"blocked = false, review_from = NULL, {_queue(_NOW)}",
        only=f"coalesce(start_at <= {_NOW}, true) AND {free}",
        beside=not_yet_due,
        ids=sql.as_array(ids),
        reviewed=sql.as_array(reviewed),
    )


def wake(ids: Iterable[int]) -> Moves:
    """Queue durable jobs that have news, if they wait for any. The caller has locked them."""
    waits = """
        NOT blocked AND NOT cancel_requested AND (
            SELECT outcome FROM shunter_attempt WHERE job_id = job.id AND number = attempts_ended
        ) = 'waiting'
    """
    return _move(_IDS, [State.NEW], _queue(_NOW), only=waits, ids=sql.as_array(ids))


def reject(reasons: Mapping[int, str]) -> Moves:
    change = "state = 'rejected', reason = value"
    return _move(_VALUES, [State.QUEUED], change, values=sql.as_json(reasons))


def readmit(ids: Iterable[int], *, force: bool = False) -> Moves:
    """Queue rejected jobs again. With `force`, they run even if no worker seems large enough."""
    change = "state = 'queued', reason = '', forced = forced OR %(force)s"
    return _move(_IDS, [State.REJECTED], change, ids=sql.as_array(ids), force=force)


def cancel(ids: Iterable[int], reason: str) -> Moves:
    """A job that is granted is only marked, until its worker has stopped it.

    The caller has locked them, as `start` does, so this sees every grant made before the cancel.
    """
    return _move(
        f"(SELECT job, job {_GRANTED} AS granted FROM {_IDS}) given",
        UNFINISHED,
        f"""
        reason = %(reason)s, cancel_requested = granted, {REVIEW_ANEW},
        state = CASE WHEN granted THEN state ELSE 'cancelled' END,
        finished_at = CASE WHEN NOT granted THEN {_NOW} END
        """,
        ids=sql.as_array(ids),
        reason=reason,
    )


def finish_cancel(ids: Iterable[int]) -> Moves:
    """Cancel jobs that were marked under a grant which has since ended."""
    return _move(_IDS, WAITING, _CANCEL, only="cancel_requested", ids=sql.as_array(ids))


def orphan(causes: Iterable[tuple[int, int, str]]) -> Moves:
    """Cancel jobs whose parents failed them. Each cause is a job, its dependency and a reason."""
    rows = [{"job": job, "link": link, "why": why} for job, link, why in causes]
    return _move(
        "json_to_recordset(%(rows)s) AS given(job bigint, link bigint, why text)",
        [State.NEW],
        f"{_CANCEL}, orphaned_by = link, reason = why",
        rows=sql.as_json(rows),
    )


def retry(ids: Iterable[int]) -> Moves:
    """Back to `new`, where a deadline or expiry that was given as a duration starts again.

    It is blocked until the dispatcher has reviewed its dependencies.
    """
    return _move(
        _IDS,
        [State.FAILED, State.CANCELLED],
        """
        state = 'new', blocked = true, review_from = 0, orphaned_by = NULL,
        cancel_requested = false, retry_counters = '{}', reason = '', error = '', expires_at = NULL,
        deadline = CASE WHEN other_options::json -> 'deadline' IS NULL THEN deadline END,
        start_at = CASE WHEN saved_seconds IS NULL THEN start_at END,
        ready_at = NULL, started_at = NULL, finished_at = NULL
        """,
        ids=sql.as_array(ids),
    )


def leave_cancelled(reasons: Mapping[int, str]) -> None:
    """Say why a retry has not revived these jobs."""
    sql.run(
        f"""
        UPDATE shunter_job SET reason = value FROM {_VALUES}
        WHERE id = (SELECT id FROM shunter_job WHERE id = job FOR NO KEY UPDATE SKIP LOCKED)
            AND state = 'cancelled'
        """,
        values=sql.as_json(reasons),
    )


def start(grants: list[NewGrant]) -> list[GrantedJob]:
    """Grant those of the jobs that are still queued and not locked.

    They become `running`, except that a pack's rows are only locked, against a cancel, which saves
    a write for each job.
    """
    check_move(State.QUEUED, State.RUNNING)
    return sql.fetch_often(
        GrantedJob,
        f"""
        WITH claim AS (
            SELECT * FROM json_to_recordset(%(grants)s) AS claim(
                id bigint, worker text, jobs bigint[], cpus float, memory bigint, resources text,
                expected float, together bool, process bigint
            )
        ), locked AS MATERIALIZED (
            SELECT claim.id AS grant_id, job.* FROM claim, LATERAL (
                SELECT id, attempts_ended + 1 AS attempt, has_parents, {TRACE} AS trace,
                    CASE WHEN octet_length(args) <= {SMALL_ARGS_BYTES} THEN args END AS args,
                    state = 'queued' AND NOT cancel_requested
                        AND (expires_at IS NULL OR expires_at > {_NOW} OR started_at IS NOT NULL)
                        AS free
                FROM shunter_job WHERE id = ANY(claim.jobs) FOR NO KEY UPDATE SKIP LOCKED
            ) job
        ), granted AS (
            INSERT INTO shunter_grant (
                id, worker_id, job_ids, cpus, memory, resources, expected_seconds, process
            )
            SELECT claim.id, worker, members.ids, cpus, memory, resources, expected, process
            FROM claim JOIN (
                SELECT grant_id, array_agg(id) AS ids FROM locked WHERE free GROUP BY grant_id
            ) members ON members.grant_id = claim.id
            RETURNING id, job_ids
        ), started AS (
            UPDATE shunter_job
            SET state = 'running', reason = '', started_at = coalesce(started_at, {_NOW})
            WHERE id = ANY(ARRAY(
                SELECT unnest(job_ids) FROM granted JOIN claim USING (id)
                WHERE together OR cardinality(job_ids) = 1
            ))
        )
        SELECT id, attempt, args, has_parents, trace FROM locked WHERE free
        """,
        grants=sql.as_json(grants),
    )


def narrow(grant: int, job: int) -> Moves:
    """A member of a pack has run long, and keeps the grant to itself. The caller has locked it."""
    return _move(
        _IDS,
        [State.QUEUED],
        "state = 'running', started_at = coalesce(started_at, (SELECT granted_at FROM narrowed))",
        beside="""
        narrowed AS (
            UPDATE shunter_grant SET job_ids = %(ids)s WHERE id = %(grant)s RETURNING granted_at
        ),
        """,
        ids=sql.as_array([job]),
        grant=grant,
    )


def shrink(remaining: Mapping[int, Collection[int]]) -> None:
    """Leave each of these grants only the jobs that still run under it."""
    sql.run(
        """
        UPDATE shunter_grant SET job_ids = jobs
        FROM json_to_recordset(%(rows)s) AS given(id bigint, jobs bigint[])
        WHERE shunter_grant.id = given.id
        """,
        rows=sql.as_json([{"id": id, "jobs": list(jobs)} for id, jobs in remaining.items()]),
    )


def give_back(counters: Mapping[int, str]) -> Moves:
    """Queue granted jobs again that never started."""
    change = """
        state = 'queued', retry_counters = value,
        started_at = CASE WHEN attempts_ended > 0 THEN started_at END
    """
    return _move(_VALUES, [State.QUEUED, State.RUNNING], change, values=sql.as_json(counters))


def end(endings: list[Ending], closed_grants: Iterable[int]) -> Moves:
    """Store the attempts, move their jobs and drop the grants.

    A grant with a locked job is left as it is, with all its jobs. A worker's figures are clamped,
    so that no report can make the statement fail.
    """
    given = """
        json_to_recordset(%(endings)s) AS given(
            job bigint, number int, grant_id bigint, delay float, seconds float, cpu float,
            peak numeric, yielded float, result text, outcome text, error text, traceback text,
            state text, job_error text, reason text, counters text, retry_in float
        )
    """
    attempts = f"""
        held_up AS (SELECT grant_id FROM locked), ended AS (
            SELECT chosen.*, worker_id, cpus, memory, expected_seconds,
                least(granted_at + {_span("delay")}, {_NOW}) AS started,
                least(
                    granted_at + {_span("delay")} + {_span("seconds")} + {_span("yielded")}, {_NOW}
                ) AS finished
            FROM chosen JOIN shunter_grant ON shunter_grant.id = grant_id
            WHERE source IS NOT NULL AND grant_id NOT IN (TABLE held_up)
        ), kept AS (
            INSERT INTO shunter_attempt (
                job_id, number, worker_id, outcome, started_at, finished_at, seconds,
                expected_seconds, cpus, cpu_seconds, memory, peak_memory, error, traceback,
                lost_grant
            )
            SELECT job, number, worker_id, coalesce(outcome, 'succeeded'), started, finished,
                seconds, expected_seconds, cpus, cpu, memory,
                CASE WHEN peak BETWEEN 0 AND 1e18 THEN peak END, coalesce(error, ''),
                coalesce(traceback, ''), CASE WHEN outcome = 'lost' THEN grant_id END
            FROM ended
        ), closed AS (
            DELETE FROM shunter_grant WHERE id = ANY(%(closed)s) AND id NOT IN (TABLE held_up)
        ),
    """
    change = f"""
        state = coalesce(ended.state, 'succeeded'), attempts_ended = number,
        result = ended.result, error = coalesce(job_error, ''),
        reason = CASE WHEN cancel_requested AND ended.state <> 'failed' THEN job.reason
            ELSE coalesce(ended.reason, '') END,
        retry_counters = coalesce(counters, retry_counters),
        start_at = CASE WHEN retry_in IS NOT NULL THEN {_NOW} + {_span("retry_in")} END,
        started_at = coalesce(started_at, started),
        finished_at = CASE WHEN ended.state IN ('new', 'queued') THEN NULL ELSE finished END
    """
    return _move(
        given,
        [State.QUEUED, State.RUNNING],
        change,
        only="attempts_ended = number - 1",
        beside=attempts,
        using="ended",
        endings=sql.as_json(endings),
        closed=sql.as_array(closed_grants),
    )


def with_dependants(ids: Iterable[int]) -> list[int]:
    """Those of the jobs that have dependants."""
    given = "WITH final AS (SELECT unnest(%(ids)s::bigint[]) AS id)"
    return sql.column(given + _WITH_DEPENDANTS, ids=sql.as_array(ids))


def reinstate(grant: int, worker: str, ids: Iterable[int]) -> Moves:
    """Take back the loss of attempts that no other has followed, and restore their grant."""
    given = f"""(
        SELECT job, lost.* FROM {_IDS}, LATERAL (
            SELECT * FROM shunter_attempt
            WHERE job_id = job AND lost_grant = %(grant)s AND worker_id = %(worker)s OFFSET 0
        ) lost WHERE NOT job {_GRANTED}
    ) given"""
    restored = """
        latest AS (
            SELECT chosen.* FROM chosen WHERE source IN ('queued', 'failed')
                AND number = (SELECT attempts_ended FROM shunter_job WHERE id = chosen.job)
                AND NOT EXISTS (TABLE locked)
        ), dropped AS (
            DELETE FROM shunter_attempt WHERE id = ANY(ARRAY(SELECT id FROM latest))
        ), restored AS (
            INSERT INTO shunter_grant (
                id, worker_id, job_ids, cpus, memory, resources, expected_seconds, granted_at
            )
            SELECT lost_grant, worker_id, array_agg(job), max(cpus), max(memory), '{}',
                max(expected_seconds), min(started_at)
            FROM latest GROUP BY 1, 2
        ),
    """
    return _move(
        given,
        [State.QUEUED, State.FAILED],
        "state = 'running', attempts_ended = number - 1, finished_at = NULL, error = ''",
        beside=restored,
        using="latest",
        ids=sql.as_array(ids),
        grant=grant,
        worker=worker,
    )


def _move(
    given: str,
    sources: Iterable[State],
    change: str,
    *,
    only: str = "true",
    beside: str = "",
    using: str = "chosen",
    **parameters: Any,
) -> Moves:
    """Apply `change` to the jobs of the relation `given` that are in one of the `sources`.

    `chosen` is `given` with each job's state as `source`, which is null if the job is locked.
    `beside` holds further parts of the statement, of which `using` may take the place of `chosen`.
    """
    states = ", ".join(f"'{state}'" for state in sources)
    [moves] = sql.fetch_often(
        Moves,
        f"""
        WITH chosen AS MATERIALIZED (
            SELECT given.*, (
                SELECT state FROM shunter_job WHERE id = given.job FOR NO KEY UPDATE SKIP LOCKED
            ) AS source FROM {given}
        ), locked AS (
            SELECT * FROM chosen
            WHERE source IS NULL AND EXISTS (SELECT FROM shunter_job WHERE id = job OFFSET 0)
        ), {beside} moved AS (
            UPDATE shunter_job job SET {change} FROM {using}
            WHERE job.id = {using}.job AND source IN ({states}) AND {only}
            RETURNING job.id, batch_id, source, job.state, job.finished_at
        ), final AS (
            SELECT id, batch_id FROM moved WHERE finished_at IS NOT NULL
        ), batch AS (
            SELECT DISTINCT batch_id AS id FROM final WHERE batch_id IS NOT NULL
        )
        SELECT
            ARRAY(SELECT ARRAY[source, state] FROM moved GROUP BY source, state) AS kinds,
            ARRAY(SELECT id FROM moved) AS jobs,
            ARRAY(SELECT id FROM moved WHERE state IN ('new', 'queued', 'rejected')) AS waiting,
            ARRAY({_WITH_DEPENDANTS}) AS parents,
            ARRAY(
                SELECT id FROM batch WHERE NOT EXISTS (  -- the statement sees the jobs as they were
                    {UNFINISHED_JOBS} AND id NOT IN (SELECT id FROM final) OFFSET 0
                )
            ) AS batches,
            ARRAY(TABLE batch) AS in_batches,
            ARRAY(SELECT job FROM locked) AS locked
        """,
        **parameters,
    )
    for source, target in moves.kinds:
        check_move(State(source), State(target))
    return moves


def _first(condition: str, by: str) -> str:
    return f"""(
        SELECT id AS job FROM shunter_job WHERE {condition}
        ORDER BY {by} LIMIT {sql.SLICE} FOR NO KEY UPDATE SKIP LOCKED
    ) given"""


def _queue(since: str) -> str:
    """Durations count from `since`. A job that is being retried keeps its place."""
    return f"""
        state = 'queued', reason = '', start_at = NULL, ready_at = coalesce(ready_at, {since}),
        deadline = coalesce(
            deadline, {since} + (other_options::json ->> 'deadline')::float * interval '1s'
        ),
        expires_at = coalesce(
            expires_at, {since} + (other_options::json ->> 'expires')::float * interval '1s'
        )
    """


def _span(seconds: str) -> str:
    return f"least(greatest({seconds}, 0), 1e10) * interval '1s'"
