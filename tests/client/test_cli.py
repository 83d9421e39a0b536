import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from shunter.cli import main
from shunter_site.local.ports import free_port

ESCAPES = "\x1b]0;title\x07\x9b2J\u202e"


@pytest.fixture
def shunter(everyday):
    """Run a command in this process, against the real site, and check its exit status."""

    def run(*words, status=0, url=everyday.url):
        env = {"SHUNTER_URL": url, "SHUNTER_TOKEN": everyday.token}
        result = CliRunner(env=env).invoke(
            main, list(map(str, words)), catch_exceptions=False, color=True, prog_name="shunter"
        )
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in words else result

    return run


def test_submit_reads_each_value_as_its_arguments_type(shunter):
    done = shunter(
        "submit", "everyday.invoice", "code=007", "day=31/01/2027", "amount=1.10", "--wait"
    )
    assert json.loads(done.stdout) == "007 31 January 2.20"


def test_a_job_is_shown_with_its_attempts(shunter):
    job_id = shunter("submit", "everyday.add", "a=2", "--priority=8").stdout.strip()
    assert shunter("wait", job_id).stdout == "succeeded\n"
    job = shunter("show", job_id, "--json")
    assert (job["args"], job["priority"], job["result"], job["error"]) == ({"a": 2}, 8, 3, None)
    assert job["attempts"][0]["worker"] in shunter("show", job_id).stdout


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["everyday.ad"], "Did you mean 'everyday.add'"),
        (["everyday.add"], "'a' of everyday.add: it is required"),
        (["everyday.add", "a=one"], "not a whole number"),
        (["everyday.add", "a=1", "c=2"], "no such argument"),
        (["everyday.add", "1"], "name=value"),
        (["everyday.add", "a=1", "a=2"], "twice"),
        (["everyday.add", "a=1", "--priority=11"], "from 1 to 10"),
        (["everyday.add", "a=1", "--estimate=-5m"], "negative"),
        (["everyday.add", "a=1", "--deadline=whenever"], "not a date or time"),
        (["everyday.add", "a=1", "--priorty=1"], "--priority"),
        (["everyday.echo", "value=\udcff"], "UTF-8"),
        (["everyday.echo", "value=" + "x" * 2**21], "limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gets_one_line_and_stores_nothing(shunter, group, words, cause):
    refusal = shunter("submit", *words, "--group", group, status=2)
    [line] = refusal.output.splitlines()
    assert cause in line
    assert shunter("list", "--group", group, "--json") == []


def test_a_mistyped_command_gets_the_nearest_one(shunter):
    assert "Did you mean 'show'" in shunter("shwo", status=2).stderr


def test_an_unreachable_site_gets_one_line(shunter):
    url = f"http://127.0.0.1:{free_port()}"
    [line] = shunter("submit", "everyday.add", "a=1", url=url, status=2).output.splitlines()
    assert f"Cannot reach Shunter at {url}" in line


@pytest.mark.parametrize("command", ["show", "why", "wait", "logs", "cancel", "retry"])
def test_an_unknown_id_is_not_found(shunter, command):
    for job_id in (10**15, "abc"):
        assert "There is no job" in shunter(command, job_id, status=2).stderr


def test_a_failure_exits_with_1_and_its_text_cannot_steer_the_terminal(shunter):
    job = shunter("submit", "everyday.shout", f"text={ESCAPES}", "--wait", "--json", status=1)
    assert job["args"] == {"text": ESCAPES}
    printed = [shunter(command, job["id"]).output for command in ("show", "list", "logs")]
    for text in [*printed, shunter("wait", job["id"], status=1).output]:
        assert "]0;title" in text
        assert not any(escape in text for escape in ("\x1b]", "\x07", "\x9b", "\u202e"))


def test_logs_follow_a_job_to_its_end(everyday, shunter, tmp_path, eventually):
    job_id = shunter("submit", "everyday.hold", f"until={tmp_path / 'go'}").stdout.strip()
    follower = everyday.start("logs", job_id, "-f", env={"SHUNTER_TOKEN": everyday.token})
    follower.wait_for(lambda: "holding" in follower.log)
    eventually(lambda: "50% half way" in shunter("show", job_id).stdout)
    (tmp_path / "go").touch()
    follower.wait()
    assert follower.log == "holding\nreleased\n"


def test_waiting_jobs_are_explained_changed_cancelled_and_retried(shunter, group, eventually):
    first, second = (
        shunter("submit", "everyday.add", "a=1", "--group", group, "--json")["id"] for _ in "12"
    )
    eventually(lambda: group in shunter("why", first).stdout)
    assert "Not finished" in shunter("wait", first, "--timeout=0", status=1).stderr
    assert shunter("set", first, "--priority=9", "--json")["priority"] == 9
    assert [job["id"] for job in shunter("list", "--group", group, "--json")] == [second, first]
    assert "newest 1" in shunter("list", "--group", group, "--limit=1").stderr

    shunter("cancel", status=2)
    shunter("cancel", "--state=queued", "--batch=", status=2)
    shunter("cancel", first, 10**15, status=2)
    assert shunter("cancel", "--group", group).stdout == "Cancelled 2 jobs.\n"
    assert "Only a waiting job" in shunter("set", first, "--urgent", status=2).stderr
    assert shunter("retry", first, "--json") == {"count": 1}
    assert shunter("list", first, second, "--state=cancelled", "--json")[0]["id"] == second


def test_a_rejected_job_can_be_tried_anyway(shunter, eventually):
    job_id = shunter("submit", "everyday.add", "a=1", "--memory=900TiB").stdout.strip()
    eventually(lambda: shunter("why", job_id, "--json")["state"] == "rejected")
    assert shunter("retry", job_id, "--anyway", "--json") == {"count": 1}
    shunter("wait", job_id, "--timeout=30s")


def test_a_worker_is_listed_paused_resumed_and_drained(shunter, installation, group, eventually):
    worker = installation.worker("tests.workloads.everyday", group=group)
    shunter("pause", "--group", group)
    assert f"{group} (paused)" in shunter("workers").stdout
    job_id = shunter("submit", "everyday.add", "a=1", "--group", group).stdout.strip()
    eventually(lambda: "paused" in shunter("why", job_id).stdout)
    shunter("resume", "--group", group)
    shunter("wait", job_id, "--timeout=30s")

    shunter("drain", worker.name, "--wait")
    states = {each["name"]: each["state"] for each in shunter("workers", "--all", "--json")}
    assert states[worker.name] == "stopped"


def test_estimates_are_shown_and_reset(shunter, eventually):
    def samples():
        return shunter("estimates", "everyday.invert", "--json")[0]["samples"]

    shunter("submit", "everyday.invert", "number=2", "--wait")
    eventually(samples)
    assert "everyday.invert" in shunter("estimates").stdout
    shunter("estimates", "everyday.invert", "--reset")
    eventually(lambda: not samples())


def test_types_and_settings_are_listed(shunter, everyday):
    assert "a [b]" in shunter("types").stdout
    assert f"SHUNTER_URL={everyday.url}" in shunter("env").stdout.splitlines()


def test_show_starts_without_heavy_imports():
    code = (
        "import sys; from shunter.cli import main\n"
        "main(['show', '--help'], standalone_mode=False); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "shunter.http" in loaded
    assert not {"celery", "django", "jsonschema_rs", "pydantic", "rich"} & set(loaded)


def test_help_lists_every_command_with_a_summary():
    helped = subprocess.run(
        [sys.executable, "-m", "shunter", "--help"], capture_output=True, text=True, check=True
    )
    lines = helped.stdout.partition("Commands:\n")[2].splitlines()
    summarised = {words[0] for line in lines if len(words := line.split()) > 1}
    assert summarised == set(main.list_commands(None))
    assert summarised >= {"demo", "doctor", "download", "export", "report", "up", "upload"}
