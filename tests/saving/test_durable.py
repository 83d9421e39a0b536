import time
from pathlib import Path

import pytest

from shunter import Conflict, File, JobFailed
from tests.saving.conftest import MODULE, PATIENCE
from tests.workloads import saving
from tests.workloads.saving import marks


def waits_for(handle, words, eventually):
    eventually(lambda: words in handle.info()["reason"])
    assert handle.state == "new"


@pytest.mark.parametrize("kind", [saving.release, saving.release_in_company])
def test_steps_children_and_waits(site, folder, kind, eventually):
    handle = kind.submit(folder)
    waits_for(handle, "waits for event 'approval'", eventually)
    handle.send("approval", {"by": "ann"})
    assert handle.result(PATIENCE) == [[0, 2, 4], {"by": "ann"}]
    assert [each for each in marks(folder) if each != "top"] == ["order", "charge", "late"]
    assert len(handle.children()) == 4
    with pytest.raises(Conflict, match="has ended"):
        handle.send("approval")


def test_a_step_that_has_returned_survives_a_crash(site, folder):
    assert saving.steps.submit(folder, list("abc"), "b").result(PATIENCE) == list("abc")
    assert marks(folder) == list("abc")


def test_a_recursion_deeper_than_the_slots(site):
    assert saving.fibonacci.submit(6).result(PATIENCE) == 8


@pytest.mark.parametrize(
    "kind", [saving.loop, saving.async_loop, saving.loop_in_company, saving.async_loop_in_company]
)
def test_a_loop_of_waits_is_not_replayed_each_time(site, folder, kind):
    assert kind.submit(folder, 24).result(PATIENCE) == 24 * 23
    assert len(marks(folder)) < 18  # 5, unless a child takes seconds


@pytest.mark.parametrize("kind", [saving.gather, saving.gather_in_company])
def test_gathering_and_racing(site, folder, kind, eventually):
    handle = kind.submit(folder)
    waits_for(handle, "event 'no'", eventually)
    handle.send("no")
    eventually(lambda: "no" in marks(folder))
    waits_for(handle, "waits for event 'yes'", eventually)
    handle.send("yes", "second")
    assert handle.result(PATIENCE) == [[0, 2, 4], "no", "second"]
    assert sorted(marks(folder)) == ["a0", "a1", "a2", "b0", "b1", "b2", "no"]


def test_early_events_are_kept_and_each_is_delivered_once(site):
    handle = saving.listen.options(start_at=0.3).submit(3)
    for word in ("one", None, "three", "spare"):
        handle.send("word", word)
    assert handle.result(PATIENCE) == ["one", None, "three"]


def test_a_wait_that_loses_a_race_leaves_its_event_to_the_next(site):
    handle = saving.fill_basket.options(start_at=0.3).submit()
    for name, value in ("add", 1), ("add", 2), ("close", "paid"):
        handle.send(name, value)
    assert handle.result(PATIENCE) == [1, 2, "paid"]


def test_files_trees_and_steering(site):
    handle = saving.with_files.submit()
    handle.send("file", File.new("event.txt", "of an event"))
    *texts, passed_on = handle.result(PATIENCE)
    assert texts == ["of a step", "of a child", "of an event"]
    assert passed_on.read_text() == "of a child"
    assert sorted(saving.await_tree.submit().result(PATIENCE)) == [0, 0, 0, 0, 1, 1, 2]
    assert saving.await_each_tree.submit().result(PATIENCE) == [[0], [1, 0, 0]]
    assert saving.steer.submit().result(PATIENCE) == [True, "cancelled", 2]


def test_a_change_of_code_fails_the_job_until_it_is_mended(site, folder, eventually):
    handle = saving.changing.submit(folder)
    waits_for(handle, "event 'go'", eventually)
    Path(folder, "changed").touch()
    handle.send("go", "went")
    with pytest.raises(JobFailed, match="the step mark, but now asks for the step take_order"):
        handle.result(PATIENCE)
    Path(folder, "changed").unlink()
    assert site.cli("retry", handle.id).returncode == 0
    assert handle.result(PATIENCE) == "went"
    assert marks(folder) == ["first"]


def test_only_a_sleep_past_the_deadline_puts_it_at_risk(site, eventually):
    listening = saving.listen.options(deadline="1h").submit(1, 86_400)
    sleeping = saving.nap.options(deadline="1h").submit(86_400)
    waits_for(listening, "waits for event 'word'; it resumes ", eventually)
    waits_for(sleeping, "sleeping; it wakes ", eventually)
    assert (listening.info()["at_risk"], sleeping.info()["at_risk"]) == (False, True)
    assert listening.cancel()
    assert sleeping.cancel()


def test_a_journal_of_many_pages_and_a_wide_gather(site):
    assert saving.wide.submit(2_500, 40).result(PATIENCE) == [2_500 * 1_000, 40 * 39]


def test_large_steps_and_many_results(site):
    assert saving.large.submit(1_000_000, 4_500).result(PATIENCE) == [3_000_000, 9_000]


def test_tiny_ones_that_travel_in_packs(site):
    for _ in range(2):  # The first teaches that they are tiny.
        assert saving.fibonacci.submit_many([{"n": 1}] * 30).results(PATIENCE) == [1] * 30
    assert saving.fibonacci.submit_many([{"n": 2}] * 10).results(PATIENCE) == [1] * 10


@pytest.mark.parametrize("kind", [saving.stuck, saving.stuck_in_company])
def test_a_stop_amid_a_step_stores_nothing_of_the_unwinding(site, folder, kind, eventually):
    handle = kind.submit(folder)
    for name in ("one", "two"):
        waits_for(handle, name, eventually)
        handle.send(name)
    eventually(lambda: marks(folder) == ["held"])
    handle.cancel()
    assert handle.wait(PATIENCE) == "cancelled"
    Path(folder, "go").touch()
    site.cli("retry", handle.id)
    handle.result(PATIENCE)
    assert marks(folder) == ["held", "held", "tidied"]


def test_a_task_that_wakes_while_its_job_is_parked_leads_to_a_replay(site, folder, eventually):
    handle = saving.restless.submit(folder)
    waits_for(handle, "one", eventually)
    handle.send("one")
    waits_for(handle, "two", eventually)
    Path(folder, "go").touch()
    deadline = time.monotonic() + 1  # after which a slow machine's process has let it go
    eventually(lambda: marks(folder) or time.monotonic() > deadline)
    handle.send("two", "second")
    assert handle.result(PATIENCE) == ["second", 1]


def test_a_retry_waits_anew_after_a_timeout(site):
    handle = saving.listen.submit(1, 0.0)
    assert handle.wait(PATIENCE) == "failed"
    site.sql("UPDATE shunter_job SET args = '{\"timeout\": 900}' WHERE id = %s", [handle.id])
    site.cli("retry", handle.id)
    handle.send("word", "late")
    assert handle.result(PATIENCE) == ["late"]


@pytest.mark.parametrize("many", [0, 600])
def test_priority_deadline_cancel_and_retry_reach_the_children(
    site, folder, group, many, eventually
):
    def children(column):
        statement = f"SELECT DISTINCT {column} FROM shunter_job WHERE parent_id = %s"
        return [value for (value,) in site.sql(statement, [handle.id])]

    handle = saving.await_held.options(priority=8, deadline="10m").submit(folder, many, group)
    eventually(lambda: children("inherited_priority") == [8])
    assert children("inherited_deadline IS NOT NULL") == [True]
    eventually(lambda: handle.info()["at_risk"])  # No worker can run them.
    site.client.post(f"jobs/{handle.id}", {"priority": 9}, method="PATCH")
    eventually(lambda: children("inherited_priority") == [9])
    handle.cancel()
    eventually(lambda: children("state") == ["cancelled"])
    site.cli("retry", handle.id)
    Path(folder, "go").touch()
    worker = site.worker(MODULE, group=group)
    assert handle.result(PATIENCE) == (["go"] * many or "go")
    worker.stop()


@pytest.mark.parametrize("how", ["job", "batch", "tree"])
@pytest.mark.parametrize("length", [1, 3])
def test_a_wait_that_would_close_a_circle_is_refused(site, folder, length, how):
    assert saving.ring.submit(folder, 0, length, how).result(PATIENCE) is None
    assert marks(folder) == ["circle"]


def test_a_wait_that_has_timed_out_is_in_no_circle_and_passes_on_no_cancel(
    site, folder, eventually
):
    handle = saving.impatient.submit(folder)
    eventually(lambda: "moved-on" in marks(folder))
    [child] = handle.children()
    child.send("go")
    eventually(lambda: f"waits for job {handle.id}" in (child.info()["reason"] or ""))
    handle.cancel()
    assert child.result(PATIENCE) == "cancelled"


@pytest.mark.parametrize("is_held", [False, True])
def test_a_revived_child_takes_its_key_back_or_stays_cancelled(site, folder, is_held, eventually):
    handle = saving.await_only.submit(folder)
    [child] = eventually(handle.children)
    eventually(lambda: f"waits for job {child.id}" in (handle.info()["reason"] or ""))
    handle.cancel()
    assert child.wait(PATIENCE) == "cancelled"
    other = saving.only.submit(folder)
    if not is_held:
        other.cancel()
        other.wait(PATIENCE)
    site.cli("retry", handle.id)
    if is_held:
        with pytest.raises(JobFailed, match=f"job {other.id} had its unique key"):
            handle.result(PATIENCE)
    else:
        eventually(lambda: child.state != "cancelled")
    holder = saving.only.submit(folder)
    assert holder == (other if is_held else child)
    holder.cancel()
