"""Who starts next, through real workers."""

import pytest

from shunter.client.http import HttpBackend
from tests.dispatcher.yard import finish
from tests.harness import eventually

REPORTS = [("reindex", "120m", 3), ("report", "10m", 10), ("lookup", "2m", 8)]


def set_policy(installation, name):
    installation.django(
        "from shunter_jobs import models\n"
        "from shunter_jobs.services import control\n"
        f"control.configure(models.Config(pk=1, policy={name!r}), None)"
    )


def run_behind_a_blocker(yard, submit, blocker="blocker"):
    yard.occupy(blocker)
    before = len(yard.started())
    handles = submit()
    yard.await_intake()
    yard.release(blocker)
    finish(*handles)
    return yard.started()[before:]


def submit_reports(yard):
    return [yard.submit(name, estimate=time, priority=rank) for name, time, rank in REPORTS]


def test_short_important_jobs_pass_a_long_one_by_default(yard):
    yard.worker()
    order = run_behind_a_blocker(yard, lambda: submit_reports(yard))
    assert order == ["lookup", "report", "reindex"]


def test_a_new_policy_reorders_the_jobs_that_are_waiting(own_yard):
    yard = own_yard
    set_policy(yard.installation, "fifo")
    yard.installation.dispatcher()
    yard.worker()

    def submit_then_switch():
        handles = submit_reports(yard)
        yard.await_intake()
        set_policy(yard.installation, "ratio")
        return handles

    assert run_behind_a_blocker(yard, submit_then_switch) == ["lookup", "report", "reindex"]


def test_a_high_priority_job_starts_before_twenty_earlier_low_ones(yard):
    yard.worker()
    order = run_behind_a_blocker(
        yard,
        lambda: (
            [yard.submit(f"low{n}", priority=1) for n in range(20)]
            + [yard.submit("high", priority=10)]
        ),
    )
    assert order == ["high", *(f"low{n}" for n in range(20))]


def test_a_waiting_job_rises_when_its_priority_is_changed(yard):
    yard.worker()

    def submit():
        handles = [yard.submit(name, priority=2) for name in "abc"]
        assert yard.installation.cli("set", handles[2].id, "--priority", "9").returncode == 0
        return handles

    assert run_behind_a_blocker(yard, submit) == ["c", "a", "b"]


def test_urgent_goes_newest_first_then_the_group_then_general(yard, group):
    handles = [
        *(yard.submit(f"general{n}", priority=10) for n in range(10)),
        *(yard.submit(f"own{n}", group=group) for n in range(3)),
        *(yard.submit(f"urgent{n}", urgent=True, priority=1) for n in range(10)),
    ]
    yard.await_intake()
    yard.worker(group=group)
    finish(*handles)
    assert yard.started() == [
        *(f"urgent{n}" for n in reversed(range(10))),
        *(f"own{n}" for n in range(3)),
        *(f"general{n}" for n in range(10)),
    ]


def test_a_dedicated_job_waits_for_its_group_even_when_urgent(yard, group):
    yard.worker()
    dedicated = yard.submit("dedicated", group=group, urgent=True)
    finish(yard.submit("general"))
    assert yard.await_reason(dedicated, group)["state"] == "queued"
    own = yard.worker(group=group)
    assert finish(dedicated) == ["succeeded"]
    assert yard.record(dedicated)["attempts"][0]["worker"] == own.name


def test_competing_workers_share_the_jobs_and_run_each_once(yard, group):
    workers = [yard.worker(group=group, slots=2, cpus=4) for _ in range(3)]
    names = [f"job{n}" for n in range(60)]
    batch = yard.submit_many(names, {"seconds": 0.06}, group=group)
    batch.wait(60)
    assert sorted(yard.started()) == sorted(names)
    used = yard.installation.sql(
        """
        SELECT DISTINCT worker.name FROM shunter_attempt JOIN shunter_job job ON job.id = job_id
        JOIN shunter_worker worker ON worker.id = worker_id WHERE batch_id = %s
        """,
        [batch.id],
    )
    assert {name for (name,) in used} == {worker.name for worker in workers}


@pytest.mark.parametrize(("flooder", "other"), [("ann", "zed"), ("zed", "ann")])
def test_one_users_flood_takes_every_slot_but_does_not_bury_another_user(yard, flooder, other):
    site = yard.installation
    users = {name: HttpBackend(site.url, site.token_for(name)) for name in (flooder, other)}
    yard.worker(slots=2, cpus=4)
    names = [f"flood{n}" for n in range(200)]
    flood = yard.submit_many(names, {"seconds": 0.1}, by=users[flooder])
    eventually(lambda: flood.counts["running"] == 2 and len(yard.started()) > 6)
    single = yard.submit("single", seconds=0.1, by=users[other])
    yard.await_intake()
    arrived = len(yard.started())
    finish(single)
    flood.cancel()
    assert yard.started().index("single") <= arrived + 4


def test_a_report_is_on_time_although_long_jobs_hold_every_cpu(yard):
    yard.worker(cpus=2, slots=None)
    for name in ("long1", "long2"):
        yard.occupy(name, priority=1, estimate="2h", cpus=1)
    report = yard.submit("report", priority=9, estimate="2s", deadline="10s", cpus=1)
    assert finish(report) == ["succeeded"]
    record = yard.record(report)
    assert record["finished_at"] < record["deadline"]


def test_an_urgent_job_preempts_when_it_needs_more_than_cpu(yard):
    yard.worker(slots=2, cpus=2, memory="1GiB")
    long = yard.occupy("long", preemptible=True, memory="800MiB", estimate="1h")
    assert finish(yard.submit("urgent", urgent=True, memory="800MiB")) == ["succeeded"]
    yard.release("long")
    finish(long)
    assert yard.outcomes(long) == ["preempted", "succeeded"]


def test_a_job_that_fits_nowhere_is_rejected_and_returns_with_a_larger_worker(yard, group):
    yard.worker(group=group, memory="512MiB")
    huge = yard.submit("huge", memory="2GiB", group=group)
    eventually(lambda: huge.state == "rejected")
    assert "2 GiB" in yard.record(huge)["reason"]
    alerts = "SELECT kind FROM shunter_alert WHERE subject = %s"
    assert yard.installation.sql(alerts, [yard.type.name]) == [("rejection",)]
    forced = yard.submit("forced", memory="2GiB", group=group)
    eventually(lambda: forced.state == "rejected")
    assert yard.installation.cli("retry", forced.id, "--anyway").returncode == 0
    assert finish(forced) == ["succeeded"]
    yard.worker(group=group, memory="4GiB")
    assert finish(huge) == ["succeeded"]


def test_a_paused_type_starts_nothing_until_it_is_resumed(yard):
    yard.worker()
    assert yard.installation.cli("pause", "--type", yard.type.name).returncode == 0
    held = yard.submit("held")
    yard.await_reason(held, "paused")
    assert yard.started() == []
    yard.installation.cli("resume", "--type", yard.type.name)
    assert finish(held) == ["succeeded"]


def test_a_deadline_is_flagged_before_it_is_missed_and_the_job_still_runs(yard):
    yard.worker()
    yard.occupy(estimate="2h")
    late = yard.submit("late", estimate="10m", deadline="30m")
    record = eventually(lambda: (job := yard.record(late))["at_risk"] and job)
    assert record["expected_finish"] > record["deadline"]
    yard.release()
    assert finish(late) == ["succeeded"]


def test_a_stall_alerts_the_operator_until_it_ends(own_yard):
    site = own_yard.installation
    site.dispatcher()
    stuck = own_yard.submit("stuck")
    stalls = "SELECT FROM shunter_alert WHERE kind = 'stall' AND closed_at IS NULL"
    eventually(lambda: site.sql(stalls), 60)
    own_yard.worker()
    finish(stuck)
    eventually(lambda: not site.sql(stalls))
