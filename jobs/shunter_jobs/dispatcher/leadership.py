"""One dispatcher leads: the one whose lease has not expired. Every write checks its epoch."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from django.db import transaction

from shunter_jobs.models import Leader
from shunter_jobs.models.dispatching import THE_ROW
from shunter_jobs.store import sql

_CLOCK_TOLERANCE_SECONDS = 0.05


class Deposed(Exception):
    """Another dispatcher has taken over."""


class Lease:
    def __init__(self, epoch: int, seconds: float) -> None:
        self.epoch = epoch
        self._seconds = seconds
        self._clock_offset = 0.0
        self._fenced = False
        self._follow_clock(sql.now().timestamp())

    @classmethod
    def acquire(cls, holder: str, seconds: float, *, from_deaf: bool = False) -> Self | None:
        """With `from_deaf`, also from a live leader that cannot hear the broker."""
        # The epoch follows the clock, so that it still rises after a backup is restored.
        rows = sql.run(
            """
            INSERT INTO shunter_leader AS leader (id, epoch, holder, expires_at, hears_broker)
            VALUES (
                %(row)s, date_part('epoch', clock_timestamp()) * 1e6, %(holder)s,
                clock_timestamp() + %(seconds)s * interval '1s', true
            )
            ON CONFLICT (id) DO UPDATE SET
                epoch = greatest(leader.epoch + 1, excluded.epoch), holder = excluded.holder,
                expires_at = clock_timestamp() + %(seconds)s * interval '1s',
                hears_broker = true
            WHERE leader.expires_at <= clock_timestamp() OR leader.holder = excluded.holder
                OR (%(from_deaf)s AND NOT leader.hears_broker)
            RETURNING epoch
            """,
            row=THE_ROW,
            holder=holder,
            from_deaf=from_deaf,
            seconds=seconds,
        )
        return cls(rows[0][0], seconds) if rows else None

    def now(self) -> float:
        """The database's clock, without asking it each time."""
        return time.monotonic() + self._clock_offset

    @contextmanager
    def fenced(self) -> Iterator[None]:
        """A transaction that a takeover must wait for, and that is refused after one."""
        if self._fenced:
            yield
            return
        with transaction.atomic():
            # One timeout frees the lock if this process freezes, and the other keeps a user's open
            # transaction from stalling it. Job tables go from empty to huge faster than their
            # statistics do, so the planner is held to indexes.
            held = sql.run_often(
                """
                SELECT set_config('idle_in_transaction_session_timeout', %(patience)s, true),
                    set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true),
                    set_config('plan_cache_mode', 'force_generic_plan', true),
                    set_config('lock_timeout', '500ms', true)
                FROM shunter_leader WHERE epoch = %(epoch)s FOR SHARE
                """,
                patience=str(int(1000 * self._seconds)),
                epoch=self.epoch,
            )
            if not held:
                raise Deposed
            self._fenced = True
            try:
                yield
            finally:
                self._fenced = False

    def renew(self, hears_broker: bool) -> None:
        with self.fenced():
            [(moment,)] = sql.run(
                """
                UPDATE shunter_leader SET
                    expires_at = clock_timestamp() + %(seconds)s * interval '1s',
                    hears_broker = %(hears)s
                WHERE id = %(row)s
                RETURNING date_part('epoch', clock_timestamp())
                """,
                seconds=self._seconds,
                hears=hears_broker,
                row=THE_ROW,
            )
        self._follow_clock(moment)

    @staticmethod
    def release(holder: str) -> None:
        Leader.objects.filter(holder=holder).update(expires_at=sql.now())

    def _follow_clock(self, database_time: float) -> None:
        if abs(database_time - self.now()) > _CLOCK_TOLERANCE_SECONDS:
            self._clock_offset = database_time - time.monotonic()
