"""Who starts next, through real workers."""

import pytest

from shunter.client.http import HttpBackend
from tests.dispatcher.tracker import finish
from tests.harness import eventually

REPORTS = [("reindex", "120m", 3), ("report", "10m", 10), ("lookup", "2m", 8)]


def set_policy(installation, name):
    installation.django(
        "from shunter_jobs import models\n"
        "from shunter_jobs.services import control\n"
        f"control.configure(models.Config(pk=1, policy={name!r}), None)"
    )


def run_behind_a_blocker(tracker, submit, blocker="blocker"):
    tracker.occupy(blocker)
    before = len(tracker.started())
    handles = submit()
    tracker.await_intake()
    tracker.release(blocker)
    finish(*handles)
    return tracker.started()[before:]


def submit_reports(tracker):
    return [tracker.submit(name, estimate=time, priority=rank) for name, time, rank in REPORTS]


def test_short_important_jobs_pass_a_long_one_by_default(tracker):
    tracker.worker()
    order = run_behind_a_blocker(tracker, lambda: submit_reports(tracker))
    assert order == ["lookup", "report", "reindex"]


def test_a_new_policy_reorders_the_jobs_that_are_waiting(fresh_tracker):
    tracker = fresh_tracker
    set_policy(tracker.installation, "fifo")
    tracker.installation.dispatcher()
    tracker.worker()

    def submit_then_switch():
        handles = submit_reports(tracker)
        tracker.await_intake()
        set_policy(tracker.installation, "ratio")
        return handles

    assert run_behind_a_blocker(tracker, submit_then_switch) == ["lookup", "report", "reindex"]


def test_a_high_priority_job_starts_before_twenty_earlier_low_ones(tracker):
    tracker.worker()
    order = run_behind_a_blocker(
        tracker,
        lambda: (
            [tracker.submit(f"low{n}", priority=1) for n in range(20)]
            + [tracker.submit("high", priority=10)]
        ),
    )
    assert order == ["high", *(f"low{n}" for n in range(20))]


def test_a_waiting_job_rises_when_its_priority_is_changed(tracker):
    tracker.worker()

    def submit():
        handles = [tracker.submit(name, priority=2) for name in "abc"]
        assert tracker.installation.cli("set", handles[2].id, "--priority", "9").returncode == 0
        return handles

    assert run_behind_a_blocker(tracker, submit) == ["c", "a", "b"]


def test_urgent_goes_newest_first_then_the_group_then_general(tracker, group):
    handles = [
        *(tracker.submit(f"general{n}", priority=10) for n in range(10)),
        *(tracker.submit(f"own{n}", group=group) for n in range(3)),
        *(tracker.submit(f"urgent{n}", urgent=True, priority=1) for n in range(10)),
    ]
    tracker.await_intake()
    tracker.worker(group=group)
    finish(*handles)
    assert tracker.started() == [
        *(f"urgent{n}" for n in reversed(range(10))),
        *(f"own{n}" for n in range(3)),
        *(f"general{n}" for n in range(10)),
    ]


def test_a_dedicated_job_waits_for_its_group_even_when_urgent(tracker, group):
    tracker.worker()
    dedicated = tracker.submit("dedicated", group=group, urgent=True)
    finish(tracker.submit("general"))
    assert tracker.await_reason(dedicated, group)["state"] == "queued"
    own = tracker.worker(group=group)
    assert finish(dedicated) == ["succeeded"]
    assert tracker.record(dedicated)["attempts"][0]["worker"] == own.name


def test_competing_workers_share_the_jobs_and_run_each_once(tracker, group):
    workers = [tracker.worker(group=group, slots=2, cpus=4) for _ in range(3)]
    names = [f"job{n}" for n in range(60)]
    batch = tracker.submit_many(names, {"seconds": 0.06}, group=group)
    batch.wait(60)
    assert sorted(tracker.started()) == sorted(names)
    used = tracker.installation.sql(
        """
        SELECT DISTINCT worker.name FROM shunter_attempt JOIN shunter_job job ON job.id = job_id
        JOIN shunter_worker worker ON worker.id = worker_id WHERE batch_id = %s
        """,
        [batch.id],
    )
    assert {name for (name,) in used} == {worker.name for worker in workers}


@pytest.mark.parametrize(("flooder", "other"), [("ann", "zed"), ("zed", "ann")])
def test_one_users_flood_takes_every_slot_but_does_not_bury_another_user(tracker, flooder, other):
    site = tracker.installation
    users = {name: HttpBackend(site.url, site.token_for(name)) for name in (flooder, other)}
    tracker.worker(slots=2, cpus=4)
    names = [f"flood{n}" for n in range(200)]
    flood = tracker.submit_many(names, {"seconds": 0.1}, by=users[flooder])
    eventually(lambda: flood.counts["running"] == 2 and len(tracker.started()) > 6)
    single = tracker.submit("single", seconds=0.1, by=users[other])
    tracker.await_intake()
    arrived = len(tracker.started())
    finish(single)
    flood.cancel()
    assert tracker.started().index("single") <= arrived + 4


def test_a_report_is_on_time_although_long_jobs_hold_every_cpu(tracker):
    tracker.worker(cpus=2, slots=None)
    for name in ("long1", "long2"):
        tracker.occupy(name, priority=1, estimate="2h", cpus=1)
    report = tracker.submit("report", priority=9, estimate="2s", deadline="10s", cpus=1)
    assert finish(report) == ["succeeded"]
    record = tracker.record(report)
    assert record["finished_at"] < record["deadline"]


def test_an_urgent_job_preempts_when_it_needs_more_than_cpu(tracker):
    tracker.worker(slots=2, cpus=2, memory="1GiB")
    long = tracker.occupy("long", preemptible=True, memory="800MiB", estimate="1h")
    assert finish(tracker.submit("urgent", urgent=True, memory="800MiB")) == ["succeeded"]
    tracker.release("long")
    finish(long)
    assert tracker.outcomes(long) == ["preempted", "succeeded"]


def test_a_job_that_fits_nowhere_is_rejected_and_returns_with_a_larger_worker(tracker, group):
    tracker.worker(group=group, memory="512MiB")
    huge = tracker.submit("huge", memory="2GiB", group=group)
    eventually(lambda: huge.state == "rejected")
    assert "2 GiB" in tracker.record(huge)["reason"]
    alerts = "SELECT kind FROM shunter_alert WHERE subject = %s"
    assert tracker.installation.sql(alerts, [tracker.type.name]) == [("rejection",)]
    forced = tracker.submit("forced", memory="2GiB", group=group)
    eventually(lambda: forced.state == "rejected")
    assert tracker.installation.cli("retry", forced.id, "--anyway").returncode == 0
    assert finish(forced) == ["succeeded"]
    tracker.worker(group=group, memory="4GiB")
    assert finish(huge) == ["succeeded"]


def test_a_paused_type_starts_nothing_until_it_is_resumed(tracker):
    tracker.worker()
    assert tracker.installation.cli("pause", "--type", tracker.type.name).returncode == 0
    held = tracker.submit("held")
    tracker.await_reason(held, "paused")
    assert tracker.started() == []
    tracker.installation.cli("resume", "--type", tracker.type.name)
    assert finish(held) == ["succeeded"]


def test_a_deadline_is_flagged_before_it_is_missed_and_the_job_still_runs(tracker):
    tracker.worker()
    tracker.occupy(estimate="2h")
    late = tracker.submit("late", estimate="10m", deadline="30m")
    record = eventually(lambda: (job := tracker.record(late))["at_risk"] and job)
    assert record["expected_finish"] > record["deadline"]
    tracker.release()
    assert finish(late) == ["succeeded"]


def test_a_stall_alerts_the_operator_until_it_ends(fresh_tracker):
    site = fresh_tracker.installation
    site.dispatcher()
    stuck = fresh_tracker.submit("stuck")
    stalls = "SELECT FROM shunter_alert WHERE kind = 'stall' AND closed_at IS NULL"
    eventually(lambda: site.sql(stalls), 60)
    fresh_tracker.worker()
    finish(stuck)
    eventually(lambda: not site.sql(stalls))
