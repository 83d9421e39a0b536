"""What the leader sends and receives through RabbitMQ."""

import logging
from collections import OrderedDict
from collections.abc import Callable
from functools import lru_cache

import msgspec
from kombu import Queue

from shunter.broker import topology
from shunter.broker.connection import connect
from shunter.broker.link import Receiver, Sender
from shunter.protocol import wire
from shunter_scheduler.fleet.needs import HANDOVER
from shunter_scheduler.model import Offer

log = logging.getLogger(__name__)

_WORKERS_REMEMBERED = 10_000
_UNHEARD = wire.Status(listening=False)
_decode_update = msgspec.json.Decoder(wire.Update).decode


def _on_the_wire(offer: Offer) -> wire.Offer:
    run = offer.run
    type = run.jobs[0].profile.type
    brief = len(run.jobs) == 1 and run.expected <= HANDOVER
    level, process = int(offer.level), run.process.id if run.process else 0
    return wire.Offer(
        run.id, type, run.booked, len(run.jobs), offer.over_cpu, level, brief, process
    )


class BrokerTransport:
    def __init__(
        self, url: str, epoch: int, deliver: Callable[[wire.Update | float], None]
    ) -> None:
        """`deliver` gets each worker's update, and the sending time of each returning probe."""
        self._deliver = deliver
        self._own_user = connect(url).info()["userid"]
        self._own_probe = b"%b%d " % (topology.PROBE, epoch)
        self._statuses: OrderedDict[tuple[str, str], wire.Status] = OrderedDict()
        self._sender = Sender(url, declare=topology.shared_exchanges(topology.celery_app(url)))
        # The queue goes with the connection, so a deposed leader takes nothing from the next one.
        inbox = Queue("", topology.UPDATES, durable=False, exclusive=True)
        self._receiver = Receiver(url, lambda _: inbox, self._receive)

    def close(self) -> None:
        self._receiver.close()
        self._sender.close()

    def locate(self, group: str, worker: str, status: wire.Status) -> None:
        """Send to this worker on the queues that its status names."""
        self._statuses[group, worker] = status
        self._statuses.move_to_end((group, worker))
        if len(self._statuses) > _WORKERS_REMEMBERED:
            self._statuses.popitem(last=False)

    def offer(self, offers: list[Offer]) -> None:
        """As one Celery task. Several are all for the same worker, and go on its own queue."""
        offer, messages = offers[0], list(map(_on_the_wire, offers))
        run, message = offer.run, messages[0]
        first, others = run.jobs[0], sum(each.jobs for each in messages) - 1
        more = f" and {others} more" if others else ""
        # Celery's task protocol 2, without the dozen empty headers that `as_task_v2` would add.
        headers = {
            "task": topology.RUN_TASK,
            "id": f"offer-{run.id}",
            "shadow": message.type,
            "argsrepr": f"job {first.id}{more}",
        }
        group, worker = run.worker.group, run.worker.id
        number = self._statuses.get((group, worker), _UNHEARD).offer_queue
        shared = offer.shared and len(offers) == 1
        self._sender.send(
            msgspec.json.encode([messages, {}, {}]),
            routing_key=_offer_queue(group, None if shared else worker, number),
            application_headers=headers,
            content_type="application/json",
            content_encoding="utf-8",
            priority=message.level,
            expiration=str(round(1000 * offer.expires_in)),
        )

    def reply(self, group: str, worker: str, reply: wire.Reply) -> None:
        number = self._statuses.get((group, worker), _UNHEARD).reply_queue
        self._sender.send(msgspec.json.encode(reply), "", _reply_queue(group, worker, number))

    def probe(self, sent_at: float) -> None:
        self._sender.send(self._own_probe + repr(sent_at).encode(), topology.UPDATES.name)

    def _receive(self, body: bytes, user: str | None) -> None:
        if body.startswith(topology.PROBE):
            if user == self._own_user and body.startswith(self._own_probe):
                self._deliver(float(body.removeprefix(self._own_probe)))
            return
        update = _decode_update(body)
        for number in (update.status.offer_queue, update.status.reply_queue):
            if len(_reply_queue(update.group, update.worker, number).encode()) > 255:
                raise ValueError("its worker's name is too long for a queue")
        if user not in (self._own_user, topology.group_user(update.group)):
            _warn_of_stranger(user, update.group)
            return
        update.by_group_login = user != self._own_user
        self.locate(update.group, update.worker, update.status)
        self._deliver(update)


@lru_cache(maxsize=100)
def _warn_of_stranger(user: str | None, group: str) -> None:
    log.warning(
        "Ignoring RabbitMQ user %r, who speaks for group %r. That group's workers log in as %r.",
        user,
        group,
        topology.group_user(group),
    )


@lru_cache(maxsize=10_000)
def _offer_queue(group: str, worker: str | None, number: int) -> str:
    queue = topology.worker_queue(group, worker, number) if worker else topology.group_queue(group)
    return queue.name


@lru_cache(maxsize=10_000)
def _reply_queue(group: str, worker: str, number: int) -> str:
    return topology.reply_queue(group, worker, number).name
