"""Workers under the real dispatcher."""

import signal
from datetime import datetime

import psutil
import pytest
import urllib3

from shunter import JobFailed
from shunter.client.backend import using
from tests.harness import Installation, Servers, eventually
from tests.worker.fake_dispatcher import JOBS, pid_in
from tests.workloads.supervised import act, allocate, echo, hold

VERSIONED = """
from shunter import job

@job(name="{name}", aliases={aliases})
def convert({parameters}):
    return "{release}"
"""


def outcomes(handle):
    return [attempt["outcome"] for attempt in handle.info()["attempts"]]


def test_jobs_share_a_memory_budget_without_overlap_or_starvation(installation, group):
    installation.worker(JOBS, group=group, slots=4, cpus=8, memory="1GB")
    sized = {n: allocate.options(group=group, memory=f"{n}MB") for n in (100, 700, 2000)}
    work = {"mebibytes": 1, "seconds": 0.1}
    stream = [sized[100].submit_many([work] * 8)]
    large = [sized[700].submit(mebibytes=1, seconds=0.3) for _ in range(2)]
    too_large = sized[2000].submit(**work)

    def large_are_done():
        if stream[-1].counts["queued"] < 6:
            stream.append(sized[100].submit_many([work] * 8))
        return all(each.state == "succeeded" for each in large)

    eventually(large_are_done)
    first, second = sorted((each.result() for each in large), key=lambda run: run["started"])
    assert first["ended"] <= second["started"]
    eventually(lambda: too_large.state == "rejected")
    for batch in stream:
        batch.cancel()


def test_a_job_that_outgrows_the_largest_worker_fails_and_says_so(installation, group):
    worker = installation.worker(JOBS, group=group, memory="128MiB")
    with pytest.raises(JobFailed, match="more than the largest worker"):
        allocate.options(group=group).submit(mebibytes=200, seconds=60).result(30)
    assert echo.options(group=group).submit(value=1).result(30) == 1
    assert worker.running


def test_a_job_that_always_crashes_fails_after_a_few_starts(installation, group):
    installation.worker(JOBS, group=group)
    handle = act.options(group=group).submit(what="segfault")
    assert handle.wait(30) == "failed"
    assert outcomes(handle) == ["crashed"] * 3


def test_after_its_grace_a_job_goes_back_at_no_cost(installation, group, tmp_path):
    old = installation.worker(JOBS, group=group, grace="0.2s")
    handle = hold.options(group=group, retries=0).submit(folder=str(tmp_path))
    pid_in(tmp_path / "job.started")
    old.send_signal(signal.SIGTERM)
    assert old.wait(30) == 0
    (tmp_path / "go").touch()
    installation.worker(JOBS, group=group)
    assert handle.wait(30) == "succeeded"
    assert outcomes(handle) == ["handed_back", "succeeded"]


def test_an_operator_can_drain_a_worker(installation, group):
    worker = installation.worker(JOBS, group=group)
    installation.client.post("workers/drain", {"worker": worker.name})
    assert worker.wait(30) == 0
    has_left = "SELECT 1 FROM shunter_worker WHERE name = %s AND ended_at IS NOT NULL AND NOT lost"
    eventually(lambda: installation.sql(has_left, [worker.name]))


def test_old_and_new_code_each_get_the_jobs_that_they_understand(installation, group, tmp_path):
    def deploy(release, parameters, name, aliases=()):
        source = VERSIONED.format(
            name=name, aliases=aliases, parameters=parameters, release=release
        )
        (tmp_path / f"{release}.py").write_text(source)
        env = {"PYTHONPATH": tmp_path}
        return installation.worker(release, group=group, release=release, env=env)

    def submit(name, **arguments):
        body = {"type": name, "args": arguments, "options": {"group": group}}
        return installation.client.create("jobs", body)

    def ran_on(job):
        record = installation.client.wait(job, 30)
        [attempt] = record["attempts"]
        assert record["result"] == attempt["release"]
        return attempt["release"]

    name = f"convert-{group}"
    old = deploy("v1", "cents: int", name)
    installation.client.post("pause", {"group": group})
    for_old = [submit(name, cents=n) for n in range(3)]
    new = deploy("v2", "amount: float", name)
    for_new = [submit(name, amount=n) for n in range(3)]
    installation.client.post("resume", {"group": group})
    assert [ran_on(job) for job in for_old + for_new] == ["v1"] * 3 + ["v2"] * 3

    old.stop(), new.stop()
    before_the_rename = submit(name, amount=1)
    deploy("v3", "amount: float", f"{name}-renamed", (name,))
    assert ran_on(before_the_rename) == "v3"


def test_flower_shows_tasks_by_job_type_and_no_arguments(installation, group):
    installation.flower()
    env = {"PYTHONPROFILEIMPORTTIME": "1", "DJANGO_SETTINGS_MODULE": "shunter_site.settings"}
    worker = installation.worker(JOBS, group=group, env=env)
    login = urllib3.make_headers(basic_auth=urllib3.util.parse_url(installation.flower_url).auth)

    def shown():
        for what in ("print", "raise"):  # Flower misses whatever happens before it listens
            act.options(group=group).submit(what=what, text="confidential").wait(30)
        tasks = urllib3.request("GET", f"{installation.flower_url}/flower/api/tasks", headers=login)
        assert b"confidential" not in tasks.data
        seen = {(task["name"], task["state"]) for task in tasks.json().values()}
        return {(act.name, "SUCCESS"), (act.name, "FAILURE")} <= seen

    eventually(shown)
    imported = {line.rpartition("|")[2].strip() for line in worker.log.splitlines()}
    assert "celery" in imported
    assert not {"django.utils.version", "psycopg"} & imported  # what `import django` loads first
    assert "SHUNTER_DATABASE_URL" not in psutil.Process(worker.pid).environ()


@pytest.fixture(scope="module")
def strict_broker():
    """RabbitMQ takes no message over 1 MB, and closes a channel that owes an ack for a second."""
    with Servers(durable=False) as servers, Installation(servers) as installation:
        installation.rabbitmq.configure(
            max_message_size=1_000_000, consumer_timeout=1000, channel_tick_interval=200
        )
        installation.dispatcher()
        installation.web()
        yield installation, installation.worker(JOBS, slots=4, cpus=8)


@pytest.mark.slow
def test_long_and_delayed_jobs_outlast_the_brokers_ack_timeout(strict_broker):
    installation, worker = strict_broker
    with using(installation.client):
        long, delayed = allocate.submit(1, seconds=3), echo.options(start_at="3s").submit()
        assert [long.wait(30), delayed.wait(30)] == ["succeeded"] * 2
        assert outcomes(long) == outcomes(delayed) == ["succeeded"]
        created, started = (
            datetime.fromisoformat(delayed.info()[k]) for k in ("created_at", "started_at")
        )
    assert (started - created).total_seconds() >= 2.9
    assert "warning" not in worker.log


def test_oversized_payloads_are_stored_cut_or_refused_by_name(strict_broker):
    installation, worker = strict_broker
    with using(installation.client):
        with pytest.raises(ValueError, match="limit of 1 MiB"):
            echo.submit(value="x" * 2_000_000)
        over_the_brokers_limit = "x" * 1_040_000
        largest = echo.submit(value=over_the_brokers_limit)
        too_large = act.submit(what="large", text="100000000")
        flood = act.submit(what="flood")
        assert largest.result(60) == over_the_brokers_limit
        with pytest.raises(JobFailed, match="limit of 1 MiB"):
            too_large.result(60)
        assert flood.wait(60) == "succeeded"
    log = installation.cli("logs", flood.id).stdout
    assert "bytes are left out" in log
    assert log.split()[-1] == str(100 * 1024 - 1)
    assert "warning" not in worker.log
