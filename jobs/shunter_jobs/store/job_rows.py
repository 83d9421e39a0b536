"""Reading and locking jobs, as the dispatcher needs them."""

from collections.abc import Iterable
from functools import lru_cache
from math import floor, log
from typing import Any

import msgspec
from django.db.models.expressions import RawSQL
from msgspec import Struct

from shunter import limits
from shunter.protocol.retry_policy import RetryCounters
from shunter.protocol.spec import Options
from shunter.protocol.states import State
from shunter_jobs.store import sql
from shunter_jobs.store.transitions import TRACE, GrantedJob
from shunter_scheduler.estimates import Declared
from shunter_scheduler.model import MOST_PREEMPTIONS, Job, Limit, Profile

PACKABLE_ARGS_BYTES = 4 * limits.KIB  # keeps the grant of a full pack to a few megabytes
_MIDDLING_ARGS_BYTES = 64 * limits.KIB


class JobRow(Struct, gc=False):
    id: int
    state: str
    cancel_requested: bool
    review_from: int | None
    batch_id: int | None
    ready_at: float
    size: float
    deadline: float | None
    later_deadline: float | None
    type: str
    owner: str | None
    group: str
    urgent: bool
    priority: int
    forced: bool
    argument_bytes: int
    own_estimate: bool
    own_size: bool
    other_options: str
    retry_counters: str
    saved_seconds: float | None

    @property
    def options(self) -> Options:
        return _decode_options(self.other_options)

    @property
    def counters(self) -> RetryCounters:
        return _decode_counters(self.retry_counters)

    def for_scheduler(self) -> Job:
        profile = _profile(
            self.type,
            self.owner,
            self.group,
            self.urgent,
            self.priority,
            self.forced,
            self.argument_bytes,
            self.own_estimate,
            self.own_size,
            self.other_options,
            self.retry_counters,
            self.saved_seconds and _roughly(self.saved_seconds),
        )
        done = self.saved_seconds or 0.0
        return Job(
            self.id, profile, self.ready_at, self.size, self.deadline, done, self.later_deadline
        )


class LockedJob(Struct, gc=False):
    id: int
    state: str
    review_from: int | None


_decode_options = msgspec.json.Decoder(Options).decode
_decode_counters = msgspec.json.Decoder(RetryCounters).decode
# A durable job's wait for its turn counts from when its own wait ended.
_WOKEN_AT = """greatest(
    (SELECT finished_at FROM shunter_step WHERE job_id = shunter_job.id
        ORDER BY serial DESC LIMIT 1),
    (SELECT min(until) FROM shunter_step WHERE job_id = shunter_job.id AND finished_at IS NULL
        AND until <= statement_timestamp())
)"""
_SELECT = f"""
    SELECT id, state, cancel_requested, review_from, batch_id,
        date_part('epoch', greatest(
            coalesce(ready_at, created_at), CASE WHEN saved_seconds IS NOT NULL THEN {_WOKEN_AT} END
        )) AS ready_at, size,
        date_part('epoch', least(deadline, inherited_deadline)) AS deadline,
        CASE WHEN inherited_deadline < deadline THEN date_part('epoch', deadline) END
            AS later_deadline,
        type, owner_id::text AS owner, "group", urgent,
        greatest(priority, inherited_priority) AS priority, forced,
        CASE WHEN octet_length(args) <= {PACKABLE_ARGS_BYTES} THEN {PACKABLE_ARGS_BYTES}
            WHEN octet_length(args) <= {_MIDDLING_ARGS_BYTES} THEN {_MIDDLING_ARGS_BYTES}
            ELSE {limits.ARGUMENTS_BYTES} END AS argument_bytes,
        own_estimate, own_size,
        other_options, retry_counters, saved_seconds
    FROM shunter_job
"""


def read(ids: Iterable[int]) -> list[JobRow]:
    statement = f"{_SELECT} WHERE id = ANY(%(ids)s) ORDER BY id"
    return sql.fetch_often(JobRow, statement, ids=sql.as_array(ids))


def read_slice(state: State, after: int) -> list[JobRow]:
    which = f"state = '{state}' AND id > %(after)s ORDER BY id LIMIT {sql.SLICE}"
    return sql.fetch_often(JobRow, f"{_SELECT} WHERE {which}", after=after)


def scheduler_jobs(ids: Iterable[int]) -> dict[int, Job]:
    return {row.id: row.for_scheduler() for row in read(ids)}


def read_granted(ids: Iterable[int]) -> list[GrantedJob]:
    return sql.fetch_often(
        GrantedJob,
        f"""
        SELECT id, attempts_ended + 1 AS attempt, args, has_parents, {TRACE} AS trace
        FROM shunter_job WHERE id = ANY(%(ids)s) ORDER BY id
        """,
        ids=sql.as_array(ids),
    )


def lock(ids: Iterable[int]) -> dict[int, LockedJob]:
    """Lock the jobs that no other transaction holds."""
    rows = sql.fetch_often(
        LockedJob,
        """
        SELECT id, state, review_from FROM shunter_job WHERE id = ANY(%(ids)s)
        FOR NO KEY UPDATE SKIP LOCKED
        """,
        ids=sql.as_array(ids),
    )
    return {row.id: row for row in rows}


def wait_for_lock(id: int) -> None:
    """Never for the dispatcher's loop, nor while holding other jobs."""
    sql.run("SELECT FROM shunter_job WHERE id = %(id)s FOR NO KEY UPDATE", id=id)


def with_options(options: Options) -> RawSQL:
    """A value for `other_options`."""
    return RawSQL("(other_options::jsonb || %s::jsonb)::text", [sql.as_json(options)])


def without_option(name: str) -> RawSQL:
    """A value for `other_options`."""
    return RawSQL("(other_options::jsonb - %s::text)::text", [name])


def _roughly(seconds: float) -> float:
    """Rounded down by at most a twentieth, or a second."""
    return 1.05 ** floor(log(seconds, 1.05)) if seconds >= 1 else 0.0


@lru_cache(maxsize=20_000)
def _profile(
    type: str,
    owner: str | None,
    group: str,
    urgent: bool,
    priority: int,
    forced: bool,
    argument_bytes: int,
    own_estimate: bool,
    own_size: bool,
    other_options: str,
    retry_counters: str,
    done: float | None,
) -> Profile:
    options, counters = _decode_options(other_options), _decode_counters(retry_counters)
    may_repeat = options.rerun_if_lost is not False
    limit = None
    if options.limit_key is not None and (options.concurrency or options.rate):
        limit = Limit(options.limit_key, options.concurrency, _shared(options.rate))
    return Profile(
        type=_shared(type),
        user=_shared(owner),
        group=_shared(group or None),
        urgent=urgent,
        priority=priority,
        declared=_shared(
            Declared(options.estimate, options.memory, options.cpus, own_estimate, own_size)
        ),
        resources=_shared(tuple(sorted((options.resources or {}).items()))),
        limit=limit,
        preemptible=bool(options.preemptible)
        and may_repeat
        and counters.preemptions < MOST_PREEMPTIONS,
        packable=argument_bytes <= PACKABLE_ARGS_BYTES
        and may_repeat
        and not counters.solo
        and done is None,
        solo=counters.solo or not may_repeat,
        argument_bytes=argument_bytes,
        timeout=options.timeout,
        least_memory=counters.least_memory,
        mismatched_versions=counters.mismatched_versions,
        forced=forced,
        done=done or 0.0,
    )


@lru_cache(maxsize=1_000)
def _shared(value: Any) -> Any:
    """One object for equal values. With a limit key each, there are as many profiles as jobs."""
    return value
