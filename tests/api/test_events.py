"""Sending events from Python, the command line and the API."""

import asyncio
from datetime import date

import pytest

from shunter import Conflict, File, InvalidInput, NotFound
from shunter.client.http import HttpBackend
from tests.workloads.approving import release
from tests.workloads.everyday import add


def test_events_from_every_way_in_are_stored_at_once_and_arrive_in_order(installation, tmp_path):
    handle = release.submit("1.2", answers=7)
    (note := tmp_path / "note.txt").write_text("signed")
    handle.send("approval", {"on": date(2027, 1, 5)})
    asyncio.run(handle.asend("approval"))
    for words in (["ok=true", "code=007", "note=looks good"], ["--value", "[1]"], []):
        assert installation.cli("send", handle.id, "approval", *words).returncode == 0
    for _ in range(2):
        event = {"name": "approval", "value": "once", "idempotency_key": "k"}
        installation.client.post(f"jobs/{handle.id}/events", event)
    handle.send("approval", File(note))
    stored = installation.sql("SELECT count(*) FROM shunter_event WHERE job_id = %s", [handle.id])
    assert stored == [(7,)]

    installation.worker("tests.workloads.approving")
    _, *answers, file = handle.result("1m")
    typed = {"ok": True, "code": "007", "note": "looks good"}
    assert answers == [{"on": "2027-01-05"}, None, typed, [1], None, "once"]
    assert file.path.read_text() == "signed"
    with pytest.raises(Conflict, match="has ended"):
        handle.send("approval")


def test_only_who_may_change_a_job_sends_it_events(installation):
    owner, stranger = (
        HttpBackend(installation.url, installation.token_for(name))
        for name in ("sender", "bystander")
    )
    installation.worker("tests.workloads.approving", "tests.workloads.everyday")
    id = owner.create(
        "jobs", {"type": release.name, "args": {"version": "1", "answers": 2}, "options": {}}
    )
    with pytest.raises(NotFound):
        stranger.send_event(id, "approval", "stranger")
    owner.send_event(id, "approval", "owner")
    installation.client.send_event(id, "approval", "staff")
    assert owner.wait(id, 60)["result"] == ["built 1", "owner", "staff"]

    plain = add.options(start_at="1h").submit(1)
    with pytest.raises(Conflict, match="not durable"):
        plain.send("approval")
    plain.cancel()


def test_a_bad_event_is_refused_and_not_stored(installation):
    handle = release.options(start_at="1h").submit("1.2")
    for name, value in (
        ("", 1),
        ("a\nb", 1),
        ("x", object()),
        ("x", float("nan")),
        ("x", "x" * 2**20),
    ):
        with pytest.raises(InvalidInput, match="The event cannot be sent"):
            handle.send(name, value)
    for body in {}, {"name": " "}, {"name": "x", "value": "x" * 2**20}, {"name": "x", "data": 1}:
        with pytest.raises(InvalidInput):
            installation.client.post(f"jobs/{handle.id}/events", body)
    for words in ["yes"], ["a=1", "a=2"], ["a=1", "--value=2"], ["a={broken"]:
        refused = installation.cli("send", handle.id, "x", *words)
        assert (refused.returncode, "Traceback" in refused.stderr) == (2, False)
    assert not installation.sql("SELECT FROM shunter_event WHERE job_id = %s", [handle.id])
    handle.cancel()
