"""The dispatcher's queue of work, in Postgres. Each `Change` is a slice of it."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from shunter_jobs.models import Change
from shunter_jobs.store import sql

CHANNEL = "shunter"
_AT_ONCE = 100
_ARRAY_HEADER_BYTES = 20


class Taken(Struct):
    kind: str
    ids: list[int]
    cursors: list[int]
    type: str
    turn: int
    size: int  # about how many rows it stands for


def _size(ids: str) -> str:
    # To count them, `cardinality` would fetch an array that is stored apart from its row.
    count = f"(pg_column_size({ids}) - {_ARRAY_HEADER_BYTES}) / 8"
    return f"greatest({count}, {max(sql.SLICE // _AT_ONCE, 1)})"


def next_turn(ids: str) -> str:
    """SQL for the turn of a change, behind those that its transaction has made so far.

    So many small writes that commit together count as one large one.
    """
    so_far = "coalesce(nullif(current_setting('shunter.noted', true), ''), '0')::int"
    with_this = f"set_config('shunter.noted', ({so_far} + {_size(ids)})::text, true)::int"
    return f"({with_this} - {_size(ids)}) / {sql.SLICE}"


def note(
    kind: Change.Kind,
    ids: Iterable[int] = (),
    *,
    cursors: Iterable[int] = (),
    type: str = "",
    turn: int | None = None,
) -> None:
    sql.run(
        f"""
        INSERT INTO shunter_change (kind, ids, cursors, type, turn)
        SELECT %(kind)s, ids, %(cursors)s, %(type)s, coalesce(%(turn)s, {next_turn("ids")})
        FROM CAST(%(ids)s AS bigint[]) ids
        RETURNING pg_notify(%(channel)s, '')
        """,
        kind=kind.value,
        ids=sql.as_array(ids),
        cursors=sql.as_array(cursors),
        type=type,
        turn=turn,
        channel=CHANNEL,
    )


def note_jobs(ids: Sequence[int], first_turn: int | None = 0) -> None:
    note_slices(Change.Kind.JOBS, ids, first_turn)


def note_slices(kind: Change.Kind, ids: Sequence[int], first_turn: int | None) -> None:
    """With no `first_turn`, they follow what this transaction has noted so far."""
    for index, part in enumerate(sql.chunks(ids, sql.SLICE)):
        note(kind, part, turn=None if first_turn is None else first_turn + index)


def note_rest(kind: Change.Kind, cursors: Mapping[int, int], turn: int) -> None:
    """Have an unfinished scan go on. One that has just begun replaces any older one."""
    if cursors:
        if turn == 1:
            Change.objects.filter(turn__gt=0, kind=kind, ids=list(cursors)).delete()
        note(kind, cursors, cursors=cursors.values(), turn=turn)


def defer(kind: Change.Kind, ids: Iterable[int]) -> None:
    """Leave work on locked rows until `release_deferred`, so as not to spin on them."""
    for part in sql.chunks(ids, sql.SLICE):
        sql.run(
            "INSERT INTO shunter_change (kind, ids, turn) VALUES (%(kind)s, %(ids)s, NULL)",
            kind=kind.value,
            ids=sql.as_array(part),
        )


def release_deferred() -> None:
    sql.run("UPDATE shunter_change SET turn = 1 WHERE turn IS NULL")


def take() -> list[Taken]:
    """Delete and return about one slice of work."""
    return sql.fetch_often(
        Taken,
        f"""
        WITH next AS (
            SELECT id, size, sum(size) OVER (ORDER BY turn, id) - size AS before FROM (
                SELECT id, turn, CASE WHEN cursors <> '{{}}' OR kind = 'members' AND turn > 1
                    THEN {sql.SLICE} ELSE {_size("ids")} END AS size
                FROM shunter_change WHERE turn >= 0 ORDER BY turn, id LIMIT {_AT_ONCE}
            ) sized
        )
        DELETE FROM shunter_change change
        WHERE id = ANY(ARRAY(SELECT id FROM next WHERE before < {sql.SLICE}))
        RETURNING kind, ids, cursors, type, turn, (SELECT size FROM next WHERE id = change.id)
        """,
    )
