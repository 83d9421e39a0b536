"""A job behaves as in a script, whatever earlier jobs did to its process."""

import gzip
from pathlib import Path

import psutil
import pytest

from shunter.protocol.states import Outcome
from shunter.protocol.wire import Stop
from shunter.worker.executor.leaks import LeakDetector
from tests.harness import eventually
from tests.worker.fake_dispatcher import MIB, FakeDispatcher, is_gone, pid_in, result
from tests.workloads import stateful


@pytest.fixture(scope="module")
def dispatcher(undispatched):
    with FakeDispatcher(undispatched, module=stateful.__name__, slots=1) as dispatcher:
        yield dispatcher


def test_a_process_serves_one_type_also_when_the_pool_is_full(dispatcher):
    for number in range(len(stateful.CHANGERS)):
        assert result(dispatcher.run(f"change_{number}")) == ["1234.56", None]


@pytest.mark.parametrize(
    "how", ["thread", "batcher", "timer", "pool", "task", "callback", "library"]
)
def test_what_one_users_job_leaves_at_work_never_reaches_anothers(dispatcher, tmp_path, how):
    first = dispatcher.run("leave", owner=f"ann {how}", folder=str(tmp_path), how=how)
    second = dispatcher.run("leave", owner="bob", folder=str(tmp_path))
    assert result(first) != result(second)
    assert (dispatcher.log(second.job), second.children) == ("", [])
    assert "has ended, so it cannot submit" in (tmp_path / "refused").read_text()


@pytest.mark.parametrize("how", ["awaited thread", "timer", "pool"])
def test_a_call_that_a_job_leaves_under_way_is_no_part_of_the_next(dispatcher, tmp_path, how):
    said = dispatcher.worker.log.count("secret")
    first = dispatcher.run("leave", owner=how, folder=str(tmp_path), how=how)
    second = dispatcher.run("leave", owner=how, folder=str(tmp_path))
    assert result(first) == result(second)
    assert (dispatcher.log(second.job), second.children, second.saved) == ("untraceable", [], None)
    assert "has ended, so it cannot submit" in (tmp_path / "refused").read_text()
    assert dispatcher.worker.log.count("secret") == said + 1


def test_cached_pools_and_log_listeners_stay_warm_and_serve_each_users_job(dispatcher):
    ends = [dispatcher.run("use_cached_threads", owner=owner) for owner in ("ann", "bob", "ann")]
    assert len(set(map(result, ends))) == 1
    for end in ends:
        assert dispatcher.log(end.job).splitlines() == [
            f"{n} {end.job}" for n in ("pool", *range(200))
        ]
        [child] = end.children
        assert bytes(child.submission.arguments[0]) == b'{"value":%d}' % end.job


def test_a_client_with_a_thread_of_the_projects_own_stays_warm_for_each_user(dispatcher):
    pids = [result(dispatcher.run("use_a_client", owner=owner)) for owner in ("ann", "bob") * 2]
    assert pids[:2] == pids[2:]


def check_cleaned_up(folder, rows):
    assert (folder / "plain").read_text() == "row\n" * rows
    assert gzip.decompress((folder / "packed").read_bytes()) == b"row\n" * rows
    assert (folder / "atexit").exists()


def test_a_drain_ends_each_process_as_a_script_ends(undispatched, tmp_path):
    with FakeDispatcher(undispatched, module=stateful.__name__) as dispatcher:
        for _ in range(2):
            result(dispatcher.run("note", folder=str(tmp_path)))
        dispatcher.drain()
    check_cleaned_up(tmp_path, rows=2)


def test_a_cancelled_job_cleans_up_although_its_thread_never_ends(dispatcher, tmp_path):
    grant = dispatcher.offer("note", {"folder": str(tmp_path), "then": "hold"})
    pid_in(tmp_path / "job.started")
    dispatcher.reply(stops=[Stop(grant.id, Outcome.CANCELLED)])
    assert dispatcher.end(grant).outcome == "cancelled"
    assert (tmp_path / "plain").read_text() == "row\n"
    assert (tmp_path / "atexit").exists()


def test_a_process_whose_exit_hangs_is_killed_with_its_files_flushed(dispatcher, tmp_path):
    end = dispatcher.run("note", folder=str(tmp_path), then="hang")
    assert is_gone(int(end.error.removeprefix("ValueError: ")))
    assert (tmp_path / "plain").read_text() == "row\n"


def test_a_killed_job_leaves_no_shared_memory(dispatcher, tmp_path):
    grant = dispatcher.offer("share_memory", {"folder": str(tmp_path)})
    pid = pid_in(tmp_path / "job.started")
    segment = Path("/dev/shm", (tmp_path / "name").read_text())
    assert segment.exists()
    psutil.Process(pid).kill()
    assert dispatcher.end(grant).outcome == "crashed"
    eventually(lambda: not segment.exists())


@pytest.mark.parametrize("fail", [False, True])
@pytest.mark.parametrize(
    "how", ["close_all", "reuse", "close_stdout", "limit_files", "limit_size", "limit_memory"]
)
def test_damage_to_a_process_changes_no_outcome(dispatcher, how, fail):
    end = dispatcher.run("damage", how=how, fail=fail)
    assert end.error == ("ValueError: its own error" if fail else "")
    after = dispatcher.run("damage")
    assert (after.error, dispatcher.log(after.job)) == ("", "fine")


def test_damage_ends_a_pack_before_it_reaches_the_next_member(dispatcher):
    ends = dispatcher.report(dispatcher.offer("damage", {"how": "close_stdout"}, {})).ends
    assert [end.outcome for end in ends] == ["succeeded"]


def test_a_job_that_runs_out_of_descriptors_gets_its_own_error(dispatcher):
    assert "Too many open files" in dispatcher.run("damage", how="leak_files").error
    assert dispatcher.run("damage").error == ""


def test_a_daemon_that_has_exited_is_no_zombie_and_no_child(dispatcher):
    assert result(dispatcher.run("outlive_a_daemon")) is None


def test_cached_models_stay_loaded_and_are_reported_as_warm_memory(dispatcher):
    ends = [dispatcher.run("predict", name=name) for name in "abcd" * 2]
    assert len(set(map(result, ends))) == 1
    assert [round(end.loaded_memory / 40 / MIB) for end in ends] == [1] * 4 + [0] * 4
    assert 150 * MIB <= ends[-1].warm_memory < 180 * MIB
    assert ends[-1].peak_memory < 16 * MIB


@pytest.mark.parametrize(
    ("each", "distinct", "capacity", "orders"),
    [(1, True, 9000, 96), (50, True, 9000, 12), (50, False, 9000, 4), (200, True, 700, 3)],
)
def test_growth_that_goes_on_is_a_leak(each, distinct, capacity, orders):
    detector = LeakDetector(capacity * MIB)
    leaking = [
        detector.is_leaking(n * each * MIB, bytes(n * distinct)) for n in range(1, orders + 1)
    ]
    assert leaking.index(True) == orders - 1


@pytest.mark.parametrize(("rises_each", "leaks"), [(1, False), (10, True)])
def test_packs_that_grow_throughout_leak_and_those_that_load_a_model_do_not(rises_each, leaks):
    detector = LeakDetector(9000 * MIB)
    found = [detector.is_leaking(n * 40 * MIB, bytes(n), n * rises_each) for n in (1, 2, 3)]
    assert any(found) == leaks


def test_a_job_sees_no_arguments_of_ours(dispatcher):
    assert result(dispatcher.run("see_arguments")) == []


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver", "program"])
def test_a_helper_process_cannot_submit_what_would_outlive_a_failure(dispatcher, method):
    assert (
        "a job started cannot submit" in dispatcher.run("submit_from_a_helper", method=method).error
    )


def test_declared_cpus_limit_the_threads_of_numeric_libraries(dispatcher):
    unlimited = result(dispatcher.run("count_threads"))
    assert result(dispatcher.end(dispatcher.offer("count_threads", {}, cpus=1))) == 1
    assert result(dispatcher.run("count_threads")) == unlimited
