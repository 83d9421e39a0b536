import click
import pytest

ESCAPES = "\x1b]0;title\x07\x9b2J\u202e"


def test_a_job_is_shown_with_its_attempts(shunter):
    job_id = shunter("submit", "everyday.add", "a=2", "--priority=8").stdout.strip()
    assert shunter("wait", job_id).stdout == "succeeded\n"
    job = shunter("show", job_id, "--json")
    assert (job["args"], job["priority"], job["result"], job["error"]) == ({"a": 2}, 8, 3, None)
    assert job["attempts"][0]["worker"] in shunter("show", job_id).stdout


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


def test_a_wait_says_what_holds_the_job_up(everyday, shunter):
    job_id = shunter("submit", "everyday.add", "a=1", "--start-at=1h").stdout.strip()
    waiter = everyday.start("wait", job_id, env={"SHUNTER_TOKEN": everyday.token})
    waiter.wait_for(lambda: f"Job {job_id} is new: set to start" in waiter.log)
    shunter("cancel", job_id)
    assert waiter.wait() == 1


def test_a_late_job_says_where_its_time_went(everyday, shunter):
    job_id = shunter("submit", "everyday.add", "a=1", "--deadline=1h", "--wait", "--json")["id"]
    assert "past its deadline" not in shunter("why", job_id).stdout
    everyday.sql(
        "UPDATE shunter_job SET created_at = finished_at - interval '3h', "
        "deadline = finished_at - interval '2h' WHERE id = %s",
        [job_id],
    )
    told = " ".join(click.unstyle(shunter("why", job_id).stdout).split())
    assert "waited 3h ran " in told
    assert "2h past its deadline" in told
    assert "2h past its deadline" in shunter("list", job_id).stdout


def test_jobs_are_listed_by_their_parent(everyday, shunter):
    parent, child = (shunter("submit", "everyday.add", "a=1", "--json")["id"] for _ in "12")
    everyday.sql("UPDATE shunter_job SET parent_id = %s WHERE id = %s", [parent, child])
    assert [job["id"] for job in shunter("list", "--parent", parent, "--json")] == [child]


def test_a_wait_for_a_batch_shows_its_progress_and_expected_finish(shunter, everyday):
    body = {"type": "everyday.add", "args": [{"a": 1}, {"a": 2}], "options": {"start_at": "1h"}}
    batch = everyday.client.create("batches", body)
    everyday.client.cancel(next(everyday.client.results(batch))["id"])
    waited = shunter("wait", f"--batch={batch}", "--timeout=3", status=1)
    assert waited.stderr.startswith("1 of 2 ended, expected to finish in ")
    assert waited.stdout == "1 new, 1 cancelled\n"
    everyday.client.cancel_batch(batch)
