"""What the dispatcher assumes of Postgres, psycopg and Django."""

import threading
from contextlib import closing

import psycopg
import pytest
from django.db import OperationalError, connection, transaction
from msgspec import Struct

from shunter_jobs.dispatcher.listener import Listener
from shunter_jobs.models import Change
from shunter_jobs.store import changes, sql
from shunter_jobs.store.lease import ClockSetBack, Lease
from tests.harness import eventually

pytestmark = pytest.mark.django_db(transaction=True)


class Pair(Struct):
    a: int
    b: int


def test_a_note_wakes_the_listener():
    hint = threading.Event()
    with closing(Listener(hint.set)):
        eventually(lambda: changes.note(Change.Kind.CONFIG) or hint.is_set())


def test_frequent_statements_are_prepared():
    assert sql.fetch_often(Pair, "SELECT 1 AS a, 2 AS b") == [Pair(1, 2)]
    assert "SELECT 1 AS a, 2 AS b" in sql.column("SELECT statement FROM pg_prepared_statements")


def test_columns_that_are_not_the_rows_fields_are_refused():
    with pytest.raises(TypeError, match="not the fields of Pair"):
        sql.fetch_often(Pair, "SELECT 1 AS b, 2 AS a")


def test_a_fenced_transaction_is_undone_whole_and_leaves_no_setting():
    def fail():
        with Lease.acquire("leader", 60).fenced():
            changes.note(Change.Kind.CONFIG)
            assert sql.run("SHOW enable_seqscan") == [("off",)]
            raise LookupError

    with pytest.raises(LookupError):
        fail()
    assert not Change.objects.exists()
    assert sql.run("SHOW enable_seqscan") == [("on",)]


def test_a_fenced_transaction_holds_off_a_takeover_but_not_a_renewal():
    with (
        psycopg.connect(**connection.get_connection_params(), autocommit=True) as other,
        Lease.acquire("leader", 60).fenced(),
    ):
        other.execute("SET lock_timeout = 50")
        other.execute("UPDATE shunter_leader SET expires_at = now()")
        with pytest.raises(psycopg.errors.LockNotAvailable):
            other.execute("UPDATE shunter_leader SET epoch = epoch + 1")


def test_a_lost_connection_counts_as_a_failure_of_postgres():
    with pytest.raises(OperationalError), transaction.atomic():
        sql.command("SELECT pg_terminate_backend(pg_backend_pid())")
    connection.close()


@pytest.mark.parametrize("step", [-0.5, 3600])
def test_a_leader_follows_the_databases_clock(step):
    lease = Lease.acquire("leader", 60)
    lease._clock_offset -= step
    lease.renew(hears_broker=True)
    before, middle, after = lease.now(), sql.now().timestamp(), lease.now()
    assert before - 0.25 < middle < after + 0.25


def test_a_leader_starts_over_when_the_clock_is_set_back():
    lease = Lease.acquire("leader", 60)
    lease._clock_offset += 3600
    with pytest.raises(ClockSetBack):
        lease.renew(hears_broker=True)
