"""Time limits, cancels, memory stops and the worker's own end: ask first, then kill."""

import signal

import psutil

from shunter.protocol.states import Outcome
from shunter.protocol.wire import Stop
from tests.harness import eventually
from tests.worker.fake_dispatcher import MIB, FakeDispatcher, is_gone, pid_in, result


def test_a_cancel_runs_finally_and_ends_all_that_the_job_started(dispatcher, tmp_path):
    grant = dispatcher.offer("sprawl", {"folder": str(tmp_path)})
    pid = pid_in(tmp_path / "job.started")
    dispatcher.reply(stops=[Stop(grant.id, Outcome.CANCELLED)])
    assert dispatcher.end(grant).outcome == "cancelled"
    assert (tmp_path / "job.ended").exists()
    assert is_gone(pid)
    assert is_gone(pid_in(tmp_path / "daemon"))


def test_a_job_that_will_not_stop_is_killed_after_its_grace(dispatcher, tmp_path):
    grant = dispatcher.offer("sprawl", {"folder": str(tmp_path), "stubborn": True})
    pid_in(tmp_path / "job.started")
    dispatcher.reply(stops=[Stop(grant.id, Outcome.PREEMPTED)])
    end = dispatcher.end(grant)
    assert end.outcome == "preempted"
    assert end.seconds >= 5
    assert "in sprawl" in end.traceback
    assert is_gone(pid_in(tmp_path / "daemon"))


def test_a_timeout_unwinds_an_async_job(dispatcher, tmp_path):
    end = dispatcher.end(dispatcher.offer("use_asyncio", {"folder": str(tmp_path)}, timeout=1))
    assert (end.outcome, end.error) == ("timed_out", "The job ran past its timeout of 1 s.")
    assert (tmp_path / "job.ended").exists()


def test_short_of_memory_idle_processes_go_and_then_the_job_furthest_over(undispatched, tmp_path):
    def hold(name, mebibytes, reserved):
        arguments = {"folder": str(tmp_path), "name": name, "mebibytes": mebibytes}
        return dispatcher.offer("hold", arguments, memory=reserved * MIB)

    with FakeDispatcher(undispatched, slots=3, memory="300MiB") as dispatcher:
        warm = result(dispatcher.run("allocate", mebibytes=100, how="leak"))["pid"]
        honest = hold("honest", 140, reserved=160)
        pid_in(tmp_path / "honest.started")
        assert not is_gone(warm)

        a_little_over = hold("over", 50, reserved=30)
        eventually(lambda: is_gone(warm))

        greedy = dispatcher.end(hold("greedy", 110, reserved=10))
        assert greedy.outcome == "out_of_memory"
        assert greedy.peak_memory > 60 * MIB
        assert "10 MiB were reserved for it, of the worker's 300 MiB" in greedy.error
        (tmp_path / "go").touch()
        assert [dispatcher.end(each).outcome for each in (honest, a_little_over)] == [
            "succeeded"
        ] * 2


def test_nothing_outlives_a_killed_worker(undispatched, tmp_path):
    with FakeDispatcher(undispatched) as dispatcher:
        dispatcher.offer("sprawl", {"folder": str(tmp_path), "stubborn": True})
        pid_in(tmp_path / "job.started")
        family = [
            each.pid for each in psutil.Process(dispatcher.worker.pid).children(recursive=True)
        ]
        assert pid_in(tmp_path / "daemon") in family
        dispatcher.worker.send_signal(signal.SIGKILL)
        eventually(lambda: all(map(is_gone, family)))


def test_a_drain_finishes_jobs_keeps_them_cancellable_and_waits_for_confirmation(
    undispatched, tmp_path
):
    with FakeDispatcher(undispatched, slots=3) as dispatcher:
        kept, unwanted = (
            dispatcher.offer("hold", {"folder": str(tmp_path), "name": n}) for n in "ab"
        )
        pid_in(tmp_path / "a.started"), pid_in(tmp_path / "b.started")
        dispatcher.worker.send_signal(signal.SIGTERM)
        eventually(lambda: dispatcher.status.draining and not dispatcher.status.listening)

        late = dispatcher.offer("echo", {})
        eventually(lambda: late.id in dispatcher.said("declines"))
        dispatcher.reply(stops=[Stop(unwanted.id, Outcome.CANCELLED)])
        assert dispatcher.end(unwanted).outcome == "cancelled"

        dispatcher.answering = False
        (tmp_path / "go").touch()
        assert dispatcher.end(kept).outcome == "succeeded"
        eventually(lambda: [each.grant for each in dispatcher.said("reports")].count(kept.id) > 1)
        assert not dispatcher.updates[-1].leaving
        dispatcher.answering = True
        assert dispatcher.worker.wait() == 0
        eventually(lambda: dispatcher.updates[-1].leaving)
        assert "Traceback" not in dispatcher.worker.log


def test_a_second_signal_hands_jobs_back(undispatched, tmp_path):
    with FakeDispatcher(undispatched) as dispatcher:
        grant = dispatcher.offer("hold", {"folder": str(tmp_path)})
        pid_in(tmp_path / "job.started")
        dispatcher.worker.send_signal(signal.SIGINT)
        eventually(lambda: dispatcher.status.draining)
        dispatcher.worker.send_signal(signal.SIGINT)
        assert dispatcher.end(grant).outcome == "handed_back"
        assert dispatcher.worker.wait() == 0
