"""One group's login, with the Compose file's permissions, and another group's work."""

import json
import queue
import re
from contextlib import closing

import amqp
import msgspec
import pytest

from shunter.broker import topology
from shunter.broker.link import Receiver, Sender
from shunter.protocol import wire
from shunter.protocol.spec import TypeSpec
from tests.deployment import composed as compose_files
from tests.deployment import manual
from tests.harness import eventually

NEEDS = wire.Resources(1, 2**30)
THEIRS = topology.group_queue("default").name
OURS = topology.reply_queue("partner", "abc").name


def publish(channel, exchange, key="", **properties):
    channel.basic_publish_confirm(amqp.Message(b"", **properties), exchange, key)


def bind(channel, exchange):
    channel.queue_declare(OURS, durable=True, auto_delete=False)
    channel.queue_bind(OURS, exchange, "#")


FORBIDDEN = {
    "consume their offers": lambda channel: channel.basic_consume(THEIRS),
    "purge their offers": lambda channel: channel.queue_purge(THEIRS),
    "delete their offers": lambda channel: channel.queue_delete(THEIRS),
    "read their replies": lambda channel: channel.basic_get(
        topology.reply_queue("default", "a").name
    ),
    "write to the default exchange": lambda channel: publish(channel, "", THEIRS),
    "dead-letter to the default exchange": lambda channel: channel.queue_declare(
        f"{OURS}0", durable=True, arguments={"x-dead-letter-exchange": ""}
    ),
    "read updates": lambda channel: bind(channel, topology.UPDATES.name),
    "read events": lambda channel: bind(channel, "shunter.events"),
    "command workers": lambda channel: publish(channel, "shunter.pidbox"),
    **{
        f"delete {name}": lambda channel, name=name: channel.exchange_delete(name)
        for name in (
            topology.UPDATES.name,
            "shunter.events",
            "shunter.pidbox",
            "reply.shunter.pidbox",
        )
    },
}


@pytest.fixture
def partner(composed):
    return composed.servers.tls_url("worker-partner")


@pytest.fixture
def say(partner):
    with closing(Sender(partner)) as sender:

        def say(**fields):
            status = wire.Status(listening=False)
            update = wire.Update(number=1, status=status, protocol=wire.PROTOCOL, **fields)
            sender.send(msgspec.json.encode(update), topology.UPDATES.name)

        yield say


def test_the_manual_gives_the_permissions_of_the_compose_file(tmp_path):
    compose_files.make_env(tmp_path, "https://jobs.example.test")
    compose = compose_files.read("compose.yaml", compose_files.variables(tmp_path))
    _, default, partner = json.loads(compose["configs"]["logins"]["content"])["permissions"]
    written = re.findall(r"'(\^.*\$)'", manual.block("A login for each group"))
    assert written == [partner[right] for right in ("configure", "write", "read")]
    assert repr(default) == repr(partner).replace("partner", "default")


@pytest.mark.slow
@pytest.mark.parametrize("act", FORBIDDEN)
def test_rabbitmq_refuses(partner, act):
    with topology.connect(partner) as connection, pytest.raises(amqp.AccessRefused):
        FORBIDDEN[act](connection.channel())


@pytest.mark.slow
def test_a_group_cannot_sign_as_another(partner):
    with topology.connect(partner) as connection, pytest.raises(amqp.PreconditionFailed):
        publish(connection.channel(), topology.UPDATES.name, user_id="shunter-default")


@pytest.mark.slow
def test_a_group_cannot_claim_or_finish_anothers_job(composed, partner, say, tmp_path):
    args = {"folder": str(tmp_path), "name": "go", "hold": True}
    job = composed.submit("step", args, group="default")
    holding = "SELECT id, worker_id FROM shunter_grant WHERE %s = ANY(job_ids)"
    [(grant, worker)] = eventually(lambda: composed.sql(holding, [job]), 60)
    end = wire.End(job, "succeeded", 0, 1, result=msgspec.Raw(b'"forged"'))
    forged = {"claims": [grant], "reports": [wire.Report(grant, [end])]}
    forged["output"] = [wire.Output(job, 1, 0, "forged")]
    hello = wire.Hello(name="other", host="", release="", slots=1, capacity=NEEDS, types=[])
    replies = queue.SimpleQueue()
    inbox = topology.reply_queue("partner", "f00d")
    with closing(
        Receiver(partner, lambda _: inbox, lambda body, _: replies.put(json.loads(body)))
    ) as line:
        eventually(lambda: line.connected)
        say(group="default", worker=worker, leaving=True, **forged)
        say(group="partner", worker=worker, leaving=True, **forged)
        say(group="partner", worker="f00d", hello=hello, **forged)
        reply = replies.get(timeout=30)  # to the last, so the dispatcher has read all three
        say(group="partner", worker="f00d", leaving=True)
    assert (reply["confirmed"], reply.get("grants")) == ([1], None)
    assert composed.job(job)["state"] == "running"
    (tmp_path / "go").touch()
    assert eventually(lambda: composed.job(job, "succeeded"))["result"]["attempt"] == 1
    assert not composed.sql("SELECT FROM shunter_logpiece WHERE text = 'forged'")
    assert "Ignoring RabbitMQ user 'shunter-partner'" in composed.logs(lines=100_000)


@pytest.mark.slow
def test_a_group_cannot_describe_anothers_type(composed, say):
    described = "SELECT description FROM shunter_jobtype WHERE name = %s"
    before = eventually(lambda: composed.sql(described, ["step"]), 60)
    types = [TypeSpec(name=name, schema={}) for name in ("step", "brought")]
    hello = wire.Hello(name="new", host="", release="", slots=1, capacity=NEEDS, types=types)
    say(group="partner", worker="beef", hello=hello)
    eventually(lambda: composed.sql(described, ["brought"]))
    assert composed.sql(described, ["step"]) == before
    say(group="partner", worker="beef", leaving=True)


@pytest.mark.slow
def test_a_group_carries_on_when_the_broker_comes_back_without_celerys_exchanges(
    composed, tmp_path
):
    composed.rabbitmq.restart()
    job = composed.submit("step", {"folder": str(tmp_path), "name": "a"}, group="partner")
    eventually(lambda: composed.job(job, "succeeded"), 90)
    with topology.celery_app(composed.broker_url) as app:
        eventually(lambda: len(app.control.ping(limit=2, timeout=5)) == 2, 60)

    def shown():  # Flower reconnects at its own pace, and misses what happens before.
        composed.submit("step", {"folder": str(tmp_path), "name": "b"}, group="partner")
        tasks = composed.flower_page("api/tasks").json().values()
        return any(int(task["args"].split()[1]) > job for task in tasks if task["args"])

    eventually(shown, 90)
