"""Dependencies, children and limits, through real workers."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from shunter.client.http import HttpBackend
from shunter.errors import Conflict, Forbidden, InvalidInput
from tests.dispatcher.tracker import Tracker, finish
from tests.harness import eventually


@pytest.fixture(scope="module")
def shared_tracker(shared_installation, tmp_path_factory):
    tracker = Tracker(shared_installation, tmp_path_factory.mktemp("pipelines"))
    worker = tracker.worker(slots=4, cpus=8)
    yield tracker
    worker.stop()


def test_a_dependant_waits_for_its_parents_and_reads_their_results_in_order(shared_tracker):
    tracker = shared_tracker
    slow, quick = tracker.occupy("slow"), tracker.submit("quick")
    many = tracker.submit_many(["many1", "many2"])
    last = tracker.submit("last", after=[slow, many, quick])
    finish(quick)
    assert tracker.await_reason(last, f"waits for job {slow.id} to end")["state"] == "new"
    tracker.release("slow")
    assert last.result(60)["parents"] == ["slow", "many1", "many2", "quick"]


def test_a_failure_cancels_down_the_line_and_a_retry_revives_it(shared_tracker):
    tracker = shared_tracker
    first = tracker.submit("flaky", acts="raise")
    second = tracker.submit("second", after=first)
    third = tracker.submit("third", after=second)
    cleanup = tracker.submit("cleanup", after_finished=third)
    assert finish(first, second, third) == ["failed", "cancelled", "cancelled"]
    assert f"job {first.id}" in tracker.record(second)["reason"]
    assert cleanup.result(60)["parents"] == ["cancelled"]
    tracker.installation.cli("retry", first.id)
    eventually(lambda: third.state == "succeeded")
    assert tracker.started().count("cleanup") == 1


def test_a_dependant_cancelled_by_hand_stays_cancelled(shared_tracker):
    tracker = shared_tracker
    parent = tracker.submit("parent", acts="raise", start_at="1s")
    dropped, kept = (tracker.submit(name, after=parent) for name in ("dropped", "kept"))
    dropped.cancel()
    assert finish(parent, kept) == ["failed", "cancelled"]
    tracker.installation.cli("retry", parent.id)
    eventually(lambda: kept.state == "succeeded")
    assert dropped.state == "cancelled"


def test_a_batch_with_mixed_ends_finishes_and_its_callback_runs_once(shared_tracker):
    tracker, folder = shared_tracker, str(shared_tracker.folder)
    rows = [{"name": "fine"}, {"name": "dies", "acts": "die"}, {"name": "stays", "hold": True}]
    with tracker.submitting():
        batch = tracker.type.options(rerun_if_lost=False).submit_many(
            {"folder": folder, **row} for row in rows
        )
    callback = tracker.submit("callback", after_finished=batch)
    strict = tracker.submit("strict", after=batch)
    eventually(lambda: batch.counts["failed"] and batch.counts["succeeded"])
    batch.cancel()
    assert callback.result(60)["parents"] == ["fine", "failed", "cancelled"]
    assert finish(strict) == ["cancelled"]
    assert tracker.started().count("callback") == 1


def test_retrying_a_batch_revives_what_waited_for_it(shared_tracker):
    batch = shared_tracker.submit_many(["one", "two"], {"acts": "raise"})
    summary = shared_tracker.submit("summary", after=batch)
    assert finish(summary) == ["cancelled"]
    batch.retry_failed()
    eventually(lambda: summary.state == "succeeded")


def test_a_retry_does_not_run_without_the_result_of_a_deleted_parent(shared_tracker):
    tracker = shared_tracker
    parent = tracker.submit("deleted")
    dependant = tracker.submit("bereft", acts="raise", after=parent)
    assert finish(dependant) == ["failed"]
    tracker.installation.sql("DELETE FROM shunter_job WHERE id = %s", [parent.id])
    tracker.installation.cli("retry", dependant.id)
    assert tracker.await_reason(dependant, "deleted")["state"] == "cancelled"


def test_children_exist_once_and_only_if_their_parent_succeeds(shared_tracker):
    tracker = shared_tracker
    parent = tracker.submit("root", acts="spawn-and-raise spawn", retries=1)
    finish(parent)
    client = tracker.installation.client
    last, *others = client.pages("jobs", parent=parent.id)
    assert len(others) == 3
    assert client.wait(last["id"], 60)["result"]["parents"] == ["root.1", "root.2", "root.3"]
    awaited = client.pages(f"jobs/{last['id']}/dependencies")
    assert [(each["job"], each["batch"]) for each in awaited] == [
        (others[-1]["id"], None),
        (None, others[0]["batch"]),
    ]


def test_nobody_waits_for_a_job_that_they_may_not_see(shared_tracker):
    site = shared_tracker.installation
    stranger = HttpBackend(site.url, site.token_for("stranger"))
    with pytest.raises(InvalidInput, match="no job"):
        shared_tracker.submit("peek", after=shared_tracker.submit("private"), by=stranger)
    with pytest.raises(Forbidden, match="rate"):
        shared_tracker.submit("greedy", rate="1000/s", by=stranger)


def test_priority_and_deadline_flow_up_to_the_job_that_feeds_a_report(tracker):
    tracker.worker()
    tracker.occupy(estimate="2h")
    others = [tracker.submit(f"other{n}", estimate="1m") for n in range(3)]
    extract = tracker.submit("extract", priority=1, estimate="1m")
    load = tracker.submit("load", priority=1, estimate="1m", after=extract)
    [(soon,)] = tracker.installation.sql("SELECT now() + interval '10 minutes'")
    report = tracker.submit("report", priority=10, estimate="1m", deadline=soon, after=load)
    assert eventually(lambda: (job := tracker.record(report))["at_risk"] and job)["state"] == "new"
    tracker.await_intake()
    tracker.release()
    finish(report, *others)
    assert tracker.started()[:4] == ["blocker", "extract", "load", "report"]


def test_every_job_that_a_late_parent_will_make_late_is_at_risk_and_no_other(tracker):
    tracker.worker()
    parent = tracker.occupy(estimate="2h")
    [(now,)] = tracker.installation.sql("SELECT now()")

    def dependant(of, minutes):
        deadline = now + timedelta(minutes=minutes)
        return tracker.submit("report", estimate="5m", deadline=deadline, after=of)

    step = tracker.submit("step", estimate="1h", after=parent)
    in_time = [dependant(parent, 150), dependant(step, 210)]
    late = [dependant(parent, 20), dependant(parent, 110), dependant(step, 170)]
    eventually(lambda: all(tracker.record(each)["at_risk"] for each in late))
    assert not any(tracker.record(each)["at_risk"] for each in in_time)
    parent.cancel()


def test_a_job_that_no_worker_can_run_is_at_risk_and_so_is_its_dependant(tracker):
    [(now,)] = tracker.installation.sql("SELECT now()")
    parent = tracker.submit("step")
    report = tracker.submit("report", deadline=now + timedelta(minutes=30), after=parent)
    eventually(lambda: all(tracker.record(each)["at_risk"] for each in (parent, report)))
    parent.cancel()


@pytest.mark.parametrize("held", [{"start_at": "1h"}, {"memory": "1000GiB"}], ids=str)
def test_a_parent_that_may_not_start_yet_puts_its_dependant_at_risk(tracker, held):
    tracker.worker()
    [(now,)] = tracker.installation.sql("SELECT now()")
    parent = tracker.submit("step", **held)
    in_time, late = (
        tracker.submit("report", deadline=now + timedelta(minutes=minutes), after=parent)
        for minutes in (600, 30)
    )
    eventually(lambda: tracker.record(late)["at_risk"])
    assert not tracker.record(in_time)["at_risk"]
    parent.cancel()


def test_a_batch_has_the_priority_of_its_most_pressing_dependant_that_still_waits(tracker, group):
    batch = tracker.submit_many(["one", "two"], priority=1, group=group)

    def inherited():
        tracker.await_intake()
        query = "SELECT DISTINCT inherited_priority FROM shunter_job WHERE batch_id = %s"
        return tracker.installation.sql(query, [batch.id])

    dependants = []
    for priority, expected in [(4, 4), (2, 4), (9, 9)]:
        dependants.append(tracker.submit("report", priority=priority, after=batch))
        assert inherited() == [(expected,)]
    for expected in (4, 4, None):
        dependants.pop().cancel()
        assert inherited() == [(expected,)]
    batch.cancel()


def test_a_rate_holds_across_workers_and_blocks_nothing_else(tracker):
    for _ in range(3):
        tracker.worker()
    limited = tracker.submit_many([f"limited{n}" for n in range(60)], rate="4/s", limit_key="shop")
    tracker.await_start("limited0")
    finish(tracker.submit("free"))
    assert len(tracker.started()) < 30
    tracker.await_start("limited11")
    limited.cancel()
    limited.wait(60)
    starts = tracker.installation.sql(
        "SELECT date_part('epoch', started_at) FROM shunter_job "
        "WHERE batch_id = %s AND started_at IS NOT NULL ORDER BY 1",
        [limited.id],
    )
    assert all(late - early > 0.9 for (early,), (late,) in zip(starts, starts[4:], strict=False))


def test_a_rate_holds_across_a_takeover(fresh_tracker):
    tracker, site = fresh_tracker, fresh_tracker.installation
    first = site.dispatcher()
    tracker.worker()
    finish(tracker.submit("first", rate="1/h"))
    first.stop()
    second = tracker.submit("second", rate="1/h")
    site.dispatcher()
    finish(tracker.submit("free"))
    assert tracker.await_reason(second, "limit")["state"] == "queued"


def test_each_argument_has_its_own_limit_and_a_job_not_yet_due_does_not_hold_it(shared_tracker):
    tracker = shared_tracker
    limit = {"limit_key": "shop:{name}", "concurrency": 1}
    tracker.await_reason(tracker.submit("north", acts="retry", seconds=3600, **limit), "run again")
    first = tracker.submit("north", hold=True, **limit)
    tracker.await_start("north", times=2)
    second = tracker.submit("north", **limit)
    finish(tracker.submit("south", **limit))
    assert tracker.await_reason(second, "shop:north")["state"] == "queued"
    tracker.release("north")
    assert finish(first, second) == ["succeeded"] * 2


def test_concurrent_submits_with_one_key_give_one_job(shared_tracker):
    with ThreadPoolExecutor(8) as pool:
        ids = set(
            pool.map(lambda _: shared_tracker.submit("keyed", idempotency_key="k").id, range(16))
        )
    assert len(ids) == 1
    with pytest.raises(Conflict, match="other arguments"):
        shared_tracker.submit("different", idempotency_key="k")
