"""A dispatcher under the test's control. It talks to a real worker through a real RabbitMQ."""

import itertools
import signal

import msgspec
import psutil
from kombu import Queue

from shunter.broker import topology
from shunter.broker.link import Receiver, Sender
from shunter.protocol.wire import PROTOCOL, Grant, Offer, Reply, Resources, Update, Work
from tests.harness import eventually

MIB = 1024 * 1024
JOBS = "tests.workloads.supervised"

_ids = itertools.count(1)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def pid_in(path):
    """Wait for a job to write a pid there."""
    return int(eventually(lambda: path.exists() and path.read_text().split())[0])


class FakeDispatcher:
    """It grants every claim of its own offers, and confirms every update, while `answering`."""

    def __init__(self, installation, *arguments, module=JOBS, **options):
        self.module = module
        self.group = f"group-{next(_ids)}"
        self.updates = []
        self.grants = {}
        self.answering = True
        self.yielding = []
        self._tasks = topology.celery_app(installation.broker_url).amqp
        self._sender = Sender(installation.broker_url)
        inbox = Queue("", topology.UPDATES, durable=False, exclusive=True)
        self._receiver = Receiver(installation.broker_url, lambda _: inbox, self._receive)
        options = {"group": self.group, "slots": 2, "cpus": 8} | options
        self.worker = installation.worker(module, *arguments, wait=False, **options)
        self.worker.wait_for(lambda: self.updates and self.status.listening)
        self.hello = self.updates[0].hello

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.worker.kill()
        self._receiver.close()
        self._sender.close()

    @property
    def status(self):
        return self.updates[-1].status

    def said(self, field):
        return [item for update in self.updates for item in getattr(update, field)]

    def offer(self, job_type, *arguments, timeout=None, memory=MIB, named=None, **more):
        """One job for each dict of arguments. Returns the grant that a claim will get."""
        work = [Work(next(_ids), 1, msgspec.Raw(msgspec.json.encode(each))) for each in arguments]
        owner, cpus = more.pop("owner", None), more.pop("cpus", None)
        grant = Grant(next(_ids), work, timeout, owner=owner, declared_cpus=cpus)
        self.grants[grant.id] = grant
        needs, over_cpu = Resources(0.1, memory, named or {}), more.pop("over_cpu", False)
        offer = Offer(grant.id, f"{self.module}.{job_type}", needs, len(work), over_cpu=over_cpu)
        self.publish(offer, **more)
        return grant

    def publish(self, *offers, shared=False):
        task = self._tasks.as_task_v2(f"offer-{next(_ids)}", topology.RUN_TASK, args=offers)
        own = topology.worker_queue(self.group, self.updates[0].worker, self.status.offer_queue)
        self._sender.send(
            msgspec.json.encode(task.body),
            routing_key=(topology.group_queue(self.group) if shared else own).name,
            application_headers=task.headers,
            content_type="application/json",
            content_encoding="utf-8",
        )

    def reply(self, **fields):
        queue = topology.reply_queue(self.group, self.updates[0].worker, self.status.reply_queue)
        reply = Reply(epoch=1, heartbeat=0.2, protocol=PROTOCOL, yielding=self.yielding, **fields)
        self._sender.send(msgspec.json.encode(reply), routing_key=queue.name)

    def has_ended(self, grant_id):
        return any(each.grant == grant_id and not each.running for each in self.said("reports"))

    def report(self, grant, *, final=True):
        def matching():
            reports = (report for report in self.said("reports") if report.grant == grant.id)
            return next((each for each in reports if (each.running is None) == final), None)

        return self.worker.wait_for(matching)

    def end(self, grant):
        [end] = self.report(grant).ends
        return end

    def run(self, job_type, owner=None, **arguments):
        return self.end(self.offer(job_type, arguments, owner=owner))

    def drain(self):
        self.worker.send_signal(signal.SIGTERM)
        assert self.worker.wait() == 0, self.worker.log

    def log(self, job):
        pieces = {piece.position: piece.text for piece in self.said("output") if piece.job == job}
        return "".join(text for _, text in sorted(pieces.items()))

    def _receive(self, body, user):
        update = msgspec.json.decode(body, type=Update)
        if update.group != self.group:
            return
        self.updates.append(update)
        if self.answering:
            self.reply(
                confirmed=[update.number],
                grants=[self.grants[claim] for claim in update.claims if claim in self.grants],
                refusals=[claim for claim in update.claims if claim not in self.grants],
            )


def result(end):
    assert end.outcome == "succeeded", end.traceback or end.error
    return msgspec.json.decode(end.result)
