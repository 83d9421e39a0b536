"""What the dispatcher assumes of Postgres, psycopg and Django."""

import threading
from contextlib import closing

import pytest
from django.db import DataError, OperationalError, connection, transaction

from shunter_jobs.dispatcher.listener import Listener
from shunter_jobs.models import Change
from shunter_jobs.store import changes, sql
from shunter_jobs.store.lease import ClockSetBack, Lease
from tests.harness import eventually

pytestmark = pytest.mark.django_db(transaction=True)


def test_a_note_wakes_the_listener():
    hint = threading.Event()
    with closing(Listener(hint.set)):
        eventually(lambda: changes.note(Change.Kind.CONFIG) or hint.is_set())


def test_frequent_statements_are_prepared():
    sql.run_often("SELECT 'often'")
    assert ("SELECT 'often'",) in sql.run("SELECT statement FROM pg_prepared_statements")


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


def test_a_refused_write_undoes_only_its_own_block():
    def refused():
        with sql.undone_on_error():
            changes.note(Change.Kind.CONFIG)
            Change.objects.create(kind=Change.Kind.RESET, type="a\0b")

    with transaction.atomic():
        changes.note(Change.Kind.JOBS)
        with pytest.raises(DataError):
            refused()
        changes.note(Change.Kind.BULK)
    assert sorted(Change.objects.values_list("kind", flat=True)) == ["bulk", "jobs"]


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
