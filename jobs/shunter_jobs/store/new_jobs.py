"""Storing accepted jobs."""

from datetime import datetime
from typing import Any

from django.contrib.auth import get_user_model
from django.db import connection
from msgspec import Struct

from shunter_jobs.store import changes, sql


class NewJob(Struct, omit_defaults=True, gc=False):
    """A job's row. Each time is either absolute, or seconds for the database's clock to add."""

    type: str
    args: str
    size: float
    priority: int
    options: str = "{}"
    urgent: bool = False
    group: str = ""
    key: str = ""
    start_at: datetime | None = None
    start_in: float | None = None
    deadline: datetime | None = None
    deadline_in: float | None = None
    expires_at: datetime | None = None
    expires_in: float | None = None
    parents: int | None = None  # which of its submission's lists of parents it waits for
    own_size: bool = False
    own_estimate: bool = False
    unique: str | None = None  # its key, which `unique_keys` stores
    trace: str | None = None


class _Stored(Struct):
    ids: list[int]
    changes: int


def insert(jobs: list[NewJob], owner: Any, batch: int | None, parent: int | None) -> list[int]:
    """Store jobs and tell the dispatcher, in one statement. One whose key is taken is left out."""
    # Watching for conflicts slows every row down.
    on_conflict = "ON CONFLICT DO NOTHING" if any(job.key for job in jobs) else ""
    [stored] = sql.fetch_often(
        _Stored,
        f"""
        WITH stored AS (
            INSERT INTO shunter_job (
                type, args, size, priority, other_options, urgent, "group", idempotency_key,
                owner_id, batch_id, parent_id, state, blocked, has_parents, review_from, start_at,
                ready_at, deadline, expires_at, trace, own_size, own_estimate
            )
            SELECT type, args, size, priority, coalesce(options, '{{}}'), coalesce(urgent, false),
                coalesce("group", ''), coalesce(key, ''), %(owner)s, %(batch)s, %(parent)s,
                CASE WHEN eligible = moment THEN 'queued' ELSE 'new' END,
                parents IS NOT NULL, parents IS NOT NULL, CASE WHEN parents IS NOT NULL THEN 0 END,
                nullif(starts, moment),
                CASE WHEN eligible = moment THEN moment END,
                coalesce(deadline, eligible + make_interval(secs => deadline_in)),
                coalesce(expires_at, eligible + make_interval(secs => expires_in)),
                trace, own_size IS TRUE, own_estimate IS TRUE
            FROM statement_timestamp() moment,
                json_to_recordset(%(jobs)s) AS job(
                    type text, args text, size float, priority int, options text, urgent bool,
                    "group" text, key text, start_at timestamptz, start_in float,
                    deadline timestamptz, deadline_in float, expires_at timestamptz,
                    expires_in float, parents int, trace text, own_size bool, own_estimate bool
                ),
                LATERAL (
                    SELECT greatest(moment, start_at, moment + make_interval(secs => start_in))
                ) earliest(starts),
                LATERAL (SELECT CASE WHEN parents IS NULL THEN starts END) known(eligible)
            {on_conflict}
            RETURNING id
        ), noted AS (
            INSERT INTO shunter_change (kind, ids, turn)
            SELECT 'jobs', part, {changes.next_turn("part")}
            FROM (SELECT array_agg(id) FROM stored) every(ids),
                generate_series(1, cardinality(ids), {sql.SLICE}) first,
                coalesce(ids[first:first + {sql.SLICE - 1}]) part
            RETURNING pg_notify(%(channel)s, '')
        )
        SELECT ARRAY(SELECT id FROM stored) AS ids, (SELECT count(*) FROM noted) AS changes
        """,
        jobs=sql.as_json(jobs),
        owner=get_user_model()._meta.pk.get_db_prep_value(owner, connection),
        batch=batch,
        parent=parent,
        channel=changes.CHANNEL,
    )
    return stored.ids
