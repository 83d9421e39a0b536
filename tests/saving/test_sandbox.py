import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from shunter import File, InvalidInput, JobFailed, Retry, current, job, limits, testing
from tests.workloads import saving
from tests.workloads.saving import marks


@pytest.fixture(params=["whole", "interrupted"])
def box(request):
    with testing.sandbox() as box:
        if request.param == "interrupted":
            box.interrupt()
        yield box


def test_steps_children_and_waits(box, tmp_path):
    handle = saving.release.submit(str(tmp_path))
    box.drain(allow_failures=True)
    assert handle.info()["reason"] == "waits for event 'approval'"
    handle.send("approval", {"by": "ann"})
    assert handle.result() == [[0, 2, 4], {"by": "ann"}]
    assert [each for each in marks(tmp_path) if each != "top"] == ["order", "charge", "late"]
    assert len(box.submitted(saving.double)) == 4


def test_gathering_and_racing(box, tmp_path):
    handle = saving.gather.submit(str(tmp_path))
    box.drain()
    handle.send("no")
    box.drain()
    handle.send("yes", "second")
    assert handle.result() == [[0, 2, 4], "no", "second"]
    assert len(box.submitted(saving.double)) == 3
    assert set(marks(tmp_path)) == {"a0", "a1", "a2", "b0", "b1", "b2", "no"}


def test_recursion_trees_files_and_steering(box):
    assert saving.fibonacci.submit(6).result() == 8
    assert sorted(saving.await_tree.submit().result()) == [0, 0, 0, 0, 1, 1, 2]
    assert saving.steer.submit().result() == [True, "cancelled", 2]
    handle = saving.with_files.submit()
    handle.send("file", File.new("event.txt", "of an event"))
    assert handle.result()[:3] == ["of a step", "of a child", "of an event"]


def test_an_interruption_after_one_step_or_checkpoint(tmp_path):
    with testing.sandbox() as box:
        box.interrupt(after=saving.take_order)
        box.interrupt(after=3)
        handle = saving.count.submit(str(tmp_path), 5, -1)
        assert handle.result() == 5
    assert marks(tmp_path) == ["from-None", "from-3"]


def test_a_wait_that_nothing_ends_says_so():
    with pytest.raises(TimeoutError, match="waits for event 'word'"):
        testing.run(saving.listen)


def test_cancelling_cancels_the_awaited_child():
    @job(durable=True)
    def parent():
        saving.listen.submit().result()

    with testing.sandbox() as box:
        handle = parent.submit()
        box.drain()
        handle.cancel()
        assert box.assert_submitted(saving.listen).state == "cancelled"


def test_cancelling_spares_a_job_that_a_key_gave_it(box, folder):
    other, handle = saving.only.submit(folder), saving.await_only.submit(folder)
    box.drain()
    handle.cancel()
    assert other.state == "new"


@pytest.mark.parametrize("how", ["job", "batch", "tree"])
@pytest.mark.parametrize("length", [1, 3])
def test_a_wait_that_would_close_a_circle_is_refused(box, folder, length, how):
    assert saving.ring.submit(folder, 0, length, how).result() is None
    assert marks(folder) == ["circle"]


@pytest.mark.parametrize("is_held", [False, True])
def test_a_revived_dependant_takes_its_key_back_or_stays_cancelled(folder, is_held):
    @job
    def flaky():
        assert current.attempt > 1

    with testing.sandbox() as box:
        batch = flaky.submit_many([{}])
        dependant = saving.only.options(after=batch).submit(folder)
        box.drain(allow_failures=True)
        other = saving.only.submit(folder)
        if not is_held:
            other.cancel()
        batch.retry_failed()
        box.drain()
        assert dependant.state == ("cancelled" if is_held else "new")
        assert saving.only.submit(folder) == (other if is_held else dependant)


def test_a_race_between_a_step_and_a_wait_has_one_winner():
    winners = []

    async def send_late():
        await asyncio.sleep(0.15)  # by when the wait is stored
        handle.send("stop")

    @job(durable=True)
    async def work():
        race = {"event": current.await_for("stop"), "step": current.astep(send_late)}
        tasks = [asyncio.create_task(each, name=name) for name, each in race.items()]
        [winner], _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        winners.append(winner.get_name())
        await current.asleep(1)

    with testing.sandbox():
        (handle := work.submit()).result()
    assert winners == ["event", "event"]


@pytest.mark.parametrize("divisors", [(1, 2), (0, 1), (1, 0), (0, 0)])
def test_so_has_a_race_between_steps_that_end_or_fail_together(divisors):
    seen = []

    async def divide(by):
        return 1 / by

    @job(durable=True)
    async def work():
        tasks = [asyncio.create_task(current.astep(divide, each)) for each in divisors]
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        seen.append([task.done() for task in tasks])
        await asyncio.gather(*tasks, return_exceptions=True)
        await current.asleep(1)

    testing.run(work)
    assert seen[0] == seen[1]


def test_a_wait_that_loses_a_race_leaves_its_event_to_the_next(box):
    handle = saving.fill_basket.submit()
    for name, value in ("add", 1), ("add", 2), ("close", "paid"):
        handle.send(name, value)
    assert handle.result() == [1, 2, "paid"]


def test_a_step_that_its_job_gave_up_on_is_not_run_by_a_replay():
    calls = []

    async def slow_at_first():
        calls.append("slow")
        await asyncio.sleep(60 if current.attempt == 1 else 0)

    @job(durable=True)
    async def work():
        try:
            await asyncio.wait_for(current.astep(slow_at_first), 0.05)
        except TimeoutError:
            await current.astep(calls.append, "fallback")
        await current.asleep(1)

    testing.run(work)
    assert calls == ["slow", "fallback"]


def test_a_wait_that_a_steps_retry_cancels_is_not_given_up(box):
    async def busy():
        if current.attempt == 1:
            raise Retry(after=1)

    @job(durable=True)
    async def work():
        stop = asyncio.create_task(current.await_for("stop"))
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(current.astep(busy))
                answer = group.create_task(current.await_for("answer"))
        except* Retry:
            await asyncio.sleep(0.15)  # as in closing a client
            raise
        stop.cancel()
        return answer.result()

    handle = work.submit()
    box.drain()
    handle.send("answer", 42)
    assert handle.result() == 42


def test_a_failure_that_is_slow_to_leave_the_function_is_not_taken_for_caught():
    async def flaky():
        if current.attempt == 1:
            raise OSError("a passing fault")

    @job(durable=True, retries=1)
    async def work():
        try:
            await asyncio.gather(current.asleep(60), current.astep(flaky))
        finally:
            await asyncio.sleep(0.02)  # as in closing a client

    with testing.sandbox() as box:
        work.submit().result()
        assert [end.outcome for end in box.assert_submitted(work).attempts][:1] == ["failed"]


def test_a_step_that_failed_its_job_runs_again_in_a_retry():
    calls = []

    def flaky():
        calls.append("flaky")
        if len(calls) < 4:
            raise OSError("a passing fault")

    @job(durable=True, retries=2)
    def work():
        current.step(calls.append, "first")
        current.step(flaky)

    testing.run(work)
    assert calls == ["first", "flaky", "flaky", "flaky"]


def test_a_failure_lets_other_tasks_steps_finish():
    calls = []

    async def slow():
        await asyncio.sleep(0.02)
        calls.append("slow")

    async def flaky():
        calls.append("flaky")
        if current.attempt == 1:
            raise OSError("a passing fault")

    @job(durable=True, retries=1)
    async def work():
        await asyncio.gather(current.astep(slow), current.astep(flaky))

    testing.run(work)
    assert calls == ["flaky", "slow", "flaky"]


def test_catching_everything_neither_skips_a_wait_nor_stores_a_stray_step():
    calls = []

    @job(durable=True)
    def work():
        try:
            current.sleep("3d")
        except BaseException:
            return "skipped"
        finally:
            current.step(calls.append, "tidy")
        return "slept"

    assert testing.run(work) == "slept"
    assert calls == ["tidy"]


@pytest.mark.parametrize(
    ("second", "complaint"),
    [
        (lambda: current.step(abs, 2), "step abs, but now asks for it with other arguments"),
        (lambda: current.step(round, 1), "step abs, but now asks for the step round"),
        (lambda: current.wait_for("go"), "step abs, but now asks for a wait for event 'go'"),
        (lambda: None, "step abs, but now returns"),
    ],
)
def test_a_replay_that_differs_fails_although_it_is_caught(second, complaint):
    @job(durable=True, retries=3)
    def work():
        try:
            second() if current.attempt > 1 else current.step(abs, 1)
        except Exception:
            return "caught"

    with testing.sandbox() as box:
        box.interrupt()
        with pytest.raises(JobFailed, match=complaint):
            work.submit().result()


def wait_for_a_grandchilds_tree():
    *_, last = saving.spread.submit(1).tree.as_completed()
    last.tree.wait()


def in_a_thread():
    with ThreadPoolExecutor() as pool:
        pool.submit(current.step, abs, 1).result()


@pytest.mark.parametrize(
    ("durable", "body", "complaint"),
    [
        (False, lambda: current.step(abs, 1), "durable=True"),
        (False, lambda: current.sleep(1), "durable=True"),
        (False, lambda: saving.double.submit(1).result(), "cannot be waited for"),
        (False, lambda: [saving.double.submit(1), current.checkpoint(1)], "would lose those"),
        (False, lambda: current.checkpoint(object()), "checkpoint cannot be stored"),
        (False, lambda: current.checkpoint("x" * 2**20), "over the limit"),
        (True, lambda: current.checkpoint(1), "takes no checkpoint"),
        (True, lambda: current.step(object), "result of the step object cannot be stored"),
        (True, lambda: current.step(saving.double.submit, 1), "step cannot hold a submission"),
        (True, lambda: current.step(current.sleep, 1), "step cannot hold a sleep"),
        (True, lambda: saving.double.submit(1).state, "would differ in a replay"),
        (True, wait_for_a_grandchilds_tree, "can wait for its children"),
        (True, lambda: current.asleep(1), "Only an `async def` job"),
        (True, in_a_thread, "Threads have no fixed order"),
        (True, lambda: [current.step(abs, n) for n in range(11)], "limit of 10 steps"),
        (True, lambda: [current.step(str, "x" * 600_000) for _ in "ab"], "limit of 1 MiB of steps"),
    ],
)
def test_what_cannot_be_honoured_is_refused(durable, body, complaint, monkeypatch):
    monkeypatch.setattr(limits, "STEPS", 10)
    monkeypatch.setattr(limits, "STEPS_BYTES", limits.MIB)
    with pytest.raises(JobFailed, match=complaint):
        testing.run(job(name="refused", durable=durable)(lambda: body()))


def test_chunks_save_nothing():
    def each(number: list[int]):
        current.checkpoint(1)

    with pytest.raises(InvalidInput, match="chunk or durable"):
        job(chunk=4, durable=True)(each)
    with pytest.raises(JobFailed, match="no checkpoint"):
        testing.run(job(chunk=4)(each), 1)


def test_a_plain_call_just_runs(tmp_path):
    assert saving.steps(str(tmp_path), ["a", "b"]) == ["a", "b"]
    assert saving.count(str(tmp_path), 3, -1) is None
