"""Breaking each part while jobs run."""

import json
import os
import time
from datetime import datetime, timedelta

import psycopg
import pytest

from shunter.broker import topology
from shunter.worker.liveness import STALE_SECONDS
from tests.dispatcher.yard import Yard, finish
from tests.harness import Proxy, eventually
from tests.harness.process import PROJECT


def leader(site):
    rows = site.sql("SELECT holder FROM shunter_leader WHERE expires_at > now()")
    return int(rows[0][0].split(":")[1]) if rows else None


def outlast(site, seconds):
    """Keep a fault going for this long."""
    [(until,)] = site.sql("SELECT now() + %s", [timedelta(seconds=seconds)])
    eventually(lambda: site.sql("SELECT now() > %s", [until])[0][0])


def test_a_dead_workers_job_runs_elsewhere_unless_it_may_not_run_twice(own_yard):
    yard = own_yard
    yard.installation.dispatcher()
    doomed = yard.worker(slots=2, cpus=4)
    again, once = yard.occupy("again"), yard.occupy("once", rerun_if_lost=False)
    yard.worker()
    doomed.kill()
    yard.release("again", "once")
    assert finish(again, once) == ["succeeded", "failed"]
    assert yard.outcomes(again) == ["lost", "succeeded"]
    assert yard.started().count("once") == 1
    assert yard.installation.sql("SELECT FROM shunter_alert WHERE kind = 'lost_worker'")


def test_a_worker_back_from_a_freeze_stops_its_stale_attempt_and_works_on(own_yard):
    yard = own_yard
    yard.installation.dispatcher()
    frozen = yard.worker()
    handle = yard.occupy()
    spare = yard.worker()
    frozen.freeze()
    yard.await_start("blocker", times=2)
    frozen.resume()
    # Its one slot is free again only once the stale attempt is gone.
    after = yard.submit("after")
    finish(after)
    assert yard.record(after)["attempts"][0]["worker"] == frozen.name
    yard.release()
    assert handle.result(60)["attempt"] == 2
    assert yard.record(handle)["attempts"][1]["worker"] == spare.name
    assert [name for word, name, _ in yard.marks() if word == "end"] == ["after", "blocker"]


def test_a_hung_worker_fails_its_health_check_until_it_is_back(yard, tmp_path):
    home = {"SHUNTER_HOME": tmp_path}

    def is_healthy():
        return yard.installation.cli("doctor", "--only", "worker", env=home).returncode == 0

    assert not is_healthy()
    worker = yard.worker(env=home)
    eventually(is_healthy)
    worker.freeze()
    os.utime(tmp_path / "worker-pulse", (0, 0))  # as if the freeze had lasted
    assert not is_healthy()
    worker.resume()
    eventually(is_healthy)


def test_a_worker_without_its_broker_fails_its_health_check_until_it_is_back(own_yard, tmp_path):
    site, pulse = own_yard.installation, tmp_path / "worker-pulse"
    site.dispatcher()
    with Proxy(site.broker_url) as line:
        home = {"SHUNTER_HOME": tmp_path}
        own_yard.worker(env={**home, "SHUNTER_BROKER_URL": line.url})
        eventually(pulse.exists)
        line.cut()
        eventually(lambda: time.time() - pulse.stat().st_mtime > STALE_SECONDS, 60)
        assert site.cli("doctor", "--only", "worker", env=home).returncode == 1
        line.restore()
        assert finish(own_yard.submit("job")) == ["succeeded"]
        eventually(lambda: site.cli("doctor", "--only", "worker", env=home).returncode == 0)


def test_a_standby_takes_over_a_running_job_and_the_old_leader_steps_down(own_yard):
    yard, site = own_yard, own_yard.installation
    first = site.dispatcher()
    yard.worker()
    second = site.dispatcher()
    second.wait_for(lambda: "Standing by" in second.log)
    running = yard.occupy()
    waiting = yard.submit("waiting")
    first.freeze()
    eventually(lambda: leader(site) == second.pid)
    first.resume()
    first.wait_for(lambda: "Standing by" in first.log)
    yard.release()
    assert finish(running, waiting) == ["succeeded"] * 2
    assert yard.started() == ["blocker", "waiting"]
    assert leader(site) == second.pid


def test_a_standby_takes_over_from_a_leader_that_alone_has_lost_the_broker(own_yard):
    yard, site = own_yard, own_yard.installation
    with Proxy(site.broker_url) as line:
        site.dispatcher(env={"SHUNTER_BROKER_URL": line.url})
        yard.worker()
        standby = site.dispatcher()
        line.cut()
        assert finish(yard.submit("job")) == ["succeeded"]
    assert leader(site) == standby.pid


def test_a_users_open_transaction_delays_only_the_jobs_that_it_has_locked(yard):
    site = yard.installation
    yard.worker(slots=2, cpus=4)
    running, parent = yard.occupy("running"), yard.occupy("parent")
    dependant = yard.submit("dependant", after=parent)
    yard.await_intake()
    [(epoch,)] = site.sql("SELECT epoch FROM shunter_leader")
    with psycopg.connect(site.database_url) as user:
        locked = [running.id, dependant.id]
        user.execute("SELECT FROM shunter_job WHERE id = ANY(%s) FOR UPDATE", [locked])
        yard.release("running", "parent")
        assert finish(parent, yard.submit("other")) == ["succeeded"] * 2
        assert (running.state, dependant.state) == ("running", "new")
    assert finish(running, dependant) == ["succeeded"] * 2
    assert site.sql("SELECT epoch FROM shunter_leader") == [(epoch,)]


def test_nothing_stays_held_when_the_dispatcher_dies_during_a_recovery(own_yard):
    yard, site = own_yard, own_yard.installation
    dispatcher, worker = site.dispatcher(), yard.worker()
    limit = {"limit_key": "one", "concurrency": 1}
    handles = [yard.occupy("first", **limit), yard.submit("second", **limit)]
    worker.kill()
    dispatcher.kill()
    yard.release("first")
    site.dispatcher()
    yard.worker()
    assert finish(*handles) == ["succeeded"] * 2
    assert not site.sql("SELECT FROM shunter_grant")


def test_workers_with_wrong_clocks_change_no_time_of_record(yard):
    path = f"{PROJECT}:{PROJECT / 'tests/workloads/wrong_clock'}"
    for shift, zone in ((600, "Asia/Tokyo"), (-600, "America/Denver")):
        worker = yard.worker(env={"PYTHONPATH": path, "CLOCK_SHIFT": shift, "TZ": zone})
        its_time = json.loads(eventually(lambda each=worker: each.log).splitlines()[0])["time"]
        assert abs(datetime.fromisoformat(its_time).timestamp() - time.time() - shift) < 120
    delayed = [yard.submit(name, seconds=0.3, start_at="0.5s", timeout="1m") for name in "ab"]
    limited = [yard.submit(name, hold=True, timeout="0.5s") for name in "cd"]
    assert finish(*delayed, *limited) == ["succeeded"] * 2 + ["failed"] * 2
    rows = yard.installation.sql(
        """
        SELECT worker_id, job.ready_at <= attempt.started_at AND seconds BETWEEN 0.3 AND 60
            AND attempt.started_at < attempt.finished_at AND attempt.finished_at <= now()
        FROM shunter_attempt attempt JOIN shunter_job job ON job.id = job_id WHERE type = %s
        """,
        [yard.type.name],
    )
    assert [sound for _, sound in rows] == [True] * 4
    assert len({worker for worker, _ in rows}) == 2


@pytest.fixture
def breakable(own_servers, tmp_path):
    own_servers.env["SHUNTER_LOST_AFTER"] = "6"
    own_servers.dispatcher()
    own_servers.web()
    return Yard(own_servers, tmp_path)


@pytest.mark.timeout(400)
def test_a_running_job_and_new_ones_survive_whatever_happens_to_the_servers(breakable):
    yard, site = breakable, breakable.installation
    rabbitmq, postgres = site.rabbitmq, site.postgres
    yard.worker(slots=3, cpus=8)
    long = yard.occupy("long")

    def submit_twenty(prefix):
        return [yard.submit(f"{prefix}{n}") for n in range(20)]

    rabbitmq.stop()
    handles = submit_twenty("down")
    yard.await_reason(handles[0], "cannot reach RabbitMQ")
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
    yard.await_reason(handles[0], "cannot reach RabbitMQ")
    rabbitmq.resume()
    assert set(finish(*handles)) == {"succeeded"}

    finishing = yard.occupy("finishing")
    postgres.stop()
    yard.release("finishing")
    eventually(lambda: yard.marks()[-1][:2] == ("end", "finishing"))
    postgres.start()
    yard.release("long")
    assert finish(finishing, long) == ["succeeded"] * 2
    assert len(yard.started()) == len(set(yard.started())) == 62
    assert not site.sql("SELECT FROM shunter_worker WHERE lost")


def test_a_cancel_reaches_a_worker_once_its_cut_connection_is_back(yard):
    with Proxy(yard.installation.broker_url) as line:
        yard.worker(env={"SHUNTER_BROKER_URL": line.url})
        handle = yard.occupy()
        line.cut()
        handle.cancel()
        assert yard.await_reason(handle, "being stopped")["state"] == "running"
        line.restore()
        assert finish(handle, yard.submit("next")) == ["cancelled", "succeeded"]


def test_a_worker_cut_off_while_it_rejoins_its_groups_queue_works_on(yard):
    site = yard.installation
    with Proxy(site.broker_url) as line:
        worker = yard.worker(env={"SHUNTER_BROKER_URL": line.url})
        handle = yard.occupy()
        listening = "SELECT last_status::json ->> 'listening' FROM shunter_worker WHERE name = %s"
        eventually(lambda: site.sql(listening, [worker.name]) == [("false",)])
        line.stall()
        yard.release()
        worker.wait_for(lambda: f'"job": {handle.id}' in worker.log)
        outlast(site, topology.HEARTBEAT_SECONDS / 2)  # so that Celery's heartbeat check is due
        line.cut()
        line.restore()
        assert finish(handle) == ["succeeded"]
        assert yard.submit("next").wait(20) == "succeeded"
