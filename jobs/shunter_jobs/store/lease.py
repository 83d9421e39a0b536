"""One dispatcher leads: the one whose lease has not expired. Every write checks its epoch."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Self

from django.db import transaction

from shunter_jobs.models import Leader
from shunter_jobs.models.dispatching import THE_ROW
from shunter_jobs.store import sql

_CLOCK_STEP_SECONDS = 1.0

Fence = Callable[[], AbstractContextManager[object]]  # opens a transaction, as `Lease.fenced` does


class Deposed(Exception):
    """Another dispatcher has taken over."""


class ClockSetBack(Exception):
    """Every timer would now wait for the lost time, so the loop must begin anew."""


class Lease:
    def __init__(self, epoch: int, seconds: float) -> None:
        self.epoch = epoch
        self._seconds = seconds
        self._clock_offset = sql.now().timestamp() - time.monotonic()
        self._thread = threading.local()

    @classmethod
    def acquire(cls, holder: str, seconds: float, *, from_deaf: bool = False) -> Self | None:
        """With `from_deaf`, also from a live leader that cannot hear the broker."""
        # The epoch follows the clock, so that it still rises after a backup is restored.
        epochs = sql.column(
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
        return cls(epochs[0], seconds) if epochs else None

    def now(self) -> float:
        """The database's clock, without asking it each time."""
        return time.monotonic() + self._clock_offset

    @contextmanager
    def fenced(self) -> Iterator[None]:
        """A transaction that a takeover must wait for, and that is refused after one.

        The epoch is unique, so a key lock holds off a change of it, but not a renewal.
        """
        if getattr(self._thread, "fenced", False):
            yield
            return
        with transaction.atomic():
            # One timeout frees the lock if this process freezes, and the other ends a background
            # thread's wait for a user's transaction. Job tables go from empty to huge faster than
            # their statistics do, so the planner is held to indexes.
            held = sql.command(
                f"""
                BEGIN;
                SET LOCAL idle_in_transaction_session_timeout = {1000 * self._seconds:.0f};
                SET LOCAL lock_timeout = 500; SET LOCAL enable_seqscan = off; SET LOCAL jit = off;
                SET LOCAL plan_cache_mode = force_generic_plan;
                SELECT FROM shunter_leader WHERE epoch = {self.epoch:d} FOR KEY SHARE
                """
            )
            if not held:
                raise Deposed
            self._thread.fenced = True
            try:
                yield
            finally:
                self._thread.fenced = False

    def renew(self, hears_broker: bool) -> None:
        asked_at = time.monotonic()
        with self.fenced():
            moment = sql.value(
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
        # It read its clock at some time between the question and the answer.
        least, most = moment - time.monotonic(), moment - asked_at
        if most < self._clock_offset - _CLOCK_STEP_SECONDS:
            raise ClockSetBack
        self._clock_offset = min(max(self._clock_offset, least), most)

    @staticmethod
    def release(holder: str) -> None:
        Leader.objects.filter(holder=holder).update(expires_at=sql.now())
