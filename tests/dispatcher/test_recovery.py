"""Breaking each part while jobs run."""

import json
import os
import time
from datetime import datetime, timedelta

import psycopg
import pytest

from shunter.broker.connection import HEARTBEAT_SECONDS
from shunter.worker.liveness import STALE_SECONDS
from tests.dispatcher.tracker import Tracker, finish
from tests.harness import Proxy, eventually
from tests.harness.process import PROJECT


def leader(site):
    rows = site.sql("SELECT holder FROM shunter_leader WHERE expires_at > now()")
    return int(rows[0][0].split(":")[1]) if rows else None


def outlast(site, seconds):
    """Keep a fault going for this long."""
    [(until,)] = site.sql("SELECT now() + %s", [timedelta(seconds=seconds)])
    eventually(lambda: site.sql("SELECT now() > %s", [until])[0][0])


def test_a_dead_workers_job_runs_elsewhere_unless_it_may_not_run_twice(fresh_tracker):
    tracker = fresh_tracker
    tracker.installation.dispatcher()
    doomed = tracker.worker(slots=2, cpus=4)
    again, once = tracker.occupy("again"), tracker.occupy("once", rerun_if_lost=False)
    tracker.worker()
    doomed.kill()
    tracker.release("again", "once")
    assert finish(again, once) == ["succeeded", "failed"]
    assert tracker.outcomes(again) == ["lost", "succeeded"]
    assert tracker.started().count("once") == 1
    assert tracker.installation.sql("SELECT FROM shunter_alert WHERE kind = 'lost_worker'")


def test_a_worker_back_from_a_freeze_stops_its_stale_attempt_and_works_on(fresh_tracker):
    tracker = fresh_tracker
    tracker.installation.dispatcher()
    frozen = tracker.worker()
    handle = tracker.occupy()
    spare = tracker.worker()
    frozen.freeze()
    tracker.await_start("blocker", times=2)
    frozen.resume()
    # Its one slot is free again only once the stale attempt is gone.
    after = tracker.submit("after")
    finish(after)
    assert tracker.record(after)["attempts"][0]["worker"] == frozen.name
    tracker.release()
    assert handle.result(60)["attempt"] == 2
    assert tracker.record(handle)["attempts"][1]["worker"] == spare.name
    assert [name for word, name, _ in tracker.marks() if word == "end"] == ["after", "blocker"]


def test_a_hung_worker_fails_its_health_check_until_it_is_back(tracker, tmp_path):
    home = {"SHUNTER_HOME": tmp_path}

    def is_healthy():
        return tracker.installation.cli("doctor", "--only", "worker", env=home).returncode == 0

    assert not is_healthy()
    worker = tracker.worker(env=home)
    eventually(is_healthy)
    worker.freeze()
    os.utime(tmp_path / "worker-pulse", (0, 0))  # as if the freeze had lasted
    assert not is_healthy()
    worker.resume()
    eventually(is_healthy)


@pytest.mark.slow
def test_a_worker_without_its_broker_fails_its_health_check_until_it_is_back(
    fresh_tracker, tmp_path
):
    site, liveness_file = fresh_tracker.installation, tmp_path / "worker-pulse"
    site.dispatcher()
    with Proxy(site.broker_url) as line:
        home = {"SHUNTER_HOME": tmp_path}
        fresh_tracker.worker(env={**home, "SHUNTER_BROKER_URL": line.url})
        eventually(liveness_file.exists)
        line.cut()
        eventually(lambda: time.time() - liveness_file.stat().st_mtime > STALE_SECONDS, 60)
        assert site.cli("doctor", "--only", "worker", env=home).returncode == 1
        line.restore()
        assert finish(fresh_tracker.submit("job")) == ["succeeded"]
        eventually(lambda: site.cli("doctor", "--only", "worker", env=home).returncode == 0)


def test_a_standby_takes_over_a_running_job_and_the_old_leader_steps_down(fresh_tracker):
    tracker, site = fresh_tracker, fresh_tracker.installation
    first = site.dispatcher()
    tracker.worker()
    second = site.dispatcher()
    second.wait_for(lambda: "Standing by" in second.log)
    running = tracker.occupy()
    waiting = tracker.submit("waiting")
    first.freeze()
    eventually(lambda: leader(site) == second.pid)
    first.resume()
    first.wait_for(lambda: "Standing by" in first.log)
    tracker.release()
    assert finish(running, waiting) == ["succeeded"] * 2
    assert tracker.started() == ["blocker", "waiting"]
    assert leader(site) == second.pid


@pytest.mark.slow
def test_a_standby_takes_over_from_a_leader_that_alone_has_lost_the_broker(fresh_tracker):
    tracker, site = fresh_tracker, fresh_tracker.installation
    with Proxy(site.broker_url) as line:
        site.dispatcher(env={"SHUNTER_BROKER_URL": line.url})
        tracker.worker()
        standby = site.dispatcher()
        line.cut()
        assert finish(tracker.submit("job")) == ["succeeded"]
    assert leader(site) == standby.pid


def test_a_users_open_transaction_delays_only_the_jobs_that_it_has_locked(tracker):
    site = tracker.installation
    tracker.worker(slots=2, cpus=4)
    running, parent = tracker.occupy("running"), tracker.occupy("parent")
    dependant = tracker.submit("dependant", after=parent)
    tracker.await_intake()
    [(epoch,)] = site.sql("SELECT epoch FROM shunter_leader")
    with psycopg.connect(site.database_url) as user:
        locked = [running.id, dependant.id]
        user.execute("SELECT FROM shunter_job WHERE id = ANY(%s) FOR UPDATE", [locked])
        tracker.release("running", "parent")
        assert finish(parent, tracker.submit("other")) == ["succeeded"] * 2
        assert (running.state, dependant.state) == ("running", "new")
    assert finish(running, dependant) == ["succeeded"] * 2
    assert site.sql("SELECT epoch FROM shunter_leader") == [(epoch,)]


@pytest.mark.slow
def test_nothing_stays_held_when_the_dispatcher_dies_during_a_recovery(fresh_tracker):
    tracker, site = fresh_tracker, fresh_tracker.installation
    dispatcher, worker = site.dispatcher(), tracker.worker()
    limit = {"limit_key": "one", "concurrency": 1}
    handles = [tracker.occupy("first", **limit), tracker.submit("second", **limit)]
    worker.kill()
    dispatcher.kill()
    tracker.release("first")
    site.dispatcher()
    tracker.worker()
    assert finish(*handles) == ["succeeded"] * 2
    assert not site.sql("SELECT FROM shunter_grant")


def test_workers_with_wrong_clocks_change_no_time_of_record(tracker):
    path = f"{PROJECT}:{PROJECT / 'tests/workloads/wrong_clock'}"
    for shift, zone in ((600, "Asia/Tokyo"), (-600, "America/Denver")):
        worker = tracker.worker(env={"PYTHONPATH": path, "CLOCK_SHIFT": shift, "TZ": zone})
        its_time = json.loads(eventually(lambda each=worker: each.log).splitlines()[0])["time"]
        assert abs(datetime.fromisoformat(its_time).timestamp() - time.time() - shift) < 120
    delayed = [tracker.submit(name, seconds=0.3, start_at="0.5s", timeout="1m") for name in "ab"]
    limited = [tracker.submit(name, hold=True, timeout="0.5s") for name in "cd"]
    assert finish(*delayed, *limited) == ["succeeded"] * 2 + ["failed"] * 2
    rows = tracker.installation.sql(
        """
        SELECT worker_id, job.ready_at <= attempt.started_at AND seconds BETWEEN 0.3 AND 60
            AND attempt.started_at < attempt.finished_at AND attempt.finished_at <= now()
        FROM shunter_attempt attempt JOIN shunter_job job ON job.id = job_id WHERE type = %s
        """,
        [tracker.type.name],
    )
    assert [sound for _, sound in rows] == [True] * 4
    assert len({worker for worker, _ in rows}) == 2


@pytest.fixture
def breakable(own_servers, tmp_path):
    own_servers.env["SHUNTER_LOST_AFTER"] = "6"
    own_servers.dispatcher()
    own_servers.web()
    return Tracker(own_servers, tmp_path)


@pytest.mark.timeout(400)
@pytest.mark.slow
def test_a_running_job_and_new_ones_survive_whatever_happens_to_the_servers(breakable):
    tracker, site = breakable, breakable.installation
    rabbitmq, postgres = site.rabbitmq, site.postgres
    tracker.worker(slots=3, cpus=8)
    long = tracker.occupy("long")

    def submit_twenty(prefix):
        return [tracker.submit(f"{prefix}{n}") for n in range(20)]

    rabbitmq.stop()
    handles = submit_twenty("down")
    tracker.await_reason(handles[0], "cannot reach RabbitMQ")
    assert "RabbitMQ" in site.cli("doctor").stdout
    for _ in range(2):
        rabbitmq.start()
        rabbitmq.kill()
    rabbitmq.wipe_and_restart()
    assert set(finish(*handles)) == {"succeeded"}

    rabbitmq.memory_alarm()
    handles = submit_twenty("alarm")
    outlast(site, 1.25 * float(site.env["SHUNTER_LOST_AFTER"]))
    rabbitmq.memory_alarm(on=False)
    assert set(finish(*handles)) == {"succeeded"}

    rabbitmq.freeze()
    handles = submit_twenty("frozen")
    tracker.await_reason(handles[0], "cannot reach RabbitMQ")
    rabbitmq.resume()
    assert set(finish(*handles)) == {"succeeded"}

    finishing = tracker.occupy("finishing")
    postgres.stop()
    tracker.release("finishing")
    eventually(lambda: tracker.marks()[-1][:2] == ("end", "finishing"))
    postgres.start()
    tracker.release("long")
    assert finish(finishing, long) == ["succeeded"] * 2
    assert len(tracker.started()) == len(set(tracker.started())) == 62
    assert not site.sql("SELECT FROM shunter_worker WHERE lost")


def test_a_cancel_reaches_a_worker_once_its_cut_connection_is_back(tracker):
    with Proxy(tracker.installation.broker_url) as line:
        tracker.worker(env={"SHUNTER_BROKER_URL": line.url})
        handle = tracker.occupy()
        line.cut()
        handle.cancel()
        assert tracker.await_reason(handle, "being stopped")["state"] == "running"
        line.restore()
        assert finish(handle, tracker.submit("next")) == ["cancelled", "succeeded"]


@pytest.mark.slow
def test_a_worker_cut_off_while_it_rejoins_its_groups_queue_works_on(tracker):
    site = tracker.installation
    with Proxy(site.broker_url) as line:
        worker = tracker.worker(env={"SHUNTER_BROKER_URL": line.url})
        handle = tracker.occupy()
        listening = "SELECT last_status::json ->> 'listening' FROM shunter_worker WHERE name = %s"
        eventually(lambda: site.sql(listening, [worker.name]) == [("false",)])
        line.stall()
        tracker.release()
        worker.wait_for(lambda: f'"job": {handle.id}' in worker.log)
        outlast(site, HEARTBEAT_SECONDS / 2)  # so that Celery's heartbeat check is due
        line.cut()
        line.restore()
        assert finish(handle) == ["succeeded"]
        assert tracker.submit("next").wait(20) == "succeeded"
