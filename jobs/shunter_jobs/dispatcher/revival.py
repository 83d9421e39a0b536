"""Taking back the cancels that followed from another job's end, once that job is retried."""

from collections.abc import Collection

from shunter_jobs.store import changes, sql, transitions, unique_keys


def revive(ids: Collection[int]) -> list[int] | None:
    """Retry those whose `unique` key is free, and return them. None if it must be called again."""
    with sql.unless_locked():
        # The loop does not wait for a submission that has one of the keys.
        patience = sql.value("SHOW lock_timeout")
        sql.run("SET LOCAL lock_timeout = 1")
        held = unique_keys.take_back(ids)
        sql.run("SELECT set_config('lock_timeout', %(value)s, true)", value=patience)
        transitions.leave_cancelled(
            {id: f"it was not retried, as job {by} had its unique key" for id, by in held.items()}
        )
        changes.note_jobs(revived := transitions.retry(set(ids) - held.keys()).jobs)
        return revived
    return None
