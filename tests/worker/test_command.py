import pytest
from click.testing import CliRunner

from shunter.cli import main
from shunter_site.local.ports import LOOPBACK, free_port
from tests.worker.fake_dispatcher import JOBS


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("--slots=0", "--slots"),
        ("--cpus=-1", "is not above 0"),
        ("--memory=8", "Add a unit"),
        ("--memory=1MiB", "no job fits"),
        ("--resource=gpu", "like gpu=1"),
        ("--group=a.b", "only letters"),
        ("--grace=soon", "--grace"),
        ("--slots=1", "SHUNTER_BROKER_URL is not set"),
    ],
)
def test_a_wrong_option_gets_one_line(words, complaint):
    finished = CliRunner().invoke(main, ["worker", JOBS, words])
    assert (finished.exit_code, len(finished.stderr.splitlines())) == (2, 1)
    assert complaint in finished.stderr


@pytest.mark.parametrize(
    ("source", "complaint"),
    [("1 / 0", "ZeroDivisionError"), ("import os; os._exit(3)", "exited with status 3")],
)
def test_a_module_that_does_not_load_gets_one_line(undispatched, tmp_path, source, complaint):
    (tmp_path / "broken.py").write_text(source)
    finished = undispatched.cli("worker", "broken", cwd=tmp_path)
    assert (finished.returncode, len(finished.stderr.splitlines())) == (2, 1)
    assert complaint in finished.stderr


def test_a_groups_own_login_is_refused_for_several_groups(undispatched):
    url = "amqp://shunter-a:secret@" + undispatched.broker_url.partition("@")[2]
    finished = undispatched.cli("worker", JOBS, "--group=a,b", env={"SHUNTER_BROKER_URL": url})
    assert (finished.returncode, "Give one --group" in finished.stderr) == (2, True)


def test_a_refused_login_gets_one_line(undispatched):
    wrong = undispatched.broker_url.replace("@", "-wrong@")
    finished = undispatched.cli("worker", JOBS, env={"SHUNTER_BROKER_URL": wrong})
    assert (finished.returncode, len(finished.stderr.splitlines())) == (2, 1)
    assert "RabbitMQ refuses this worker" in finished.stderr
    assert "-wrong" not in finished.stderr


def test_without_a_broker_it_waits_and_still_stops_when_told(undispatched):
    env = {"SHUNTER_BROKER_URL": f"amqp://user:secret@{LOOPBACK}:{free_port()}/"}
    worker = undispatched.worker(JOBS, env=env, wait=False)
    worker.wait_for(lambda: "No connection to RabbitMQ" in worker.log and "slots" in worker.log)
    assert worker.stop() == 0
    assert "Traceback" not in worker.log
