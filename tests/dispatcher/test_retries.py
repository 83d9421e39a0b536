"""When a job runs again, and when it does not."""

import pytest

from shunter import JobFailed
from tests.dispatcher.tracker import Tracker, finish
from tests.harness import eventually


@pytest.fixture(scope="module")
def tracker(shared_installation, tmp_path_factory):
    tracker = Tracker(shared_installation, tmp_path_factory.mktemp("retries"))
    worker = tracker.worker(slots=4, cpus=8)
    yield tracker
    worker.stop()


@pytest.mark.parametrize(
    ("acts", "options", "outcomes"),
    [
        ("raise", {}, ["failed"]),
        ("raise", {"retries": 1}, ["failed", "succeeded"]),
        ("raise raise", {"retries": 1}, ["failed", "failed"]),
        ("miss", {"retries": 1, "retry_on": ValueError}, ["failed"]),
        ("miss", {"retries": 1, "retry_on": LookupError}, ["failed", "succeeded"]),
        ("fail", {"retries": 1}, ["aborted"]),
        ("retry retry", {}, ["retry", "retry", "succeeded"]),
        ("retry " * 99, {}, ["retry"] * 26),
        ("die", {}, ["crashed", "succeeded"]),
        ("die " * 9, {}, ["crashed"] * 3),
        ("die", {"rerun_if_lost": False, "retries": 3}, ["crashed"]),
    ],
    ids=lambda value: str(value)[:24],
)
def test_every_attempt_is_kept_and_their_number_is_bounded(tracker, acts, options, outcomes):
    handle = tracker.submit("job", acts=acts, **options)
    assert finish(handle) == ["succeeded" if outcomes[-1] == "succeeded" else "failed"]
    assert tracker.outcomes(handle) == outcomes


def test_a_failure_keeps_its_traceback_and_can_be_retried_by_hand(tracker):
    handle = tracker.submit("by-hand", acts="raise")
    with pytest.raises(JobFailed, match="ValueError: by-hand") as failure:
        handle.result(60)
    assert "raise ValueError(name)" in failure.value.traceback
    assert tracker.installation.cli("retry", handle.id).returncode == 0
    assert handle.result(60)["attempt"] == 2


def test_a_job_that_waits_to_retry_says_so_and_can_be_cancelled(tracker):
    handle = tracker.submit("later", acts="retry", seconds=3600)
    assert tracker.await_reason(handle, "asked to run again")["state"] == "new"
    handle.cancel()
    assert handle.state == "cancelled"


def test_a_job_does_not_start_before_its_time(tracker):
    record = tracker.installation.client.wait(tracker.submit("timed", start_at="1s").id, 60)
    [(waited,)] = tracker.installation.sql(
        "SELECT started_at - created_at FROM shunter_job WHERE id = %s", [record["id"]]
    )
    assert waited.total_seconds() >= 1


def test_a_job_that_cannot_start_in_time_expires(tracker, group):
    handle = tracker.submit("expiring", expires="0.3s", group=group)
    assert finish(handle) == ["cancelled"]
    assert "expired" in tracker.record(handle)["reason"]


def test_a_cancel_stops_a_running_job_and_spends_no_retry(tracker):
    handle = tracker.occupy("cancelled", retries=3)
    handle.cancel()
    assert finish(handle) == ["cancelled"]
    assert tracker.outcomes(handle) == ["cancelled"]
    assert "cancelled by operator" in tracker.record(handle)["reason"]


def test_a_batch_cancelled_in_full_flow_runs_nothing_that_it_calls_unstarted(tracker):
    names = [f"tiny{n}" for n in range(20_000)]
    batch = tracker.submit_many(names)
    eventually(lambda: batch.counts["succeeded"] > 1_000)
    batch.cancel()
    batch.wait(60)
    never_started = tracker.installation.sql(
        "SELECT args::json ->> 'name' FROM shunter_job WHERE batch_id = %s AND attempts_ended = 0",
        [batch.id],
    )
    started = [name for name in tracker.started() if name.startswith("tiny")]
    assert sorted(started + [name for (name,) in never_started]) == sorted(names)
