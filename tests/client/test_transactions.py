"""In a Django process, a job is part of the caller's transaction."""

import signal

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth.models import Group
from django.db import connection, transaction

import shunter
from shunter import InvalidInput, NotFound
from shunter.client.backend import using
from tests.workloads.everyday import add, count_groups


@pytest.fixture(autouse=True)
def database(everyday, database_of):
    database_of(everyday)


def test_a_job_runs_only_after_the_commit_and_sees_its_rows(everyday, group):
    with transaction.atomic():
        Group.objects.create(name=group)
        handle = count_groups.submit(everyday.database_url, group)
        # A later job overtakes it, so the worker has had every chance to start it.
        with using(everyday.client):
            assert count_groups.submit(everyday.database_url, group).result(30) == 0
    assert handle.result(30) == 1


def test_a_rollback_leaves_no_job_or_batch():
    with transaction.atomic():
        handle, batch = add.submit(1), add.submit_many([{"a": 1}])
        transaction.set_rollback(True)
    with pytest.raises(NotFound):
        handle.wait()
    with pytest.raises(NotFound):
        batch.wait()


def test_a_job_runs_although_its_submitter_is_killed_just_after_the_commit(everyday):
    killed = everyday.python(
        "-c",
        "import os\n"
        "from shunter_site.startup import setup_django; setup_django()\n"
        "from django.db import transaction\n"
        "from tests.workloads.everyday import add\n"
        "with transaction.atomic():\n"
        "    transaction.on_commit(lambda: os.kill(os.getpid(), 9))\n"
        "    print(add.submit(41).id, flush=True)\n",
    )
    assert killed.returncode == -signal.SIGKILL
    assert shunter.get(killed.stdout.strip()).result(30) == 42


def test_async_calls_join_the_transaction_too():
    async def submit_and_wait():
        handles.append(await add.asubmit(1))
        await handles[0]

    handles = []
    with pytest.raises(InvalidInput, match="until your transaction commits"), transaction.atomic():
        async_to_sync(submit_and_wait)()
    with pytest.raises(NotFound):
        handles[0].info()


def test_waiting_for_an_uncommitted_job_raises_at_once():
    with transaction.atomic():
        with transaction.atomic():
            handle = add.submit(1)
        for uncommitted in (handle, shunter.get(handle.id), add.submit_many([{"a": 1}])):
            with pytest.raises(InvalidInput, match="until your transaction commits"):
                uncommitted.wait()
    assert handle.result(30) == 2


def test_a_committed_job_can_be_waited_for_inside_a_transaction(everyday):
    with transaction.atomic():
        add.submit(1)
        with using(everyday.client):
            committed = add.options(start_at=0.3).submit(2)
        assert shunter.get(committed.id).result(30) == 3


def test_waiting_in_a_frozen_snapshot_raises_at_once(group):
    handle = add.options(group=group).submit(1)
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        with pytest.raises(InvalidInput, match="isolation level"):
            handle.wait()
