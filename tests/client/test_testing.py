import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from functools import partial

import pytest

import shunter
from shunter import Conflict, Fail, File, InvalidInput, JobFailed, Retry, current, job, testing
from tests.contrib.host import FILE, blocks, scripts
from tests.workloads.supervised import echo


@job
def weekday(day: date):
    return day.isoweekday()


@job(retries=2)
def succeed_on(attempt: int):
    if current.attempt < attempt:
        raise OSError("not yet")
    return current.attempt


@job
def gather():
    return [[parent.state, parent.result] for parent in current.parents]


@pytest.fixture
def jobs():
    with testing.sandbox() as sandbox:
        yield sandbox


def test_the_examples_of_the_manual_run_with_no_server_and_no_django(tmp_path):
    [module] = [block for block in blocks("testing.md", "python") if FILE.match(block)]
    (tmp_path / FILE.match(module)[1]).write_text(module)
    code = [*scripts("testing.md"), "import sys; assert 'django' not in sys.modules"]
    subprocess.run([sys.executable, "-c", "\n".join(code)], cwd=tmp_path, check=True)


def test_arguments_and_results_are_checked_as_in_production():
    assert testing.run(weekday, day="2027-01-04") == 1
    with pytest.raises(InvalidInput, match="day"):
        testing.run(weekday, day="soon")
    with pytest.raises(JobFailed, match="cannot be stored"):
        testing.run(job(name="opaque")(lambda: object()))


def test_retries_are_used_up_and_the_failure_shows_the_traceback():
    assert testing.run(succeed_on, 3) == 3
    with pytest.raises(JobFailed, match=r"(?s)OSError: not yet.*in succeed_on"):
        testing.run(succeed_on, 4)


@pytest.mark.parametrize(("raised", "attempts"), [(Fail("no"), 1), (Retry(after="1h"), 26)])
def test_fail_and_retry_steer_a_job(jobs, raised, attempts):
    @job(retries=5)
    def steer():
        raise raised

    assert steer.submit().wait() == "failed"
    assert len(jobs.assert_submitted(steer).attempts) == attempts


def test_a_failed_assertion_lists_what_was_submitted(jobs):
    weekday.options(priority=9, memory="1GiB").submit(date(2027, 1, 4))
    found = jobs.assert_submitted(weekday, {"memory": "1024MiB"}, day=date(2027, 1, 4))
    assert found.state == "queued"
    with pytest.raises(AssertionError, match=r'(?s)0 jobs match.*date\(2027, 1, 4\).*"priority":9'):
        jobs.assert_submitted(weekday, {"priority": 8})
    with pytest.raises(AssertionError, match="1 jobs match, not 0"):
        jobs.assert_not_submitted(weekday.name)


def test_a_pipeline_of_children_drains_in_order(jobs):
    @job
    def plan():
        batch = succeed_on.submit_many({"attempt": n} for n in (1, 2))
        gather.options(after=batch, priority=10).submit()

    plan.submit()
    jobs.drain()
    assert jobs.assert_submitted(gather).result == [["succeeded", 1], ["succeeded", 2]]


def test_a_job_that_fails_has_no_children(jobs):
    @job
    def plan():
        gather.submit()
        raise ValueError("half way")

    plan.submit()
    with pytest.raises(JobFailed, match="half way"):
        jobs.drain()
    jobs.assert_not_submitted(gather)


@pytest.mark.parametrize(
    ("options", "cause"), [({"idempotency_key": "k"}, "other arguments"), ({"after": 99}, "job 99")]
)
def test_a_refused_child_fails_its_parent_and_leaves_no_siblings(jobs, options, cause):
    @job
    def plan():
        succeed_on.options(idempotency_key="k").submit(1)
        succeed_on.options(**options).submit(2)

    handle = plan.submit()
    jobs.drain(allow_failures=True)
    with pytest.raises(JobFailed, match=cause):
        handle.result()
    jobs.assert_not_submitted(succeed_on)


def test_waiting_for_an_unknown_job_is_invalid_input(jobs):
    with pytest.raises(InvalidInput, match="no job 99"):
        gather.options(after=99).submit()


def test_a_failed_parent_cancels_dependants_until_it_is_retried(jobs):
    batch = succeed_on.submit_many([{"attempt": 5}])
    strict = gather.options(after=batch).submit()
    lenient = gather.options(after_finished=batch).submit()
    jobs.drain(allow_failures=True)
    assert (strict.state, lenient.result()) == ("cancelled", [["failed", None]])
    assert batch.retry_failed() == 1
    assert strict.result() == [["succeeded", 5]]


def test_files_pass_through_a_sandbox():
    @job
    def shout(text: File):
        return File.new("loud.txt", text.read_text().upper())

    assert testing.run(shout, File.new("quiet.txt", "hello")).read_text() == "HELLO"


def test_an_idempotency_key_gives_one_job(jobs):
    once = succeed_on.options(idempotency_key="k")
    assert once.submit(1).id == once.submit(1).id
    with pytest.raises(Conflict):
        once.submit(2)


def test_a_sandbox_takes_submissions_from_every_thread():
    with ThreadPoolExecutor(4) as pool, testing.sandbox() as box:
        handles = list(pool.map(echo.submit, range(400)))
        assert len(box.submitted(echo)) == 400
        assert [handle.result() for handle in handles] == list(range(400))


def test_a_failure_is_raised_from_the_jobs_own_exception():
    error = KeyError("sku")

    @job
    def fail():
        raise error

    with testing.sandbox() as jobs:
        for wait in (partial(testing.run, fail), fail.submit().result, jobs.drain):
            with pytest.raises(JobFailed) as failure:
                wait()
            assert failure.value.__cause__ is error
            fail.submit()


def test_a_job_can_be_given_parents():
    @job
    def gather():
        return [[each.state, each.result, each.error] for each in current.parents]

    @job
    def with_its_own(parents: int) -> int:
        return parents

    given = [{"day": date(2031, 3, 1)}, testing.Parent(error="no stock")]
    assert testing.run(gather, parents=given) == [
        ["succeeded", {"day": "2031-03-01"}, ""],
        ["failed", None, "no stock"],
    ]
    assert testing.run(with_its_own, parents=2) == 2


def test_it_works_inside_a_running_loop():
    @job
    async def halve(number: int) -> int:
        print("halving")
        await asyncio.sleep(0)
        if number > 1:
            await halve.asubmit(number // 2)
        return number // 2

    @job
    def with_a_loop_of_its_own() -> int:
        return asyncio.run(asyncio.sleep(0, 7))

    async def test():
        assert (testing.run(halve, 4), testing.run(with_a_loop_of_its_own)) == (2, 7)
        with testing.sandbox() as jobs:
            handle = await halve.asubmit(4)
            assert await handle == 2
            jobs.drain()
            assert (handle.logs(), handle.children()[0].result()) == ("halving\n", 1)
            batch = await halve.asubmit_many([{"number": 0}, {"number": 2}])
            assert [await each async for each in batch.as_completed()] == await batch == [0, 1]

    asyncio.run(test())


def test_a_job_whose_code_is_elsewhere_is_recorded_but_cannot_be_waited_for():
    with testing.sandbox() as jobs:
        handle = shunter.submit("billing.charge", {"order": 7}, priority=9)
        jobs.drain()
        jobs.assert_submitted("billing.charge", {"priority": 9}, order=7)
        with pytest.raises(InvalidInput, match="not imported"):
            handle.result()
        with pytest.raises(InvalidInput, match="not imported"):
            asyncio.run(handle.aresult())
