"""A worker with one CPU slows the jobs that are to yield, though the machine has more."""

import signal

import psutil
import pytest

from shunter.client.backend import using
from shunter.protocol.states import Outcome
from shunter.protocol.wire import Stop
from tests.harness import eventually
from tests.worker.fake_dispatcher import JOBS, FakeDispatcher, is_gone, pid_in
from tests.workloads.supervised import spin


def is_suspended(pid):
    return psutil.Process(pid).status() == psutil.STATUS_STOPPED


def cpu_seconds(pid):
    return sum(psutil.Process(pid).cpu_times()[:2])


def let_use(pid, seconds):
    goal = cpu_seconds(pid) + seconds
    eventually(lambda: cpu_seconds(pid) >= goal)


@pytest.fixture(scope="module")
def one_cpu(undispatched):
    with FakeDispatcher(undispatched, slots=4, cpus=1) as dispatcher:
        yield dispatcher


@pytest.fixture
def start(one_cpu, tmp_path):
    """Starts a job that uses a CPU, and returns its grant and pid."""
    started = {}

    def start(name, timeout=None, job="spin", **more):
        arguments = {"folder": str(tmp_path), "name": name, **more}
        started[name] = one_cpu.offer(job, arguments, timeout=timeout, over_cpu=True)
        return started[name], pid_in(tmp_path / f"{name}.started")

    yield start
    for name, grant in started.items():
        (tmp_path / f"{name}.go").touch()
        one_cpu.end(grant)


def tell_to_yield(dispatcher, grant):
    dispatcher.yielding = [grant.id]
    dispatcher.reply()


def test_a_whole_tree_is_slowed_until_the_other_job_ends(one_cpu, start, tmp_path):
    light, pid = start("light", with_daemon=True)
    tree = pid, pid_in(tmp_path / "daemon")
    _, weighty = start("weighty")
    tell_to_yield(one_cpu, light)
    eventually(lambda: all(map(is_suspended, tree)))
    before = sum(map(cpu_seconds, tree))
    let_use(weighty, 1)
    assert sum(map(cpu_seconds, tree)) - before < 0.25
    let_use(pid, 0.01)

    # It is still told to yield, as it would be if the dispatcher had died.
    (tmp_path / "weighty.go").touch()
    let_use(pid, 0.5)
    (tmp_path / "light.go").touch()
    assert one_cpu.end(light).yielded > 0.5


def test_time_yielded_is_not_counted_as_run_time_or_against_the_timeout(one_cpu, start, tmp_path):
    _, weighty = start("weighty")
    light, pid = start("light", timeout=2)
    tell_to_yield(one_cpu, light)
    let_use(weighty, 2.2)
    (tmp_path / "light.go").touch()
    end = one_cpu.end(light)
    assert end.outcome == "succeeded"
    assert end.seconds < 2 < end.seconds + end.yielded
    assert not is_suspended(pid)


def test_time_yielded_is_not_counted_against_a_soft_limit(one_cpu, start, tmp_path):
    _, weighty = start("weighty")
    light, _ = start("light", job="spin_until_alarm", seconds=2)
    tell_to_yield(one_cpu, light)
    let_use(weighty, 2.2)
    (tmp_path / "weighty.go").touch()
    end = one_cpu.end(light)
    assert "TimeoutError" in end.error
    assert end.yielded > 0.5
    assert end.seconds >= 2


def test_a_slowed_job_is_stopped_at_once_and_cleans_up(one_cpu, start, tmp_path):
    light, pid = start("light")
    start("weighty")
    tell_to_yield(one_cpu, light)
    eventually(lambda: is_suspended(pid))
    one_cpu.reply(stops=[Stop(light.id, Outcome.CANCELLED)])
    assert one_cpu.end(light).outcome == "cancelled"
    assert (tmp_path / "light.ended").exists()


def test_a_job_that_waits_is_never_suspended(one_cpu, start, tmp_path):
    _, weighty = start("weighty")
    sleeper = one_cpu.offer("allocate", {"mebibytes": 0, "seconds": 1.5}, over_cpu=True)
    let_use(weighty, 0.2)
    tell_to_yield(one_cpu, sleeper)
    assert one_cpu.end(sleeper).yielded == 0


def test_a_killed_worker_leaves_nothing_suspended(undispatched, tmp_path):
    with FakeDispatcher(undispatched, cpus=1) as dispatcher:
        light = dispatcher.offer(
            "spin", {"folder": str(tmp_path), "name": "a", "with_daemon": True}
        )
        dispatcher.offer("spin", {"folder": str(tmp_path), "name": "b"}, over_cpu=True)
        tree = pid_in(tmp_path / "a.started"), pid_in(tmp_path / "daemon")
        tell_to_yield(dispatcher, light)
        eventually(lambda: all(map(is_suspended, tree)))
        dispatcher.worker.send_signal(signal.SIGKILL)
        eventually(lambda: all(map(is_gone, tree)))


def test_an_important_job_takes_the_cpu_of_a_long_one_which_says_so(installation, group, tmp_path):
    installation.worker(JOBS, group=group, slots=4, cpus=1)
    with using(installation.client):
        long = spin.options(group=group, priority=2, estimate="1h").submit(str(tmp_path), "long")
        pid = pid_in(tmp_path / "long.started")
        short = spin.options(group=group, priority=9, estimate=30).submit(str(tmp_path), "short")
        weighty = pid_in(tmp_path / "short.started")
        eventually(lambda: is_suspended(pid))
        eventually(lambda: f"yielding its CPU to job {short.id}" in long.info()["reason"])
        let_use(weighty, 0.5)
        for name, handle in ("short", short), ("long", long):
            (tmp_path / f"{name}.go").touch()
            assert handle.wait(30) == "succeeded"
    [(seconds, elapsed)] = installation.sql(
        "SELECT seconds, date_part('epoch', finished_at - started_at) FROM shunter_attempt"
        f" WHERE job_id = {long.id}"
    )
    assert elapsed - seconds > 0.3
