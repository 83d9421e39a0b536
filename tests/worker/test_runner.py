import json

import msgspec
import pydantic
import pytest

from shunter import InvalidInput, Retry, ShunterError, current, job, limits
from shunter.protocol.wire import Work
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
    assert "over the limit of 64 MiB" in run(look, b"null").error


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


def test_arguments_are_unfit_only_if_the_schema_refuses_them_too():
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
