import asyncio
import decimal
import json
from contextvars import ContextVar

import msgspec
import pydantic
import pytest

from shunter import Fail, InvalidInput, Retry, ShunterError, current, job, limits
from shunter.protocol.wire import PARENTS_TO_FETCH, ParentPage, Work
from shunter.sdk import context, runner
from tests.workloads import supervised


def run(job_type, parents=b"[]", **arguments):
    work = Work(7, 2, msgspec.Raw(json.dumps(arguments).encode()), msgspec.Raw(parents))
    return runner.run(job_type, work)


def raising(error, **options):
    @job(**options)
    def fail():
        raise error

    return run(fail)


def test_a_job_sees_its_attempt_and_a_plain_call_sees_none():
    @job
    def look():
        current.progress(0.5)
        return [current.id, current.attempt, [parent.result for parent in current.parents]]

    assert bytes(run(look, b'[[3, "succeeded", "totals", ""]]').result) == b'[7,2,["totals"]]'
    assert look() == [None, 1, []]
    endless = ParentPage(msgspec.Raw(b"[%b]" % (b" " * 2**24)), next=(1, 1))
    work = Work(7, 2, msgspec.Raw(b"{}"), PARENTS_TO_FETCH)
    assert "limit of 64 MiB" in runner.run(look, work, fetch_page=lambda _: endless).error


def test_progress_is_clamped_and_text_is_refused():
    noted = []

    @job
    def advance():
        current.progress(1.2, "over")
        current.progress(float("nan"))
        current.progress("half")

    end = runner.run(advance, Work(1, 1, msgspec.Raw(b"{}")), (), lambda *said: noted.append(said))
    assert noted == [(1.0, "over"), (None, "")]
    assert "a number from 0 to 1" in end.error


def test_a_failure_names_the_exceptions_classes():
    end = raising(TimeoutError())
    assert end.outcome == "failed"
    assert end.raised[:2] == ("builtins.TimeoutError", "builtins.OSError")
    assert run(supervised.act, what="fail", text="no stock").error == "no stock"


def test_retry_carries_its_delay():
    end = run(supervised.act, what="retry")
    assert (end.outcome, end.retry_after) == ("retry", 120)
    assert raising(Retry(after="soon")).outcome == "aborted"


def test_a_traceback_starts_in_the_job():
    lines = run(supervised.act, what="raise", text="bad").traceback.splitlines()
    assert "supervised.py" in lines[1]
    assert lines[-1] == "ValueError: bad"


def test_any_error_can_be_stored():
    class Unprintable(Exception):
        def __str__(self):
            raise RuntimeError

    assert raising(Unprintable()).error.startswith("Unprintable")
    end = raising(ValueError("\0\ud800" * 100_000))
    assert len(end.error) <= limits.ERROR_LENGTH
    assert len(end.traceback) <= limits.TRACEBACK_LENGTH
    assert b"\\u0000" not in msgspec.json.encode(end)


def test_an_error_that_breaks_the_traceback_module_still_fails_its_job():
    class Refused(Exception):
        def __getattr__(self, name):
            return self.args[0][name]

    end = raising(Refused({"status": 503}))
    assert (end.outcome, end.error) == ("failed", "Refused: {'status': 503}")
    assert "raise error" in end.traceback


def test_children_go_only_with_success_even_from_a_thread():
    [child] = run(supervised.submit_from_a_thread).children
    assert [bytes(each) for each in child.submission.arguments] == [b'{"value":7}']
    assert run(supervised.submit_from_a_thread, then_fail=True).children == []


def test_a_forked_copy_cannot_submit_what_would_be_lost():
    attempt = context.Running(Work(1, 1, msgspec.Raw(b"{}")))
    attempt.forked = True
    with pytest.raises(ShunterError, match="cannot submit"):
        attempt.children.append(None)


class Even(pydantic.BaseModel):
    number: int

    @pydantic.field_validator("number")
    @classmethod
    def check(cls, number):
        if number % 2:
            raise ValueError("it is odd")
        return number


def test_arguments_are_a_mismatch_only_if_the_schema_refuses_them_too():
    @job
    def halve(value: Even):
        return value.number // 2

    end = run(halve, value={"number": 3})
    assert (end.outcome, "it is odd" in end.error) == ("aborted", True)
    with pytest.raises(runner.SchemaMismatch):
        run(halve, number=4)
    assert context.running() is None


def test_steps_run_around_the_call(monkeypatch):
    def double(call, arguments):
        if not arguments:
            raise InvalidInput("Nothing to double.")
        return 2 * call({"value": arguments["value"] + 1})

    monkeypatch.setattr(runner, "around_call", [double])
    assert bytes(run(supervised.echo, value=1).result) == b"4"
    assert run(supervised.echo).error == "Nothing to double."


def in_a_task_group(*errors):
    async def part(error):
        raise error

    @job
    async def grouped():
        async with asyncio.TaskGroup() as group:
            for error in errors:
                group.create_task(part(error))

    return run(grouped)


def test_the_inner_exceptions_of_a_group_decide_and_are_named():
    end = in_a_task_group(ConnectionError("hung up"), ExceptionGroup("deeper", [KeyError("sku")]))
    assert (end.outcome, end.error) == ("failed", "ConnectionError: hung up; KeyError: 'sku'")
    assert {"builtins.OSError", "builtins.KeyError", "builtins.ExceptionGroup"} <= set(end.raised)

    end = in_a_task_group(OSError("busy"), Retry(after=5), Retry(after=60))
    assert (end.outcome, end.retry_after) == ("retry", 60)

    end = in_a_task_group(OSError("busy"), Retry(), Fail("no such shop"))
    assert (end.outcome, "no such shop" in end.error) == ("aborted", True)
    assert in_a_task_group(*map(ValueError, range(9))).error.endswith("4; and 4 more")


def test_a_stop_inside_a_group_is_still_a_stop():
    with pytest.raises(runner.Stopped):
        raising(BaseExceptionGroup("both", [ValueError(), runner.Stopped()]))


def test_each_job_starts_with_the_context_of_the_imports():
    tenant = ContextVar("tenant", default=None)

    @job
    def change():
        seen = [tenant.get(), decimal.getcontext().prec]
        tenant.set("north")
        decimal.getcontext().prec = 3
        return seen

    with decimal.localcontext(prec=50):
        assert [bytes(run(change).result) for _ in range(2)] == [b"[null,50]"] * 2


def test_async_jobs_share_one_loop():
    gate = asyncio.Semaphore(1)

    async def turn():
        async with gate:
            await asyncio.sleep(0)

    @job
    async def contend():
        await asyncio.gather(turn(), turn())

    assert [run(contend).error for _ in range(3)] == [""] * 3


@pytest.mark.parametrize("fails", [False, True])
def test_a_task_outlives_its_job_only_if_that_kept_it_and_succeeded(fails):
    ended, kept = [], []

    async def wait(name):
        try:
            await asyncio.sleep(600)
        finally:
            ended.append(name)

    @job
    async def start():
        kept.append(asyncio.create_task(wait("kept")))
        asyncio.create_task(wait("dropped"))  # noqa: RUF006
        await asyncio.sleep(0)
        assert not fails

    run(start)
    assert sorted(ended) == (["dropped", "kept"] if fails else ["dropped"])
    kept[0].cancel()
