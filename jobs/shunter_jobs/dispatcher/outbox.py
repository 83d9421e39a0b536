"""What the loop says to workers: offers at once, and one reply to each after the commit."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Protocol, cast

from shunter.protocol.states import Outcome
from shunter.protocol.wire import OUTDATED_WORKER, PROTOCOL, Answer, Reply, Status, Stop, Update
from shunter_jobs.dispatcher.pacing import Pacer
from shunter_scheduler.model import Offer, WorkerSpec
from shunter_scheduler.placement.packing import TINY_SECONDS

_BURST = 100  # offers in one decision
_LONGEST_HOLD_SECONDS = 0.25  # well before a worker would repeat itself


class Transport(Protocol):
    def locate(self, group: str, worker: str, status: Status) -> None: ...
    def offer(self, offers: list[Offer]) -> None: ...
    def reply(self, group: str, worker: str, reply: Reply) -> None: ...
    def probe(self, sent_at: float) -> None: ...


class Outbox:
    def __init__(self, transport: Transport, epoch: int, heartbeat: float, pacer: Pacer) -> None:
        self._pacer = pacer
        self._transport = transport
        self._epoch = epoch
        self._heartbeat = heartbeat
        self._replies: dict[tuple[str, str], Reply] = {}
        self._pressing: set[tuple[str, str]] = set()
        self._due_at: dict[tuple[str, str], float] = {}
        self._held: dict[str, list[int]] = {}

    def send_offers(self, offers: list[Offer]) -> None:
        """A Celery task costs more than a tiny job, so one worker's tiny jobs share a task.

        So do the jobs for a shared process, and those of a large burst.
        """
        tasks: defaultdict[object, list[Offer]] = defaultdict(list)
        is_burst = len(offers) >= _BURST or self._pacer.seconds
        for offer in offers:
            run = offer.run
            is_tiny = run.expected * len(run.jobs) <= TINY_SECONDS
            process = run.process and run.process.id
            shares = is_tiny or process or is_burst
            key = (run.worker.id, offer.level, process) if shares else run.id
            tasks[key].append(offer)
        for task in tasks.values():
            self._transport.offer(task)

    def greet(self, worker: WorkerSpec, status: Status) -> None:
        """Tell a worker of the new leader, on the queue that its last saved status names."""
        self._transport.locate(worker.group, worker.id, status)
        self.reply_to(worker)

    def reply_to(self, worker: WorkerSpec) -> Reply:
        return self._reply(worker.group, worker.id)

    def answer(self, update: Update, *, known: bool) -> None:
        self._reply(update.group, update.worker, pressing=not known).known = known
        if known and update.held is not None:
            self._held[update.worker] = update.held

    def tell_to_upgrade(self, update: Update) -> None:
        """A worker of protocol 1 compares no versions, but it logs a value that it cannot read."""
        if update.protocol == 1:
            stops = [Stop(0, cast(Outcome, OUTDATED_WORKER))]
            notice = Reply(epoch=self._epoch, heartbeat=self._heartbeat, stops=stops)
            self._transport.reply(update.group, update.worker, notice)

    def drain(self, update: Update) -> None:
        self._reply(update.group, update.worker).drain = True

    def confirm(self, update: Update) -> None:
        self._reply(update.group, update.worker, pressing=False).confirmed.append(update.number)

    def answer_call(self, update: Update, answer: Answer) -> None:
        self._reply(update.group, update.worker).answers.append(answer)

    def refuse(self, update: Update, offer: int) -> None:
        self._reply(update.group, update.worker).refusals.append(offer)

    def send_replies(
        self,
        now: float,
        stops_for: Callable[[str, Iterable[int]], list[Stop]],
        is_draining: Callable[[str], bool],
        yielding_on: Callable[[str], list[int]],
    ) -> None:
        """While workers are paced, a reply that only confirms waits a little for more to say."""
        for key in self._replies.keys() - self._due_at.keys():
            self._due_at[key] = now + min(self._pacer.seconds, _LONGEST_HOLD_SECONDS)
        due = self._pressing | {key for key, at in self._due_at.items() if at <= now}
        for key in due:
            (group, worker), reply = key, self._replies.pop(key)
            held = self._held.pop(worker, ())
            del self._due_at[key]
            if reply.known:
                reply.stops = stops_for(worker, held)
                reply.pace = self._pacer.seconds
                reply.drain = is_draining(worker)
                reply.yielding = yielding_on(worker)
            self._transport.reply(group, worker, reply)
        self._pressing.clear()

    def _reply(self, group: str, worker: str, *, pressing: bool = True) -> Reply:
        if (key := (group, worker)) not in self._replies:
            self._replies[key] = Reply(
                epoch=self._epoch, heartbeat=self._heartbeat, protocol=PROTOCOL
            )
        if pressing:
            self._pressing.add(key)
        return self._replies[key]
