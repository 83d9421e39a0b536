"""The gate's place inside Celery, which Celery does not promise, and its remote control."""

import pytest
from msgspec import Raw

from shunter.broker import topology
from shunter.protocol.wire import Grant, Offer, Resources, Work
from tests.harness import Proxy, eventually
from tests.harness.process import PROJECT
from tests.worker.fake_dispatcher import JOBS, FakeDispatcher, pid_in, result


@pytest.fixture
def control(undispatched):
    with topology.celery_app(undispatched.broker_url) as app:
        yield app.control


def node(dispatcher):
    return f"{dispatcher.hello.name}@{dispatcher.updates[0].worker}"


def ask(control, dispatcher, command, **arguments):
    [answer] = control.broadcast(command, arguments, [node(dispatcher)], reply=True, timeout=20)
    return answer[node(dispatcher)]


def fill_slots(dispatcher, folder):
    grants = [dispatcher.offer("hold", {"folder": str(folder), "name": name}) for name in "ab"]
    pid_in(folder / "a.started"), pid_in(folder / "b.started")
    return grants


def test_a_full_worker_declines_before_the_pool_and_leaves_the_group_queue(
    dispatcher, control, tmp_path
):
    fill_slots(dispatcher, tmp_path)
    extra = dispatcher.offer("echo", {})
    eventually(lambda: extra.id in dispatcher.said("declines") and not dispatcher.status.listening)
    assert extra.id not in dispatcher.said("claims")
    assert len(ask(control, dispatcher, "active")) == 2
    assert ask(control, dispatcher, "reserved") == []
    assert len(ask(control, dispatcher, "active_queues")) == 1

    waiting = dispatcher.offer("echo", {"value": "later"}, shared=True)
    (tmp_path / "go").touch()
    assert result(dispatcher.end(waiting)) == "later"
    eventually(lambda: dispatcher.status.listening)


def test_it_uses_no_queue_or_exchange_of_celerys_own(dispatcher, control):
    eventually(lambda: dispatcher.status.listening)
    queues = ask(control, dispatcher, "active_queues")
    assert {queue["name"].split(".")[0] for queue in queues} == {"shunter"}
    assert not any(queue["exchange"] and queue["exchange"]["name"] for queue in queues)


def test_repeated_offers_and_grants_start_nothing_twice(dispatcher, tmp_path):
    grant = dispatcher.offer("hold", {"folder": str(tmp_path)})
    for _ in range(2):  # while it runs, and after it has ended
        pid_in(tmp_path / "job.started")
        dispatcher.publish(Offer(grant.id, f"{JOBS}.hold", Resources(0.1, 1)))
        dispatcher.reply(grants=[grant])
        dispatcher.run("echo")
        (tmp_path / "go").touch()
        dispatcher.report(grant)
    assert len((tmp_path / "job.started").read_text().split()) == 1


def test_each_offer_of_one_task_passes_the_gate_by_itself(dispatcher):
    def offer(id, job_type, memory=1):
        dispatcher.grants[id] = Grant(id, [Work(id, 1, Raw(b'{"value": %d}' % id))])
        return Offer(id, f"{JOBS}.{job_type}", Resources(0.1, memory))

    dispatcher.publish(
        offer(9001, "unknown"), offer(9002, "echo"), offer(9003, "echo", 2**60), offer(9004, "echo")
    )
    assert [result(dispatcher.end(dispatcher.grants[id])) for id in (9002, 9004)] == [9002, 9004]
    eventually(lambda: {9001, 9003} <= set(dispatcher.said("declines")))
    assert "A slot failed" not in dispatcher.worker.log


def test_a_worker_whose_groups_queue_refuses_it_for_a_time_works_on(undispatched, tmp_path):
    with (
        FakeDispatcher(undispatched) as dispatcher,
        topology.connect(undispatched.broker_url) as connection,
    ):
        fill_slots(dispatcher, tmp_path)
        eventually(lambda: not dispatcher.status.listening)
        channel, name = connection.channel(), topology.group_queue(dispatcher.group).name
        intruder = channel.basic_consume(name, exclusive=True, callback=print)
        (tmp_path / "go").touch()
        dispatcher.worker.wait_for(lambda: "ACCESS_REFUSED" in dispatcher.worker.log)
        channel.basic_cancel(intruder)
        eventually(lambda: dispatcher.status.listening)
        assert dispatcher.run("echo").outcome == "succeeded"


@pytest.mark.parametrize("which", ["tasks", "events"])
def test_it_reconnects_after_a_close_that_celery_passes_over(undispatched, which):
    env = {"PYTHONPATH": PROJECT / "tests/workloads/closed_connection", "CLOSED_CONNECTION": which}
    with FakeDispatcher(undispatched, env=env) as dispatcher:
        dispatcher.worker.wait_for(
            lambda: dispatcher.status.offer_queue == 1 and dispatcher.status.listening
        )
        assert dispatcher.run("echo").outcome == "succeeded"
        assert "Traceback" not in dispatcher.worker.log


def test_it_makes_its_groups_queue_again_and_keeps_its_connection(dispatcher, undispatched):
    eventually(lambda: dispatcher.status.listening)
    before, heard = dispatcher.status.offer_queue, len(dispatcher.updates)
    with topology.connect(undispatched.broker_url) as connection:
        connection.channel().queue_delete(topology.group_queue(dispatcher.group).name)
    eventually(lambda: any(not update.status.listening for update in dispatcher.updates[heard:]))
    eventually(lambda: dispatcher.status.listening)
    assert dispatcher.end(dispatcher.offer("echo", {}, shared=True)).outcome == "succeeded"
    assert dispatcher.status.offer_queue == before


def test_it_works_on_while_rabbitmq_still_holds_its_old_queues(undispatched, control):
    with (
        Proxy(undispatched.broker_url) as network,
        FakeDispatcher(undispatched, env={"SHUNTER_BROKER_URL": network.url}) as dispatcher,
    ):
        network.cut_clients()
        dispatcher.worker.wait_for(
            lambda: dispatcher.status.offer_queue and dispatcher.status.reply_queue
        )
        assert dispatcher.run("echo").outcome == "succeeded"
        assert ask(control, dispatcher, "ping") == {"ok": "pong"}
        assert "RESOURCE_LOCKED" not in dispatcher.worker.log


def test_a_start_counts_from_when_its_grant_was_made(dispatcher):
    dispatcher.answering = False
    grant = dispatcher.offer("echo", {})
    grant.age = 100
    dispatcher.answering = True
    assert 100 < dispatcher.end(grant).offset < 130


def test_a_refused_claim_frees_its_slot(dispatcher):
    for offer in range(-3, 0):
        dispatcher.publish(Offer(offer, f"{JOBS}.echo", Resources(0.1, 1)))
        eventually(lambda offer=offer: offer in dispatcher.said("claims"))


def test_unknown_types_and_foreign_tasks_do_no_harm(dispatcher):
    dispatcher.publish("not an offer")
    unknown = dispatcher.offer("no_such_job", {})
    eventually(lambda: unknown.id in dispatcher.said("declines"))
    assert dispatcher.run("echo").outcome == "succeeded"


def test_remote_control_cannot_go_behind_the_dispatchers_back(dispatcher, control, tmp_path):
    grants = fill_slots(dispatcher, tmp_path)
    task = ask(control, dispatcher, "active")[0]["id"]
    commands = {
        "revoke": {"task_id": task, "terminate": True},
        "terminate": {"task_id": task, "signal": "KILL"},
        "pool_restart": {},
        "pool_shrink": {},
        "add_consumer": {"queue": topology.group_queue("other").name},
        "cancel_consumer": {"queue": topology.group_queue(dispatcher.group).name},
        "rate_limit": {"task_name": topology.RUN_TASK, "rate_limit": "1/h"},
    }
    for command, arguments in commands.items():
        assert "dispatcher manages" in ask(control, dispatcher, command, **arguments)["error"]
    (tmp_path / "go").touch()
    assert [dispatcher.end(grant).outcome for grant in grants] == ["succeeded"] * 2


def test_inspection_shows_no_argument_and_no_password(dispatcher, control, undispatched, tmp_path):
    fill_slots(dispatcher, tmp_path)
    shown = repr([ask(control, dispatcher, what) for what in ("active", "conf", "stats", "report")])
    assert str(tmp_path) not in shown
    assert topology.connect(undispatched.broker_url).password not in shown


def test_remote_shutdown_drains(undispatched, control, tmp_path):
    with FakeDispatcher(undispatched) as dispatcher:
        grant = dispatcher.offer("hold", {"folder": str(tmp_path)})
        pid_in(tmp_path / "job.started")
        assert "ok" in ask(control, dispatcher, "shutdown")
        eventually(lambda: dispatcher.status.draining)
        (tmp_path / "go").touch()
        assert dispatcher.worker.wait() == 0
        assert dispatcher.end(grant).outcome == "succeeded"
