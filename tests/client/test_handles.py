"""Handles and batches behave alike over HTTP and inside Django."""

import asyncio
import pickle
import secrets
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal
from functools import wraps

import pytest
from asgiref.sync import async_to_sync
from django.db import connections

import shunter
from shunter import Conflict, Handle, InvalidInput, JobFailed, NotFound
from shunter.client.backend import chosen, using
from shunter_jobs.services.backend import DjangoBackend
from tests.harness import eventually
from tests.workloads.everyday import Receipt, add, echo, fan_out, invert, receipt


@pytest.fixture(params=["http", "django"], autouse=True)
def backend(request, everyday, database_of):
    database_of(everyday)
    with using(everyday.client if request.param == "http" else DjangoBackend()):
        yield


def on_a_loop(test):
    """Django's queries then come back to this thread, whose connection the fixture manages."""

    @wraps(test)
    def run(**fixtures):
        async_to_sync(test)(**fixtures)

    return run


def test_a_result_comes_back_as_it_was_returned():
    value = {"z": "nul \0 😀", "a": [10**30, 0.1, None]}
    handle = echo.submit(value)
    assert repr(handle.result("30s")) == repr(value)
    assert shunter.get(str(handle.id)).state == handle.wait() == "succeeded"
    assert not handle.cancel()


def test_both_backends_give_the_same_record(everyday):
    handle = invert.submit(0)
    handle.wait(30)
    assert everyday.client.job(handle.id) == DjangoBackend().job(handle.id)


def test_a_job_that_raises_keeps_its_traceback():
    with pytest.raises(JobFailed, match="ZeroDivisionError") as failure:
        invert.submit(0).result(30)
    assert "1 / number" in failure.value.traceback


def test_a_wait_that_times_out_gives_the_reason_and_leaves_the_job():
    handle = add.options(start_at="1h").submit(1)
    with pytest.raises(TimeoutError, match="still new: set to start"):
        handle.wait(0.05)
    assert handle.cancel()
    with pytest.raises(JobFailed, match="cancelled by"):
        handle.result(0)


def test_a_wait_without_end_says_when_nothing_can_run_the_job(group, caplog, monkeypatch):
    monkeypatch.setattr("shunter.client.waiting.SILENT_SECONDS", 0.1)
    handle = add.options(group=group).submit(1)
    eventually(lambda: group in handle.info()["reason"])
    with ThreadPoolExecutor(1) as thread:
        ended = thread.submit(handle.wait)
        thread.submit(connections.close_all)
        try:
            eventually(lambda: f"still queued: no worker of group {group}" in caplog.text)
        finally:
            handle.cancel()
        assert ended.result() == "cancelled"


def test_unknown_waiting_and_purged_jobs_are_told_apart(everyday, group):
    waiting = add.options(group=group).submit(1)
    purged = add.submit(1)
    purged.wait(30)
    everyday.sql("DELETE FROM shunter_job WHERE id = %s", [purged.id])

    assert waiting.state == "queued"
    assert waiting.info()["reason"]
    for job_id in (10**15, 10**30, -1, "6f9619ff-8b86", purged.id):
        with pytest.raises(NotFound):
            shunter.get(job_id)
    with pytest.raises(NotFound):
        purged.wait()


def test_a_batch_gives_its_results_in_order():
    batch = add.submit_many({"a": a} for a in range(300))
    assert batch.results(60) == list(range(1, 301))
    assert shunter.get_batch(batch.id).counts["succeeded"] == 300


def test_a_batch_reports_and_retries_only_its_failures():
    batch = invert.submit_many({"number": number} for number in (1, 0, 2))
    first, failure, last = batch.results(30, return_exceptions=True)
    assert (first, last) == (1, 0.5)
    assert "1 / number" in failure.traceback
    assert batch.retry_failed() == 1
    with pytest.raises(JobFailed):
        batch.results(30)
    assert len(shunter.get(failure.job_id).info()["attempts"]) == 2


def test_a_cancelled_batch_and_an_empty_one_are_finished(group):
    batch = add.options(group=group).submit_many([{"a": 1}, {"a": 2}])
    with pytest.raises(TimeoutError, match="2 unfinished"):
        batch.wait(0)
    assert batch.cancel() == 2
    assert batch.wait(0)["cancelled"] == 2
    assert add.submit_many([]).results(0) == []


def test_an_idempotency_key_gives_the_same_job_or_batch():
    keyed = add.options(idempotency_key=secrets.token_hex())
    rows = [{"a": 1}, {"a": 2}]
    assert keyed.submit(1).id == keyed.submit(1).id
    assert keyed.submit_many(rows).id == keyed.submit_many(rows).id
    with pytest.raises(Conflict, match="other arguments"):
        keyed.submit(2)


@pytest.mark.parametrize(
    "submit",
    [
        lambda add: add.submit(),
        lambda add: add.submit(a="one"),
        lambda add: add.submit(a=1, c=2),
        lambda add: add.submit(a=object()),
        lambda add: add.options(priority=11).submit(1),
        lambda add: add.options(estimate=-1).submit(1),
        lambda add: add.options(deadline="whenever").submit(1),
        lambda add: add.submit_many([{"a": 1}, {"a": None}]),
    ],
)
def test_bad_input_stores_nothing(everyday, group, submit):
    with pytest.raises(InvalidInput):
        submit(add.options(group=group))
    assert not everyday.sql('SELECT 1 FROM shunter_job WHERE "group" = %s', [group])


def test_a_wait_without_end_says_what_holds_a_new_job(caplog, monkeypatch):
    monkeypatch.setattr("shunter.client.waiting.SILENT_SECONDS", 0.1)
    first = add.options(start_at="1h").submit(1)
    handle = add.options(after=[first.id]).submit(1)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(handle.wait)
        thread.submit(connections.close_all)
        try:
            eventually(lambda: f"Job {handle.id} is still new" in caplog.text)
        finally:
            handle.cancel()
            first.cancel()


def test_a_result_has_its_annotated_type_unless_the_job_is_found_by_id():
    handle, expected = receipt.submit(3), Receipt(date(2031, 3, 1), Decimal(3))
    assert handle.result(30) == expected
    assert receipt.submit_many([{"amount": 3}]).results(30) == [expected]
    assert shunter.get(handle.id).result() == {"day": "2031-03-01", "amount": "3"}


def test_a_pickled_handle_keeps_its_type_and_leaves_the_token_behind(everyday):
    handle, batch = receipt.submit(3), add.submit_many([{"a": 1}])
    data = pickle.dumps((handle, batch))
    assert everyday.token.encode() not in data
    assert pickle.loads(data) == (handle, batch)
    assert pickle.loads(data)[0].result(30).amount == Decimal(3)


def test_a_job_is_submitted_by_name():
    handle = shunter.submit("everyday.add", {"a": 2}, priority=9)
    assert (handle.result(30), handle.info()["priority"]) == (3, 9)
    assert shunter.submit_many("everyday.add", [{"a": 1}, {"a": 2}]).results(30) == [2, 3]
    with pytest.raises(InvalidInput, match=r"everyday\.add"):
        shunter.submit("everyday.ad", {"a": 2})
    with pytest.raises(InvalidInput, match="'a'"):
        shunter.submit("everyday.add", {"a": "two"})
    with pytest.raises(InvalidInput, match="not a dict"):
        shunter.submit("everyday.add", [2])


def test_a_handle_has_its_log_and_children():
    handle = fan_out.submit(2)
    handle.wait(30)
    assert handle.logs() == handle.logs(attempt=1) == "fanning out\n"
    assert handle.logs(attempt=2) == ""
    assert [child.result(30) for child in handle.children()] == [1, 2, 3]


def test_jobs_come_as_they_end(group):
    batch = add.options(group=group).submit_many({"a": a} for a in range(3))
    with pytest.raises(TimeoutError, match="3 of the jobs"):
        next(batch.as_completed(0.05))
    ids = [each["id"] for each in chosen().results(batch.id)]
    ending = batch.as_completed(30)
    for job_id in (ids[1], ids[2], ids[0]):
        shunter.get(job_id).cancel()
        assert next(ending).id == job_id
    assert list(ending) == []


@on_a_loop
async def test_jobs_and_batches_can_be_awaited():
    assert await (await add.options(priority=7).asubmit(1)) == 2
    batch = await invert.asubmit_many({"number": number} for number in (1, 0, 2))
    with pytest.raises(JobFailed, match="ZeroDivisionError"):
        await batch
    ended = [handle async for handle in batch.as_completed(30)]
    outcomes = await asyncio.gather(*ended, return_exceptions=True)
    [failed] = [each for each in outcomes if isinstance(each, JobFailed)]
    assert set(outcomes) == {1, 0.5, failed}
    assert "1 / number" in failed.traceback
    assert (await (await shunter.aget_batch(batch.id)).acounts())["failed"] == 1


@on_a_loop
async def test_a_wait_on_a_loop_leaves_it_free_and_can_be_given_up(group):
    stuck = await add.options(group=group).asubmit(1)
    waits = [asyncio.ensure_future(stuck) for _ in range(2)]
    assert await (await add.asubmit(2)) == 3
    with pytest.raises(TimeoutError, match="still queued"):
        await stuck.aresult(0.05)
    waits[0].cancel()
    assert await stuck.acancel()
    with pytest.raises(JobFailed, match="cancelled"):
        await waits[1]
    with pytest.raises(NotFound):
        await Handle(10**15, chosen())
    await asyncio.sleep(0)
    assert "shunter-watcher" not in {task.get_name() for task in asyncio.all_tasks()}
