"""The statements on durable jobs' steps, and the reading of their children's results."""

from collections.abc import Collection, Mapping

from msgspec import Raw, Struct

from shunter.protocol.saving import WAITS, Entry, Kind, Response, Result
from shunter.protocol.spec import Ref
from shunter.protocol.states import State
from shunter_jobs.store import sql
from shunter_jobs.store.lease import Deposed
from shunter_jobs.store.parent_results import PAGE_BYTES, PAGE_ROWS

# A row's id is its first serial.
NEXT_SERIAL = "nextval('shunter_step_id_seq')"
# Of the row `child`. Its error is the reason, if it was cancelled.
ERROR = "CASE WHEN child.state = 'cancelled' THEN child.reason ELSE child.error END"
TRACEBACK = """coalesce(CASE WHEN child.state = 'failed' THEN (
    SELECT traceback FROM shunter_attempt WHERE job_id = child.id AND number = child.attempts_ended
) END, '')"""
_IN_BATCH = (
    "SELECT * FROM shunter_job WHERE batch_id = %(of)s AND id > %(after)s ORDER BY batch_id, id"
)
_IN_TREE = """
    SELECT job.* FROM shunter_treemember,
        LATERAL (SELECT * FROM shunter_job WHERE id = job_id OFFSET 0) job
    WHERE root_id = %(of)s AND job_id > %(after)s ORDER BY root_id, job_id
"""


class NewStep(Struct, gc=False):
    job: int
    attempt: int
    key: str
    kind: Kind
    name: str
    digest: str
    value: str
    error: str
    open: bool
    seconds: float | None
    child: int | None
    batch: int | None


class _Count(Struct):
    count: int


class _Stored(Struct, gc=False):
    job: int
    restarted: bool
    key: str | None  # None if the job has no news
    kind: str
    name: str
    digest: str
    value: str | None
    error: str
    open: bool
    child: int | None
    batch: int | None
    serial: int
    last: int
    count: int


class _Member(Struct, gc=False):
    id: int
    state: str
    result: str | None
    error: str
    traceback: str
    last: int
    count: int


def submitted(job: str, child: str, batch: str) -> str:
    """SQL for whether a durable job submitted that child or that batch. The other is null."""
    return f"""EXISTS (
        SELECT FROM shunter_step WHERE child_id = {child} AND job_id + 0 = {job} AND kind = 'submit'
        UNION ALL
        SELECT FROM shunter_step WHERE job_id + 0 = {job} AND kind = 'submit' AND child_batch_id
            = coalesce({batch}, (SELECT batch_id FROM shunter_job WHERE id = {child}))
    )"""


def insert(steps: list[NewStep], epoch: int | None = None) -> None:
    """A repeat changes nothing. A wait with an error is abandoned, even if it has ended.

    With the leader's `epoch` it fences itself, and needs no transaction around it.
    """
    [leaders] = sql.fetch_often(
        _Count,
        f"""
        WITH leader AS (
            SELECT FROM shunter_leader
            WHERE epoch = coalesce(%(epoch)s::bigint, epoch) FOR KEY SHARE
        ), stored AS (
            INSERT INTO shunter_step (
                job_id, attempt, key, kind, name, digest, value, error, child_id, child_batch_id,
                id, serial, started_at, until, finished_at
            )
            SELECT job, attempt, key, kind, name, digest, value, error, child, batch,
                serial, serial, CASE WHEN open THEN now ELSE now - coalesce(span, '0') END,
                CASE WHEN open THEN now + span END, CASE WHEN NOT open THEN now END
            FROM statement_timestamp() now, (
                SELECT *, seconds * interval '1s' AS span, {NEXT_SERIAL} AS serial
                FROM json_to_recordset(%(rows)s) AS given(
                    job bigint, attempt int, key text, kind text, name text, digest text,
                    value text, error text, open bool, seconds float, child bigint, batch bigint
                )
            ) given WHERE EXISTS (TABLE leader)
            ON CONFLICT (job_id, key) DO NOTHING
        )
        SELECT count(*) FROM leader
        """,
        rows=sql.as_json(list({(each.job, each.key): each for each in steps}.values())),
        epoch=epoch,
    )
    if not leaders.count:
        raise Deposed
    if abandoned := [each for each in steps if each.error and each.kind in WAITS]:
        _abandon(abandoned)


def _abandon(waits: list[NewStep]) -> None:
    """An event that one of them had taken is free again."""
    sql.run(
        f"""
        WITH wait AS (
            UPDATE shunter_step step SET value = 'null', error = given.error,
                serial = {NEXT_SERIAL}, finished_at = coalesce(finished_at, statement_timestamp())
            FROM json_to_recordset(%(rows)s) AS given(job bigint, key text, error text)
            WHERE id = (SELECT id FROM shunter_step WHERE job_id = job AND key = given.key)
                AND step.error <> given.error
            RETURNING id, job_id
        )
        UPDATE shunter_event SET step_id = NULL WHERE id = ANY(ARRAY(
            SELECT (SELECT id FROM shunter_event WHERE job_id = wait.job_id AND step_id = wait.id)
            FROM wait
        ))
        """,
        rows=sql.as_json(waits),
    )


def read(cursors: Mapping[int, int]) -> dict[int, Response]:
    """The entries of each job that follow its cursor. The jobs share about one page."""
    rows = max(20, PAGE_ROWS // len(cursors))
    found = sql.fetch_often(
        _Stored,
        """
        SELECT job, restarted, key, kind, name, digest, value, error, finished_at IS NULL AS open,
            child_id AS child, child_batch_id AS batch, serial, last, count
        FROM unnest(%(jobs)s::bigint[], %(cursors)s::bigint[]) given(job, cursor), LATERAL (
            SELECT cursor > 0 AND NOT EXISTS (
                SELECT FROM shunter_step WHERE job_id = job AND id + 0 <= cursor OFFSET 0
            ) OFFSET 0
        ) earlier(restarted) LEFT JOIN LATERAL (
            SELECT *, max(serial) OVER () AS last, count(*) OVER () AS count,
                sum(coalesce(octet_length(value), 0)) OVER (ORDER BY serial)
                    - coalesce(octet_length(value), 0) AS before
            FROM (
                SELECT * FROM shunter_step WHERE job_id = job AND serial > cursor
                ORDER BY job_id, serial LIMIT %(rows)s
            ) next
        ) page ON before < %(bytes)s ORDER BY serial
        """,
        jobs=sql.as_array(cursors),
        cursors=sql.as_array(cursors.values()),
        rows=rows,
        bytes=PAGE_BYTES // len(cursors),
    )
    pages = {job: Response(cursor=cursor) for job, cursor in cursors.items()}
    for row in found:
        page = pages[row.job]
        page.restarted = row.restarted
        if row.key is None:
            continue
        entry = Entry(row.key, Kind(row.kind), row.name, row.digest, Raw(row.value or "null"))
        entry.error, entry.open, entry.serial = row.error, row.open, row.serial
        entry.job, entry.batch = row.child, row.batch
        page.entries.append(entry)
        page.cursor = row.serial
        page.more = row.serial < row.last or row.count == rows
    return pages


def read_results(job: int, of: Ref, after: int) -> Response:
    """A page of the results in a batch that this job submitted, or in the tree of a child."""
    which = _IN_TREE if of.kind == "job" else _IN_BATCH
    given = ("%(of)s", "NULL") if of.kind == "job" else ("NULL", "%(of)s")
    members = sql.fetch_often(
        _Member,
        f"""
        SELECT id, state, result, error, traceback, last, count FROM (
            SELECT *, max(id) OVER () AS last, count(*) OVER () AS count,
                sum(size) OVER (ORDER BY id) - size AS before
            FROM (
                SELECT id, state, result, {ERROR} AS error, {TRACEBACK} AS traceback
                FROM ({which} LIMIT {PAGE_ROWS}) child
                WHERE {submitted("%(job)s", *given)}
            ) next, LATERAL (
                SELECT coalesce(octet_length(result), 0) + octet_length(error || traceback)
            ) measured(size)
        ) page WHERE before < {PAGE_BYTES} ORDER BY id
        """,
        job=job,
        of=of.id,
        after=after,
    )
    page = Response(cursor=after)
    for row in members:
        result = Raw(row.result or "null")
        page.results.append(Result(row.id, State(row.state), result, row.error, row.traceback))
        page.cursor, page.more = row.id, row.id < row.last or row.count == PAGE_ROWS
    return page


def forget_last_failures(jobs: Collection[int]) -> None:
    """Drop the waits that failed, if the job did nothing after them, so that a retry asks again."""
    sql.run(
        """
        DELETE FROM shunter_step step
        WHERE job_id = ANY(%(ids)s) AND kind <> 'step' AND error <> ''
            AND NOT EXISTS (
                SELECT FROM shunter_step later
                WHERE later.job_id = step.job_id AND later.serial > step.serial
                    AND later.started_at > step.finished_at
            )
        """,
        ids=sql.as_array(jobs),
    )


def drop(jobs: Collection[int]) -> None:
    """With the events that they took, and their dependencies."""
    for table, only in (
        ("shunter_step", "true"),
        ("shunter_event", "step_id IS NOT NULL"),
        ("shunter_dependency", "step IS NOT NULL"),
    ):
        statement = f"DELETE FROM {table} WHERE job_id = ANY(%(ids)s) AND {only}"
        sql.run(statement, ids=sql.as_array(jobs))
