"""The sender and the receiver, and how they connect."""

import secrets
import socket
import ssl
from contextlib import closing
from functools import partial

import pytest

from shunter.broker import link, topology
from shunter.broker.connection import HEARTBEAT_SECONDS, connect
from shunter.broker.link import PART_BYTES, Receiver, Sender
from shunter.errors import InvalidInput
from tests.harness import Proxy, eventually


@pytest.fixture
def inbox(installation):
    """A queue's name, and the bodies that have arrived there."""
    source, bodies = topology.reply_queue("links", secrets.token_hex(4)), []
    with closing(
        Receiver(installation.broker_url, lambda _: source, lambda body, _: bodies.append(body))
    ) as receiver:
        eventually(lambda: receiver.connected)
        yield source.name, bodies


def connected(url):
    sender = Sender(url)
    eventually(lambda: sender.connected)
    return closing(sender)


def test_messages_of_any_size_arrive_whole_and_in_order(installation, inbox):
    name, bodies = inbox
    sizes = [1, 1000, 10_000, 5, 2 * PART_BYTES + 1, 7, 0, 4096, 4097] * 20
    sent = [secrets.token_bytes(size) for size in sizes]
    with connected(installation.broker_url) as sender:
        for body in sent:
            sender.send(body, routing_key=name)
        eventually(lambda: len(bodies) == len(sent))
    assert bodies == sent


def test_a_header_that_the_broker_adds_does_no_harm(installation, inbox):
    name, bodies = inbox
    with connected(installation.broker_url) as sender:
        sender.send(b"word", routing_key=name, application_headers={"timestamp_in_ms": 1})
        assert eventually(lambda: bodies) == [b"word"]


def test_a_broker_that_reads_nothing_never_holds_up_the_caller(installation, inbox):
    name, bodies = inbox
    with Proxy(installation.broker_url) as line, connected(line.url) as sender:
        line.stall()
        for _ in range(20_000):  # more than the sockets between them hold
            sender.send(b"x" * 1500, routing_key="nowhere")
        sender.send(b"last", routing_key=name)
        line.restore()
        assert eventually(lambda: bodies, 60) == [b"last"]


def test_a_receiver_makes_its_queue_anew_when_its_connection_is_cut(installation):
    name, bodies = secrets.token_hex(4), []
    source = partial(topology.reply_queue, "links", name)
    with (
        Proxy(installation.broker_url) as line,
        closing(Receiver(line.url, source, lambda body, _: bodies.append(body))) as receiver,
        connected(installation.broker_url) as sender,
    ):
        eventually(lambda: receiver.connected)
        line.cut()
        line.restore()
        eventually(lambda: receiver.number > 0 and receiver.connected)
        sender.send(b"word", routing_key=source(receiver.number).name)
        assert eventually(lambda: bodies) == [b"word"]


def test_a_sender_outlasts_a_fault_in_connecting(installation, monkeypatch):
    faults = [AttributeError("as py-amqp raises")]

    def fail_once(url):
        if faults:
            raise faults.pop()
        return connect(url)

    monkeypatch.setattr(link, "connect", fail_once)
    with connected(installation.broker_url):
        assert not faults


@pytest.mark.skipif(not hasattr(socket, "TCP_USER_TIMEOUT"), reason="Only Linux has the option.")
def test_a_connection_bears_a_pause_of_more_than_a_second(installation):
    with connect(installation.broker_url) as connection:
        patience = connection.connection.sock.getsockopt(socket.SOL_TCP, socket.TCP_USER_TIMEOUT)
    assert patience == 2000 * HEARTBEAT_SECONDS


def test_another_projects_celery_settings_are_ignored(monkeypatch):
    monkeypatch.setenv("CELERY_BROKER_URL", "amqp://other.invalid/")
    monkeypatch.setenv("CELERY_RESULT_BACKEND", "no-such-backend")
    monkeypatch.setenv("CELERY_CONFIG_MODULE", "no_such_module")
    app = topology.celery_app("amqps://ours.invalid/")
    assert app.connection().hostname == app.connection_for_read().hostname == "ours.invalid"
    assert type(app.backend).__name__ == "DisabledBackend"


def test_any_address_that_answers_will_do(installation, inbox):
    name, bodies = inbox
    with Proxy(installation.broker_url) as down:
        down.cut()
        url = f"{down.url}; {installation.broker_url};{down.url};"
        for _ in range(10):  # each tries them in another order
            with connect(url) as connection:
                connection.open()
        with connected(url) as sender:
            sender.send(b"word", routing_key=name)
            assert eventually(lambda: bodies) == [b"word"]


@pytest.mark.parametrize("pooled", [False, True])
def test_each_address_keeps_its_own_port_and_certificate_name(pooled):
    connection = connect("amqps://me:pw@a.invalid:1234/v;amqps://me:pw@b.invalid/v")
    if pooled:  # as Flower's are
        connection = connection.Pool(1).acquire()
    tried = set()
    for _ in range(3):
        tried.add((connection.host, connection.ssl["server_hostname"], connection.virtual_host))
        assert connection.ssl["cert_reqs"] == ssl.CERT_REQUIRED
        connection.maybe_switch_next()
    assert tried == {("a.invalid:1234", "a.invalid", "v"), ("b.invalid:5671", "b.invalid", "v")}


@pytest.mark.parametrize(
    "second",
    [
        "amqp://me:hunter2@b.invalid/v",
        "amqps://you:hunter2@b.invalid/v",
        "amqps://me:hunter2@b.invalid/other",
        "amqps://me:hunter2@b.invalid/v?ssl=0",
        "b.invalid",
    ],
)
def test_addresses_may_differ_only_in_host_and_port(second):
    with pytest.raises(InvalidInput, match="only in host and port") as refusal:
        connect(f"amqps://me:hunter2@a.invalid/v;{second}")
    assert "hunter2" not in str(refusal.value)
