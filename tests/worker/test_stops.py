"""Time limits, cancels, memory stops and the worker's own end: ask first, then kill."""

import signal

import psutil

from shunter.protocol.states import Outcome
from shunter.protocol.wire import Stop
from tests.harness import eventually
from tests.worker.desk import MIB, Desk, is_gone, pid_in, result


def test_a_cancel_runs_finally_and_ends_all_that_the_job_started(desk, tmp_path):
    grant = desk.offer("sprawl", {"folder": str(tmp_path)})
    pid = pid_in(tmp_path / "job.started")
    desk.reply(stops=[Stop(grant.id, Outcome.CANCELLED)])
    assert desk.end(grant).outcome == "cancelled"
    assert (tmp_path / "job.ended").exists()
    assert is_gone(pid)
    assert is_gone(pid_in(tmp_path / "daemon"))


def test_a_job_that_will_not_stop_is_killed_after_its_grace(desk, tmp_path):
    grant = desk.offer("sprawl", {"folder": str(tmp_path), "stubborn": True})
    pid_in(tmp_path / "job.started")
    desk.reply(stops=[Stop(grant.id, Outcome.PREEMPTED)])
    end = desk.end(grant)
    assert end.outcome == "preempted"
    assert end.seconds >= 5
    assert "in sprawl" in end.traceback
    assert is_gone(pid_in(tmp_path / "daemon"))


def test_a_timeout_unwinds_an_async_job(desk, tmp_path):
    end = desk.end(desk.offer("use_asyncio", {"folder": str(tmp_path)}, timeout=1))
    assert (end.outcome, end.error) == ("timed_out", "The job ran past its timeout of 1 s.")
    assert (tmp_path / "job.ended").exists()


def test_short_of_memory_idle_processes_go_and_then_the_job_furthest_over(undispatched, tmp_path):
    def hold(name, mebibytes, reserved):
        arguments = {"folder": str(tmp_path), "name": name, "mebibytes": mebibytes}
        return desk.offer("hold", arguments, memory=reserved * MIB)

    with Desk(undispatched, slots=3, memory="300MiB") as desk:
        warm = result(desk.run("allocate", mebibytes=100, how="leak"))["pid"]
        honest = hold("honest", 140, reserved=160)
        pid_in(tmp_path / "honest.started")
        assert not is_gone(warm)

        a_little_over = hold("over", 50, reserved=30)
        eventually(lambda: is_gone(warm))

        greedy = desk.end(hold("greedy", 110, reserved=10))
        assert greedy.outcome == "out_of_memory"
        assert greedy.peak_memory > 60 * MIB
        assert "10 MiB were reserved for it, of the worker's 300 MiB" in greedy.error
        (tmp_path / "go").touch()
        assert [desk.end(each).outcome for each in (honest, a_little_over)] == ["succeeded"] * 2


def test_nothing_outlives_a_killed_worker(undispatched, tmp_path):
    with Desk(undispatched) as desk:
        desk.offer("sprawl", {"folder": str(tmp_path), "stubborn": True})
        pid_in(tmp_path / "job.started")
        family = [each.pid for each in psutil.Process(desk.worker.pid).children(recursive=True)]
        assert pid_in(tmp_path / "daemon") in family
        desk.worker.send_signal(signal.SIGKILL)
        eventually(lambda: all(map(is_gone, family)))


def test_a_drain_finishes_jobs_keeps_them_cancellable_and_waits_for_confirmation(
    undispatched, tmp_path
):
    with Desk(undispatched, slots=3) as desk:
        kept, unwanted = (desk.offer("hold", {"folder": str(tmp_path), "name": n}) for n in "ab")
        pid_in(tmp_path / "a.started"), pid_in(tmp_path / "b.started")
        desk.worker.send_signal(signal.SIGTERM)
        eventually(lambda: desk.status.draining and not desk.status.listening)

        late = desk.offer("echo", {})
        eventually(lambda: late.id in desk.said("declines"))
        desk.reply(stops=[Stop(unwanted.id, Outcome.CANCELLED)])
        assert desk.end(unwanted).outcome == "cancelled"

        desk.answering = False
        (tmp_path / "go").touch()
        assert desk.end(kept).outcome == "succeeded"
        eventually(lambda: [each.grant for each in desk.said("reports")].count(kept.id) > 1)
        assert not desk.updates[-1].leaving
        desk.answering = True
        assert desk.worker.wait() == 0
        eventually(lambda: desk.updates[-1].leaving)
        assert "Traceback" not in desk.worker.log


def test_a_second_signal_hands_jobs_back(undispatched, tmp_path):
    with Desk(undispatched) as desk:
        grant = desk.offer("hold", {"folder": str(tmp_path)})
        pid_in(tmp_path / "job.started")
        desk.worker.send_signal(signal.SIGINT)
        eventually(lambda: desk.status.draining)
        desk.worker.send_signal(signal.SIGINT)
        assert desk.end(grant).outcome == "handed_back"
        assert desk.worker.wait() == 0
