"""Many workers on one connection. They speak the real protocol, and only pretend to run jobs."""

import heapq
import itertools
import json
import random
import time
from contextlib import suppress
from functools import partial

import amqp
import msgspec

from shunter.broker import topology
from shunter.limits import GIB, MIB
from shunter.protocol import wire
from shunter.protocol.spec import DEFAULT_GROUP
from shunter.protocol.states import Outcome
from shunter.worker.protocol import ProtocolState

SLOTS = 10
TICK_SECONDS = 0.25


class StandIn:
    def __init__(self, name, types, crowd):
        capacity = wire.Resources(cpus=SLOTS, memory=16 * GIB)
        hello = wire.Hello(
            name=name, host=name, release="", slots=SLOTS, capacity=capacity, types=types
        )
        self.protocol = ProtocolState(name, DEFAULT_GROUP, hello)
        self._crowd = crowd
        self._taken = 0

    def tick(self):
        self._speak()
        self._crowd.later(TICK_SECONDS, self.tick)

    def on_offer(self, message):
        offers, *_ = json.loads(message.body)
        for offer in filter(self.protocol.is_new, [offer["id"] for offer in offers]):
            if self._taken < SLOTS:
                self._taken += 1
                self.protocol.claim(offer)
            else:
                self._crowd.declines += 1
                self.protocol.decline(offer)
        self._speak()

    def on_reply(self, message):
        events = self.protocol.receive(msgspec.json.decode(message.body, type=wire.Reply))
        self._taken -= len(events.refusals)
        for grant in events.grants:
            [work] = grant.work
            seconds = msgspec.json.decode(work.arguments)["seconds"]
            self._crowd.later(seconds, partial(self._finish, grant.id, work.job, seconds))
        self._speak()

    def _finish(self, grant, job, seconds):
        end = wire.End(job, Outcome.SUCCEEDED, 0, seconds, 0.9 * seconds, 50 * MIB)
        self.protocol.report(wire.Report(grant, [end]))
        self._taken -= 1
        self._crowd.finished += 1
        self._speak()

    def _speak(self):
        status = wire.Status(listening=self._taken < SLOTS)
        self._crowd.listen(self, status.listening)
        if update := self.protocol.next_update(time.monotonic(), status):
            self._crowd.send(update)


class Crowd:
    """It has one consumer on the group's queue, and deals to those who listen, in turn."""

    def __init__(self, url):
        self.members = []
        self.updates = self.declines = self.finished = 0
        self._connection = topology.connect(url)
        self._user = self._connection.info()["userid"]
        self._channel = self._connection.channel()
        self._listening = {}
        self._timers = []
        self._order = itertools.count()
        topology.UPDATES(self._channel).declare()
        self._consume(topology.group_queue(DEFAULT_GROUP), self._deal)

    def join(self, count, types, over_seconds):
        """At scattered moments, or their heartbeats would come together and be cheaper."""
        for number in range(count):
            name = f"stand-in-{number}"
            self.members.append(member := StandIn(name, types, self))
            self._consume(topology.worker_queue(DEFAULT_GROUP, name), member.on_offer)
            self._consume(topology.reply_queue(DEFAULT_GROUP, name), member.on_reply)
            self._connection.heartbeat_check()
        draw = random.Random(0)
        for member in self.members:
            self.later(draw.uniform(0, over_seconds), member.tick)

    def run(self, seconds, until=lambda: False):
        end = time.monotonic() + seconds
        while (now := time.monotonic()) < end and not until():
            while self._timers and self._timers[0][0] <= now:
                heapq.heappop(self._timers)[-1]()
            due = self._timers[0][0] if self._timers else now + TICK_SECONDS
            with suppress(TimeoutError):
                self._connection.drain_events(timeout=max(due - time.monotonic(), 0.001))
                while True:
                    self._connection.drain_events(timeout=0)
            self._connection.heartbeat_check()

    def later(self, seconds, action):
        heapq.heappush(self._timers, (time.monotonic() + seconds, next(self._order), action))

    def listen(self, member, listening):
        if listening:
            self._listening[member] = None
        else:
            self._listening.pop(member, None)

    def send(self, update):
        self.updates += 1
        message = amqp.Message(msgspec.json.encode(update), user_id=self._user)
        self._channel.basic_publish(message, topology.UPDATES.name)

    def close(self):
        self._connection.collect()

    def _consume(self, queue, callback):
        queue(self._channel).declare()
        # A publish reads from the connection too, so a callback that spoke at once would recurse.
        self._channel.basic_consume(
            queue.name,
            callback=lambda message: self.later(0, partial(callback, message)),
            no_ack=True,
        )

    def _deal(self, message):
        member = next(iter(self._listening), self.members[0])
        self._listening.pop(member, None)
        member.on_offer(message)
