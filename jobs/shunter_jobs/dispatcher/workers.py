"""Which workers are alive."""

import logging
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import timedelta

import msgspec
from django.db.models.functions import Now

from shunter.protocol.spec import DEFAULT_GROUP
from shunter.protocol.wire import Hello, Status, Update
from shunter_jobs import models
from shunter_jobs.dispatcher import versions
from shunter_jobs.dispatcher.timing import Timing
from shunter_jobs.store import sql
from shunter_scheduler.model import WorkerSpec
from shunter_scheduler.scheduler import Scheduler

log = logging.getLogger(__name__)

# A large worker that is away for the night or the weekend still keeps its jobs from rejection.
REMEMBERED_FOR = timedelta(days=3)


@dataclass
class Member:
    worker: WorkerSpec
    status: Status
    code: versions.Code
    heard_at: float
    last_number: int = -1
    drain_requested: bool = False


class Fleet:
    def __init__(self, scheduler: Scheduler, timing: Timing, now: float) -> None:
        self.members: dict[str, Member] = {}
        self._scheduler = scheduler
        self._timing = timing
        self._unsaved: set[str] = set()
        self._hearing_since = self._last_probe_at = now
        for row in models.Worker.objects.filter(ended_at=None):
            self._enter(row, now)

    def recall_departed(self) -> None:
        departed = models.Worker.objects.filter(ended_at__gt=Now() - REMEMBERED_FOR)
        latest = departed.order_by("name", "-ended_at").distinct("name")
        self._scheduler.know(map(_worker, latest))

    def admit(self, update: Update, hello: Hello, now: float) -> None:
        """Take in a new worker, or one that was given up for lost."""
        row, created = models.Worker.objects.get_or_create(
            id=update.worker,
            defaults={
                "name": hello.name,
                "group": update.group,
                "trusted": update.group == DEFAULT_GROUP or not update.by_group_login,
                "host": hello.host,
                "release": hello.release,
                "slots": hello.slots,
                "resources": msgspec.to_builtins(hello.capacity),
                "types": versions.of(hello.types),
                "last_status": msgspec.to_builtins(update.status),
            },
        )
        if created:
            versions.keep(hello.types)
            models.WorkerGroup.objects.get_or_create(name=update.group)
        elif row.lost and row.group == update.group:
            models.Worker.objects.filter(id=row.id).update(ended_at=None, lost=False)
        else:
            return  # a late word from a worker that has left
        self._describe(row.types, also=[_code(row)])
        self._enter(row, now)
        log.info("Worker %s joined group %s.", row.name, row.group)

    def hear(self, member: Member, update: Update, now: float) -> None:
        member.heard_at = now
        self._unsaved.add(update.worker)
        if update.number > member.last_number:
            member.last_number, member.status = update.number, update.status
            self._tell_scheduler(member, now)

    def request_drains(self, now: float) -> list[str]:
        asked = models.Worker.objects.filter(ended_at=None, drain_requested=True)
        ids = [id for id in asked.values_list("id", flat=True) if id in self.members]
        for id in ids:
            self.members[id].drain_requested = True
            self._tell_scheduler(self.members[id], now)
        return ids

    def silent(self, probe_sent_at: float, now: float) -> list[Member]:
        """Who is lost, now that a probe is back. Silence counts only while probes are prompt."""
        if now - min(probe_sent_at, self._last_probe_at) > self._timing.longest_gap:
            self._hearing_since = now
        self._last_probe_at = now
        return [
            member
            for member in self.members.values()
            if probe_sent_at - max(member.heard_at, self._hearing_since) > self._timing.lost_after
        ]

    def hears_broker(self, now: float) -> bool:
        return now - self._last_probe_at <= self._timing.longest_gap

    def dismiss(self, member: Member, now: float, *, lost: bool) -> None:
        worker = member.worker
        del self.members[worker.id]
        self._unsaved.discard(worker.id)
        self._scheduler.leave(worker.id, now)
        models.Worker.objects.filter(id=worker.id).update(ended_at=Now(), lost=lost)
        self._describe(member.code.versions)
        if lost:
            message = f"Worker {worker.name} fell silent. Its jobs go to other workers."
            models.Alert.note(models.Alert.Kind.LOST_WORKER, worker.group, message)
            log.warning("%s", message)

    def save(self) -> None:
        if self._unsaved:
            sql.run(
                """
                UPDATE shunter_worker SET last_status = heard.value, seen_at = statement_timestamp()
                FROM json_each_text(%(statuses)s) heard WHERE id = heard.key
                """,
                statuses=sql.as_json({id: self.members[id].status for id in self._unsaved}),
            )
            self._unsaved.clear()

    def _describe(self, names: Collection[str], also: Iterable[versions.Code] = ()) -> None:
        live = [member.code for member in self.members.values()]
        versions.describe_by_newest(names, [*live, *also])

    def _enter(self, row: models.Worker, now: float) -> None:
        member = Member(
            _worker(row), row.status, _code(row), now, drain_requested=row.drain_requested
        )
        self.members[row.id] = member
        self._scheduler.join(member.worker, now)
        self._tell_scheduler(member, now)

    def _tell_scheduler(self, member: Member, now: float) -> None:
        status = member.status
        if member.drain_requested:
            status = msgspec.structs.replace(status, draining=True)
        self._scheduler.update(member.worker.id, status, now)


def _code(row: models.Worker) -> versions.Code:
    return versions.Code(row.types, None if row.trusted else row.group)


def _worker(row: models.Worker) -> WorkerSpec:
    return WorkerSpec(
        id=row.id,
        name=row.name,
        group=row.group,
        slots=row.slots,
        capacity=row.capacity,
        types=row.types,
    )
