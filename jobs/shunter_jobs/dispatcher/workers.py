"""Which workers are alive. Their rows, types and schedules are written in the background."""

import logging
from collections import deque
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

import msgspec
from django.db.models.functions import Now

from shunter.protocol.wire import PROTOCOL, Status, Update
from shunter_jobs.dispatcher import registration, versions
from shunter_jobs.dispatcher.background import Background, Thread
from shunter_jobs.dispatcher.outbox import Outbox
from shunter_jobs.dispatcher.timing import Timing
from shunter_jobs.models import Worker
from shunter_jobs.queries.load import live_workers, spec_of
from shunter_scheduler.model import WorkerSpec
from shunter_scheduler.scheduler import Scheduler

log = logging.getLogger(__name__)

# A large worker that is away for the night or the weekend still keeps its jobs from rejection.
REMEMBERED_FOR = timedelta(days=3)
_STRANGERS_REMEMBERED = 1000


@dataclass
class LiveWorker:
    spec: WorkerSpec
    status: Status
    heard_at: float
    last_number: int = -1
    drain_requested: bool = False
    lost: bool = False


class WorkerRegistry:
    def __init__(
        self,
        scheduler: Scheduler,
        timing: Timing,
        outbox: Outbox,
        background: Background,
        now: float,
    ) -> None:
        self._scheduler = scheduler
        self._timing = timing
        self._outbox = outbox
        self._background = background
        self._live: dict[str, LiveWorker] = {}
        self._joining: dict[tuple[str, str], list[Update]] = {}  # with what each says meanwhile
        self._unheard: list[Update] = []  # what those said that have now joined
        self._departing: dict[str, LiveWorker] = {}  # until their grants are closed
        self._deregistering: set[str] = set()  # Retried after a return, it would undo that.
        self._heard: dict[str, Status] = {}
        self._turned_away: deque[str] = deque(maxlen=_STRANGERS_REMEMBERED)
        self._hearing_since = self._last_probe_at = now
        for row in live_workers():
            outbox.greet(self._enter(row, now).spec, row.status)

    def __len__(self) -> int:
        return len(self._live)

    def hear(self, updates: list[Update], now: float) -> list[Update]:
        """Returns the updates of live workers."""
        updates, self._unheard = self._unheard + updates, []
        known = []
        for update in updates:
            worker = self._live.get(update.worker)
            if update.protocol != PROTOCOL:
                self._turn_away(update, now)
            if worker is None and update.hello and update.worker not in self._deregistering:
                self._register(update)
            elif worker is None or worker.spec.group != update.group:
                self._outbox.answer(update, known=False)
            else:
                self._outbox.answer(update, known=True)
                self._hear(worker, update, now)
                known.append(update)
        return known

    def heard(self) -> dict[str, Status]:
        """The status of each worker that has spoken since the last call."""
        heard, self._heard = self._heard, {}
        return heard

    def notice_silence(self, probe_sent_at: float, now: float) -> None:
        """Give up on silent workers. Silence counts only while probes come back promptly."""
        if now - min(probe_sent_at, self._last_probe_at) > self._timing.longest_gap:
            self._hearing_since = now
        self._last_probe_at = now
        for id, worker in self._live.items():
            silence = probe_sent_at - max(worker.heard_at, self._hearing_since)
            if silence > self._timing.lost_after and id not in self._departing:
                worker.lost, self._departing[id] = True, worker

    def hears_broker(self, now: float) -> bool:
        return now - self._last_probe_at <= self._timing.longest_gap

    def departing(self) -> list[LiveWorker]:
        return list(self._departing.values())

    def dismiss(self, worker: LiveWorker, now: float) -> None:
        id = worker.spec.id
        del self._live[id], self._departing[id]
        self._heard.pop(id, None)
        self._scheduler.leave(id, now)

        def write(done: bool | None = None, now: float = 0) -> None:
            if done:
                self._deregistering.remove(id)
            else:
                work = partial(registration.deregister, id, lost=worker.lost)
                self._background.run(Thread.REGISTRY, work, then=write)

        self._deregistering.add(id)
        write()

    def request_drains(self, now: float) -> None:
        asked = live_workers().filter(drain_requested=True)
        for id in asked.values_list("id", flat=True):
            if worker := self._live.get(id):
                worker.drain_requested = True
                self._tell_scheduler(worker, now)
                self._outbox.reply_to(worker.spec)

    def is_draining(self, id: str) -> bool:
        return id in self._live and self._live[id].drain_requested

    def recall_departed(self) -> None:
        departed = Worker.objects.filter(ended_at__gt=Now() - REMEMBERED_FOR)
        self._scheduler.know(map(spec_of, departed.order_by("name", "-ended_at").distinct("name")))

    def _turn_away(self, update: Update, now: float) -> None:
        """A worker of another protocol starts nothing. An older one drains; a newer one waits."""
        for offer in update.claims:
            self._outbox.refuse(update, offer)
        update.claims, update.declines = [], update.declines + update.claims
        if update.worker not in self._turned_away:
            self._turned_away.append(update.worker)
            self._outbox.tell_to_upgrade(update)
            self._background.run(Thread.REGISTRY, partial(registration.note_mismatch, update))
        if (worker := self._live.get(update.worker)) and worker.spec.group == update.group:
            worker.drain_requested = True
            self._tell_scheduler(worker, now)
        elif update.protocol < PROTOCOL:
            self._outbox.drain(update)

    def _register(self, update: Update) -> None:
        def joined(row: Worker | None, now: float) -> None:
            said = self._joining.pop((update.group, update.worker))
            if row:
                self._enter(row, now)
                self._unheard += said
                log.info("Worker %s joined group %s.", row.name, row.group)
            else:
                self._outbox.answer(update, known=False)

        said = self._joining.setdefault((update.group, update.worker), [])
        said.append(update)
        if len(said) == 1:
            work = partial(registration.register, update)
            self._background.run(Thread.REGISTRY, work, then=joined)

    def _hear(self, worker: LiveWorker, update: Update, now: float) -> None:
        worker.heard_at = now
        if worker.lost:
            worker.lost = False
            del self._departing[update.worker]
        if update.leaving:
            self._departing[update.worker] = worker
        if update.number > worker.last_number:
            worker.last_number, worker.status = update.number, update.status
            self._tell_scheduler(worker, now)
        self._heard[update.worker] = worker.status

    def _enter(self, row: Worker, now: float) -> LiveWorker:
        spec = msgspec.structs.replace(spec_of(row), sharing=versions.sharing(row.types))
        worker = LiveWorker(spec, row.status, now, drain_requested=row.drain_requested)
        self._live[row.id] = worker
        self._scheduler.join(worker.spec, now)
        self._tell_scheduler(worker, now)
        return worker

    def _tell_scheduler(self, worker: LiveWorker, now: float) -> None:
        status = worker.status
        if worker.drain_requested:
            status = msgspec.structs.replace(status, draining=True)
        self._scheduler.update(worker.spec.id, status, now)
