"""The gate's place inside Celery, which Celery does not promise, and its remote control."""

import pytest
from msgspec import Raw

from shunter.broker import topology
from shunter.protocol.wire import Grant, Offer, Resources, Work
from tests.harness import Proxy, eventually
from tests.harness.process import PROJECT
from tests.worker.desk import JOBS, Desk, pid_in, result


@pytest.fixture
def control(undispatched):
    with topology.celery_app(undispatched.broker_url) as app:
        yield app.control


def node(desk):
    return f"{desk.hello.name}@{desk.updates[0].worker}"


def ask(control, desk, command, **arguments):
    [answer] = control.broadcast(command, arguments, [node(desk)], reply=True, timeout=20)
    return answer[node(desk)]


def fill_slots(desk, folder):
    grants = [desk.offer("hold", {"folder": str(folder), "name": name}) for name in "ab"]
    pid_in(folder / "a.started"), pid_in(folder / "b.started")
    return grants


def test_a_full_worker_declines_before_the_pool_and_leaves_the_group_queue(desk, control, tmp_path):
    fill_slots(desk, tmp_path)
    extra = desk.offer("echo", {})
    eventually(lambda: extra.id in desk.said("declines") and not desk.status.listening)
    assert extra.id not in desk.said("claims")
    assert len(ask(control, desk, "active")) == 2
    assert ask(control, desk, "reserved") == []
    assert len(ask(control, desk, "active_queues")) == 1

    waiting = desk.offer("echo", {"value": "later"}, shared=True)
    (tmp_path / "go").touch()
    assert result(desk.end(waiting)) == "later"
    eventually(lambda: desk.status.listening)


def test_it_uses_no_queue_or_exchange_of_celerys_own(desk, control):
    eventually(lambda: desk.status.listening)
    queues = ask(control, desk, "active_queues")
    assert {queue["name"].split(".")[0] for queue in queues} == {"shunter"}
    assert not any(queue["exchange"] and queue["exchange"]["name"] for queue in queues)


def test_repeated_offers_and_grants_start_nothing_twice(desk, tmp_path):
    grant = desk.offer("hold", {"folder": str(tmp_path)})
    for _ in range(2):  # while it runs, and after it has ended
        pid_in(tmp_path / "job.started")
        desk.publish(Offer(grant.id, f"{JOBS}.hold", Resources(0.1, 1)))
        desk.reply(grants=[grant])
        desk.run("echo")
        (tmp_path / "go").touch()
        desk.report(grant)
    assert len((tmp_path / "job.started").read_text().split()) == 1


def test_each_offer_of_one_task_passes_the_gate_by_itself(desk):
    def offer(id, job_type, memory=1):
        desk.grants[id] = Grant(id, [Work(id, 1, Raw(b'{"value": %d}' % id))])
        return Offer(id, f"{JOBS}.{job_type}", Resources(0.1, memory))

    desk.publish(
        offer(9001, "unknown"), offer(9002, "echo"), offer(9003, "echo", 2**60), offer(9004, "echo")
    )
    assert [result(desk.end(desk.grants[id])) for id in (9002, 9004)] == [9002, 9004]
    eventually(lambda: {9001, 9003} <= set(desk.said("declines")))
    assert "A slot failed" not in desk.worker.log


def test_a_worker_whose_groups_queue_refuses_it_for_a_time_works_on(undispatched, tmp_path):
    with Desk(undispatched) as desk, topology.connect(undispatched.broker_url) as connection:
        fill_slots(desk, tmp_path)
        eventually(lambda: not desk.status.listening)
        channel, name = connection.channel(), topology.group_queue(desk.group).name
        intruder = channel.basic_consume(name, exclusive=True, callback=print)
        (tmp_path / "go").touch()
        desk.worker.wait_for(lambda: "ACCESS_REFUSED" in desk.worker.log)
        channel.basic_cancel(intruder)
        eventually(lambda: desk.status.listening)
        assert desk.run("echo").outcome == "succeeded"


@pytest.mark.parametrize("which", ["tasks", "events"])
def test_it_reconnects_after_a_close_that_celery_passes_over(undispatched, which):
    env = {"PYTHONPATH": PROJECT / "tests/workloads/closed_connection", "CLOSED_CONNECTION": which}
    with Desk(undispatched, env=env) as desk:
        desk.worker.wait_for(lambda: desk.status.offer_queue == 1 and desk.status.listening)
        assert desk.run("echo").outcome == "succeeded"
        assert "Traceback" not in desk.worker.log


def test_it_makes_its_groups_queue_again_and_keeps_its_connection(desk, undispatched):
    eventually(lambda: desk.status.listening)
    before, heard = desk.status.offer_queue, len(desk.updates)
    with topology.connect(undispatched.broker_url) as connection:
        connection.channel().queue_delete(topology.group_queue(desk.group).name)
    eventually(lambda: any(not update.status.listening for update in desk.updates[heard:]))
    eventually(lambda: desk.status.listening)
    assert desk.end(desk.offer("echo", {}, shared=True)).outcome == "succeeded"
    assert desk.status.offer_queue == before


def test_it_works_on_while_rabbitmq_still_holds_its_old_queues(undispatched, control):
    with (
        Proxy(undispatched.broker_url) as network,
        Desk(undispatched, env={"SHUNTER_BROKER_URL": network.url}) as desk,
    ):
        network.cut_clients()
        desk.worker.wait_for(lambda: desk.status.offer_queue and desk.status.reply_queue)
        assert desk.run("echo").outcome == "succeeded"
        assert ask(control, desk, "ping") == {"ok": "pong"}
        assert "RESOURCE_LOCKED" not in desk.worker.log


def test_a_start_counts_from_when_its_grant_was_made(desk):
    desk.answering = False
    grant = desk.offer("echo", {})
    grant.age = 100
    desk.answering = True
    assert 100 < desk.end(grant).offset < 130


def test_a_refused_claim_frees_its_slot(desk):
    for offer in range(-3, 0):
        desk.publish(Offer(offer, f"{JOBS}.echo", Resources(0.1, 1)))
        eventually(lambda offer=offer: offer in desk.said("claims"))


def test_unknown_types_and_foreign_tasks_do_no_harm(desk):
    desk.publish("not an offer")
    unknown = desk.offer("no_such_job", {})
    eventually(lambda: unknown.id in desk.said("declines"))
    assert desk.run("echo").outcome == "succeeded"


def test_remote_control_cannot_go_behind_the_dispatchers_back(desk, control, tmp_path):
    grants = fill_slots(desk, tmp_path)
    task = ask(control, desk, "active")[0]["id"]
    commands = {
        "revoke": {"task_id": task, "terminate": True},
        "terminate": {"task_id": task, "signal": "KILL"},
        "pool_restart": {},
        "pool_shrink": {},
        "add_consumer": {"queue": topology.group_queue("other").name},
        "cancel_consumer": {"queue": topology.group_queue(desk.group).name},
        "rate_limit": {"task_name": topology.RUN_TASK, "rate_limit": "1/h"},
    }
    for command, arguments in commands.items():
        assert "dispatcher manages" in ask(control, desk, command, **arguments)["error"]
    (tmp_path / "go").touch()
    assert [desk.end(grant).outcome for grant in grants] == ["succeeded"] * 2


def test_inspection_shows_no_argument_and_no_password(desk, control, undispatched, tmp_path):
    fill_slots(desk, tmp_path)
    shown = repr([ask(control, desk, what) for what in ("active", "conf", "stats", "report")])
    assert str(tmp_path) not in shown
    assert topology.connect(undispatched.broker_url).password not in shown


def test_remote_shutdown_drains(undispatched, control, tmp_path):
    with Desk(undispatched) as desk:
        grant = desk.offer("hold", {"folder": str(tmp_path)})
        pid_in(tmp_path / "job.started")
        assert "ok" in ask(control, desk, "shutdown")
        eventually(lambda: desk.status.draining)
        (tmp_path / "go").touch()
        assert desk.worker.wait() == 0
        assert desk.end(grant).outcome == "succeeded"
