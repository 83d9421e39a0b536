"""Whatever a job does, it harms only itself, and its attempt says what happened."""

import signal

import psutil
import pytest

from shunter import limits
from shunter.protocol.wire import Progress
from shunter.sdk import scratch
from tests.harness import eventually
from tests.worker.fake_dispatcher import MIB, FakeDispatcher, is_gone, pid_in, result


@pytest.mark.parametrize(
    ("what", "outcome", "error"),
    [
        ("raise", "failed", "ValueError: because"),
        ("memory_error", "failed", "MemoryError"),
        ("exit", "aborted", "sys.exit(3)"),
        ("hard_exit", "crashed", "exited with status 4"),
        ("segfault", "crashed", "killed by SIGSEGV"),
        ("kill", "crashed", "killed by SIGKILL"),
        ("unstorable", "aborted", "object"),
        ("close", "succeeded", ""),
        ("reconfigure", "succeeded", ""),
        ("fork", "succeeded", ""),
    ],
)
def test_a_misbehaving_job_harms_only_itself(dispatcher, what, outcome, error):
    end = dispatcher.run("act", what=what, text="because")
    assert end.outcome == outcome
    assert error in end.error
    after = dispatcher.run("act", what="print", text="fine")
    assert (after.outcome, dispatcher.log(after.job)) == ("succeeded", "fine")


def test_a_crash_leaves_the_python_stack_in_the_log(dispatcher):
    assert 'supervised.py", line' in dispatcher.log(dispatcher.run("act", what="segfault").job)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_process_pools_work(dispatcher, method):
    assert result(dispatcher.run("use_pool", method=method)) == 10


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        ({}, 0, "forked "),
        ({"code": 3}, 3, "forked "),
        ({"code": "no luck"}, 1, "no luck"),
        ({"error": "no luck"}, 1, "ValueError: no luck"),
    ],
)
def test_a_fork_exits_as_it_would_in_a_script(dispatcher, arguments, status, said):
    end = dispatcher.run("fork_and_wait", **arguments)
    assert result(end) == status
    assert said in dispatcher.log(end.job)


def test_a_file_made_in_a_fork_lasts_for_the_attempt(dispatcher, tmp_path):
    grant = dispatcher.offer("make_a_file_in_a_pool", {"folder": str(tmp_path)})
    pid_in(tmp_path / "job.started")
    scratch.sweep()
    (tmp_path / "go").touch()
    assert result(dispatcher.end(grant)) == "kept"


def test_asyncio_and_threads_see_the_current_job(dispatcher):
    end = dispatcher.run("use_asyncio")
    assert result(end) == end.job


def test_what_a_finished_job_left_running_is_ended(dispatcher, tmp_path):
    assert dispatcher.run("leave_a_daemon", folder=str(tmp_path)).outcome == "succeeded"
    assert is_gone(pid_in(tmp_path / "daemon"))


def test_a_killed_job_process_takes_its_daemons_along(dispatcher, tmp_path):
    grant = dispatcher.offer("sprawl", {"folder": str(tmp_path)})
    psutil.Process(pid_in(tmp_path / "job.started")).kill()
    assert dispatcher.end(grant).outcome == "crashed"
    assert is_gone(pid_in(tmp_path / "daemon"))


def test_each_type_returns_to_its_warm_process(dispatcher):
    first = [result(dispatcher.run("act")), result(dispatcher.run("look_around"))["pid"]]
    assert first == [result(dispatcher.run("act")), result(dispatcher.run("look_around"))["pid"]]


def test_a_warm_process_that_died_costs_no_attempt(dispatcher):
    pid = result(dispatcher.run("act"))
    psutil.Process(pid).kill()
    eventually(lambda: not psutil.pid_exists(pid))
    report = dispatcher.report(dispatcher.offer("act", {}))
    assert [end.outcome for end in report.ends] in ([], ["succeeded"])
    assert result(dispatcher.run("act")) != pid


@pytest.mark.parametrize("generation", [0, 1], ids=["reaper", "fork server"])
def test_the_worker_replaces_a_killed_parent_of_a_job(dispatcher, tmp_path, generation):
    grant = dispatcher.offer("sprawl", {"folder": str(tmp_path)})
    psutil.Process(pid_in(tmp_path / "job.started")).parents()[generation].send_signal(
        signal.SIGKILL
    )
    assert dispatcher.end(grant).outcome == "crashed"
    eventually(lambda: is_gone(pid_in(tmp_path / "daemon")))
    assert (
        eventually(lambda: dispatcher.report(dispatcher.offer("echo", {})).ends)[0].outcome
        == "succeeded"
    )


def test_jobs_get_no_django_no_celery_and_no_server_address(dispatcher):
    seen = result(dispatcher.run("look_around"))
    assert not {"django", "psycopg", "celery"} & set(seen["modules"])
    assert not {"SHUNTER_BROKER_URL", "SHUNTER_DATABASE_URL"} & set(seen["environment"])


def test_output_and_progress_arrive_while_the_job_runs(dispatcher, tmp_path):
    grant = dispatcher.offer("act", {"what": "hold", "text": "so far", "folder": str(tmp_path)})
    eventually(lambda: dispatcher.log(grant.work[0].job) == "so far\n")
    eventually(lambda: Progress(grant.id, 0.5, "half way") in dispatcher.said("progress"))
    assert grant.id in dispatcher.updates[-1].held


@pytest.mark.parametrize("buffer", ["buffer", "detach()"])
def test_modules_may_wrap_stdout_anew(undispatched, tmp_path, buffer):
    source = f"import io, sys; sys.stdout = io.TextIOWrapper(sys.stdout.{buffer}); print('loaded')"
    (tmp_path / "wrapping.py").write_text(f"{source}\nimport shunter\n@shunter.job\ndef f(): pass")
    env = {"PYTHONPATH": str(tmp_path), "PYTHONUNBUFFERED": None}
    with FakeDispatcher(undispatched, "wrapping", env=env) as dispatcher:
        ends = [dispatcher.run("act", what="print", text=text) for text in "ab"]
        assert [dispatcher.log(end.job) for end in ends] == ["a", "b"]
        assert result(ends[0]) == result(ends[1])


def test_an_endless_log_keeps_its_head_and_tail(dispatcher):
    log = dispatcher.log(dispatcher.run("act", what="flood").job)
    assert len(log.encode()) <= limits.LOG_BYTES
    assert log.split()[0] == "0"
    assert log.split()[-1] == str(100 * 1024 - 1)
    assert "bytes are left out" in log


@pytest.mark.parametrize("how", ["here", "subprocess", "forks"])
def test_peak_memory_covers_the_tree_and_counts_shared_pages_once(dispatcher, how):
    seconds = 0 if how == "here" else 0.5
    end = dispatcher.run("allocate", mebibytes=100, seconds=seconds, how=how)
    assert 100 * MIB <= end.peak_memory < 150 * MIB


def test_a_file_that_a_job_maps_is_no_part_of_its_peak(dispatcher, tmp_path):
    with (tmp_path / "large").open("wb") as file:
        file.truncate(128 * MIB)
    assert dispatcher.run("read_mapped", path=file.name).peak_memory < 32 * MIB


def test_a_failed_gpu_job_leaves_no_warm_process(dispatcher):
    def run(**arguments):
        return dispatcher.end(dispatcher.offer("act", arguments, named={"gpu": 1}))

    pid = result(run())
    assert result(run()) == pid
    run(what="raise")
    assert result(run()) != pid


def test_a_leak_is_not_laid_on_the_next_job(dispatcher):
    def in_one_process():  # with what other tests leaked, the first may be replaced
        leaky = dispatcher.run("allocate", mebibytes=40, how="leak")
        following = dispatcher.run("allocate", mebibytes=1, seconds=0.1)
        return result(following)["pid"] == result(leaky)["pid"] and (leaky, following)

    leaky, following = eventually(in_one_process)
    assert following.peak_memory < 16 * MIB < 40 * MIB <= leaky.peak_memory


def test_the_threads_of_a_failed_job_end_with_it(dispatcher):
    pid = int(dispatcher.run("act", what="abandon_a_thread").error.split()[-1])
    eventually(lambda: is_gone(pid))


def test_a_bloated_process_is_replaced(dispatcher):
    pids = [result(dispatcher.run("allocate", mebibytes=40, how="leak"))["pid"] for _ in range(6)]
    assert len(set(pids)) > 1
    eventually(lambda: is_gone(pids[0]))


def test_cpu_time_includes_subprocesses(dispatcher):
    assert 0.2 <= dispatcher.run("burn", seconds=0.2).cpu_seconds < 0.4


def test_gpus_are_assigned_and_a_third_job_is_declined(dispatcher, tmp_path):
    grants = []
    for name in "ab":
        grants.append(
            dispatcher.offer("hold", {"folder": str(tmp_path), "name": name}, named={"gpu": 1})
        )
        pid_in(tmp_path / f"{name}.started")
        if name == "a":
            too_many = dispatcher.offer("echo", {}, named={"gpu": 2})
            eventually(lambda grant=too_many: grant.id in dispatcher.said("declines"))
    (tmp_path / "go").touch()
    seen = [result(dispatcher.end(grant)) for grant in grants]
    assert sorted((each["gpus"], each["visible"]) for each in seen) == [([4], "4"), ([7], "7")]

    plain = result(dispatcher.run("hold", folder=str(tmp_path)))
    assert (plain["gpus"], plain["visible"]) == ([], "")
    again = result(
        dispatcher.end(dispatcher.offer("hold", {"folder": str(tmp_path)}, named={"gpu": 1}))
    )
    assert again in seen

    both = result(
        dispatcher.end(dispatcher.offer("hold", {"folder": str(tmp_path)}, named={"gpu": 2}))
    )
    assert sorted(both["gpus"]) == [4, 7]
    assert all(is_gone(each["pid"]) for each in seen)
