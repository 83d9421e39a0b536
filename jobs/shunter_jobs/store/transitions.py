"""The dispatcher's statements that start and end attempts."""

from collections.abc import Iterable

from msgspec import Struct

from shunter.protocol.states import Outcome, State
from shunter_jobs.store import sql
from shunter_jobs.store.batches import UNFINISHED_JOBS


class NewGrant(Struct):
    id: int
    worker: str
    jobs: list[int]
    cpus: float
    memory: int
    resources: str
    expected: float


class Ending(Struct, omit_defaults=True, gc=False):
    """An attempt's end, and what follows for its job. The defaults are those of a success."""

    job: int
    number: int
    grant_id: int
    delay: float  # from the grant to the start
    seconds: float
    cpu: float | None = None
    peak: int | None = None
    result: str | None = None
    outcome: Outcome | None = None
    error: str = ""
    traceback: str = ""
    state: State | None = None
    job_error: str = ""
    reason: str | None = None
    setbacks: str | None = None
    retry_in: float | None = None


# Job, attempt, arguments, and the bytes of its parents' results if it has parents.
WorkRow = tuple[int, int, str, int | None]


def grant(grants: list[NewGrant]) -> list[WorkRow]:
    """Grant those of the jobs that are still queued, and give their rows.

    A job that runs alone becomes `running`. A pack's rows are only locked, against a cancel, which
    saves a write for each job.
    """
    return sql.run_often(
        """
        WITH claim AS (
            SELECT * FROM json_to_recordset(%(grants)s) AS claim(
                id bigint, worker text, jobs bigint[], cpus float, memory bigint, resources text,
                expected float
            )
        ), locked AS MATERIALIZED (
            SELECT claim.id AS grant_id, job.* FROM claim, LATERAL (
                SELECT id, attempts_ended, args, parents_bytes,
                    state = 'queued' AND NOT cancel_requested AND (
                        expires_at IS NULL OR expires_at > statement_timestamp()
                        OR started_at IS NOT NULL
                    ) AS free
                FROM shunter_job WHERE id = ANY(claim.jobs) FOR NO KEY UPDATE SKIP LOCKED
            ) job
        ), granted AS (
            INSERT INTO shunter_grant (
                id, worker_id, job_ids, cpus, memory, resources, expected_seconds
            )
            SELECT claim.id, worker, members.ids, cpus, memory, resources, expected
            FROM claim JOIN (
                SELECT grant_id, array_agg(id) AS ids FROM locked WHERE free GROUP BY grant_id
            ) members ON members.grant_id = claim.id
            RETURNING job_ids
        ), started AS (
            UPDATE shunter_job SET
                state = 'running', reason = '',
                started_at = coalesce(started_at, statement_timestamp())
            WHERE id = ANY(ARRAY(SELECT job_ids[1] FROM granted WHERE cardinality(job_ids) = 1))
        )
        SELECT id, attempts_ended + 1, args, parents_bytes FROM locked WHERE free
        """,
        grants=sql.as_json(grants),
    )


def work(ids: Iterable[int]) -> list[WorkRow]:
    return sql.run(
        """
        SELECT id, attempts_ended + 1, args, parents_bytes FROM shunter_job
        WHERE id = ANY(%(ids)s) ORDER BY id
        """,
        ids=sql.as_array(ids),
    )


def end(endings: list[Ending], closed_grants: list[int]) -> list[int]:
    """Keep the attempts, move their jobs and drop the grants. Gives batches that may be done."""
    rows = sql.run_often(
        f"""
        WITH ended AS (
            SELECT ending.*, worker_id, cpus, memory, expected_seconds,
                least(granted_at + delay * interval '1s', statement_timestamp()) AS started,
                least(granted_at + (delay + seconds) * interval '1s', statement_timestamp())
                    AS finished
            FROM json_to_recordset(%(endings)s) AS ending(
                job bigint, number int, grant_id bigint, delay float, seconds float, cpu float,
                peak bigint, result text, outcome text, error text, traceback text, state text,
                job_error text, reason text, setbacks text, retry_in float
            ) JOIN shunter_grant ON shunter_grant.id = grant_id
        ), kept AS (
            INSERT INTO shunter_attempt (
                job_id, number, worker_id, outcome, started_at, finished_at, seconds,
                expected_seconds, cpus, cpu_seconds, memory, peak_memory, error, traceback
            )
            SELECT job, number, worker_id, coalesce(outcome, 'succeeded'), started, finished,
                seconds, expected_seconds, cpus, cpu, memory, peak, coalesce(error, ''),
                coalesce(traceback, '')
            FROM ended
        ), moved AS (
            UPDATE shunter_job job SET
                state = coalesce(ended.state, 'succeeded'),
                attempts_ended = number,
                result = ended.result,
                error = coalesce(job_error, ''),
                reason = CASE WHEN cancel_requested AND ended.state <> 'failed' THEN job.reason
                    ELSE coalesce(ended.reason, '') END,
                setbacks = coalesce(ended.setbacks, job.setbacks),
                start_at = statement_timestamp() + retry_in * interval '1s',
                started_at = coalesce(started_at, started),
                finished_at = CASE WHEN ended.state IN ('new', 'queued') THEN NULL ELSE finished END
            FROM ended WHERE job.id = ended.job AND job.attempts_ended = ended.number - 1
            RETURNING batch_id
        ), closed AS (
            DELETE FROM shunter_grant WHERE id = ANY(%(closed)s)
        )
        SELECT id FROM (SELECT DISTINCT batch_id FROM moved) batch(id)
        WHERE id IS NOT NULL AND NOT EXISTS (
            {UNFINISHED_JOBS} AND id NOT IN (SELECT job FROM ended)  -- it sees them as they were
            OFFSET 0
        )
        """,
        endings=sql.as_json(endings),
        closed=sql.as_array(closed_grants),
    )
    return [batch for (batch,) in rows]


def narrow(grant_id: int, job_id: int) -> None:
    """A member of a pack has run long, and now has the grant to itself."""
    sql.run(
        """
        WITH narrowed AS (
            UPDATE shunter_grant SET job_ids = ARRAY[%(job)s::bigint] WHERE id = %(grant)s
            RETURNING granted_at
        )
        UPDATE shunter_job SET state = 'running', started_at = coalesce(started_at, granted_at)
        FROM narrowed WHERE id = %(job)s
        """,
        grant=grant_id,
        job=job_id,
    )


def give_back(setbacks_by_job: dict[int, str]) -> None:
    """Queue granted jobs again that never started."""
    sql.run(
        """
        UPDATE shunter_job job SET
            state = 'queued', setbacks = given.value,
            started_at = CASE WHEN attempts_ended > 0 THEN started_at END
        FROM json_each_text(%(jobs)s) given WHERE job.id = given.key::bigint
        """,
        jobs=sql.as_json(setbacks_by_job),
    )


class NewOutput(Struct):
    job: int
    attempt: int
    place: int
    text: str
    worker: str
    running: bool


def keep_output(pieces: list[NewOutput]) -> None:
    """Only the worker that runs an attempt, or ran it, adds to its log."""
    sql.run(
        """
        INSERT INTO shunter_logpiece (job_id, attempt, position, text)
        SELECT job, attempt, place, text FROM json_to_recordset(%(pieces)s) AS piece(
            job bigint, attempt int, place bigint, text text, worker text, running bool
        )
        WHERE running OR EXISTS (
            SELECT FROM shunter_attempt
            WHERE job_id = job AND number = attempt AND worker_id = worker
        )
        ON CONFLICT DO NOTHING
        """,
        pieces=sql.as_json(pieces),
    )
