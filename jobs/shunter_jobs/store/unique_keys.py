"""Which job holds each `unique` key.

A key's row names the last job that took it. Whether that job still holds it is read from the job,
so nothing is written when a job ends.

A receipt is a row too. It names the job that an idempotency key was given, which may be a holder
that has another.
"""

import hashlib
from collections.abc import Collection, Mapping
from typing import Any

from msgspec import Struct

from shunter_jobs.store import sql


class _Holder(Struct, gc=False):
    digest: str
    job: int


class _Keyed(Struct, gc=False):
    id: int
    owner: str | None
    type: str
    key: str


def digest(owner: Any, type: str, key: str) -> str:
    """Each owner has keys of their own for each type, which goes by the first name that it had."""
    return hashlib.sha256(f"{owner}\0{type}\0{key}".encode()).hexdigest()[:32]


def take_turn(owner: Any, *, alone: bool) -> None:
    """Before `claim`, which locks keys in order.

    Several calls of that could still deadlock, so their transaction goes `alone` among its owner's.
    """
    function = "pg_advisory_xact_lock" if alone else "pg_advisory_xact_lock_shared"
    sql.run(f"SELECT {function}(hashtextextended(%(name)s, 0))", name=f"shunter unique {owner}")


def claim(digests: Collection[str], *, for_retry: bool = False) -> dict[str, int]:
    """The jobs that hold these keys. The other keys are locked until the commit, for `give`."""
    held = _holders(digests, for_retry)
    if free := [each for each in digests if each not in held]:
        sql.run(
            """
            INSERT INTO shunter_uniquekey (digest)
            SELECT DISTINCT json_array_elements_text(%(digests)s) ORDER BY 1
            ON CONFLICT (digest) DO UPDATE SET job_id = NULL WHERE false  -- which only locks it
            """,
            digests=sql.as_json(free),
        )
        held |= _holders(free, for_retry)  # for which it may have waited
    return held


def redeem(receipts: Collection[str]) -> dict[str, int]:
    """The jobs that these name. All are locked until the commit. Call it before `claim`."""
    found = sql.fetch(
        _Holder,
        """
        WITH locked AS (
            INSERT INTO shunter_uniquekey AS old (digest)
            SELECT DISTINCT json_array_elements_text(%(digests)s) ORDER BY 1
            ON CONFLICT (digest) DO UPDATE SET job_id = old.job_id RETURNING digest, job_id
        )
        SELECT digest, job_id AS job FROM locked
        WHERE EXISTS (SELECT FROM shunter_job WHERE id = job_id OFFSET 0)
        """,
        digests=sql.as_json(list(receipts)),
    )
    return {each.digest: each.job for each in found}


def give(jobs: Mapping[str, int]) -> None:
    sql.run(
        """
        INSERT INTO shunter_uniquekey (digest, job_id)
        SELECT key, value::bigint FROM json_each_text(%(jobs)s)
        ON CONFLICT (digest) DO UPDATE SET job_id = excluded.job_id
        """,
        jobs=sql.as_json(jobs),
    )


def take_back(ids: Collection[int]) -> dict[int, int]:
    """Give jobs their keys again, for a retry. Returns, for each that cannot, the job that has it.

    A retry by hand overrules `unique_for`, but never runs beside another job with the key.
    """
    keyed = sql.fetch(
        _Keyed,
        """
        SELECT id, owner_id::text AS owner, key, coalesce(
            (SELECT description::json #>> '{aliases, 0}' FROM shunter_jobtype WHERE name = type),
            type
        ) AS type
        FROM shunter_job, LATERAL (SELECT other_options::json ->> 'unique') options(key)
        WHERE id = ANY(%(ids)s) AND key IS NOT NULL ORDER BY id
        """,
        ids=sql.as_array(ids),
    )
    if not keyed:
        return {}
    for owner in sorted({job.owner for job in keyed}, key=str):
        take_turn(owner, alone=False)
    digests = {job.id: digest(job.owner, job.type, job.key) for job in keyed}
    held = claim(digests.values(), for_retry=True)
    give({key: id for id, key in digests.items() if held.setdefault(key, id) == id})
    return {id: held[key] for id, key in digests.items() if held[key] != id}


def _holders(digests: Collection[str], for_retry: bool) -> dict[str, int]:
    """A submission must not be given a job that is being stopped, or it would be lost with it."""
    found = sql.fetch(
        _Holder,
        """
        SELECT given.digest, holder.id AS job
        FROM json_array_elements_text(%(digests)s) given(digest), LATERAL (
            SELECT id FROM shunter_job
            WHERE id = (SELECT job_id FROM shunter_uniquekey WHERE digest = given.digest) AND (
                finished_at IS NULL AND (%(for_retry)s OR NOT cancel_requested)
                OR NOT %(for_retry)s AND state = 'succeeded'
                AND date_part('epoch', statement_timestamp() - finished_at)
                    < (other_options::json ->> 'unique_for')::float
            ) OFFSET 0
        ) holder
        """,
        digests=sql.as_json(list(digests)),
        for_retry=for_retry,
    )
    return {each.digest: each.job for each in found}
