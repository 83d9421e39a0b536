"""Handles and batches behave alike over HTTP and inside Django."""

import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connections

import shunter
from shunter import Conflict, InvalidInput, JobFailed, NotFound
from shunter.client.backend import using
from shunter_jobs.services.backend import DjangoBackend
from tests.harness import eventually
from tests.workloads.everyday import add, echo, invert


@pytest.fixture(params=["http", "django"], autouse=True)
def backend(request, everyday, database_of):
    database_of(everyday)
    with using(everyday.client if request.param == "http" else DjangoBackend()):
        yield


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
    monkeypatch.setattr("shunter.sdk.handles._SILENT_SECONDS", 0.1)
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
    monkeypatch.setattr("shunter.sdk.handles._SILENT_SECONDS", 0.1)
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
