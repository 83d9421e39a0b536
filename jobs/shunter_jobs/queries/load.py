"""The load on the fleet and the queues just now."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.functions import Coalesce, Now

from shunter.protocol.spec import DEFAULT_GROUP
from shunter.protocol.states import State
from shunter_jobs.models import Grant, Job, Worker, WorkerGroup
from shunter_scheduler.forecast.scaling import NO_KNOWN_GROUP
from shunter_scheduler.forecast.snapshot import Forecast
from shunter_scheduler.model import WorkerSpec

CHANNELS = ("urgent", "dedicated", "general")
MISSED_FOR = timedelta(days=1)


@dataclass(frozen=True)
class WorkerLoad:
    worker: Worker
    slots_used: int
    memory_reserved: int
    gpus: int
    gpus_used: float


def spec_of(row: Worker) -> WorkerSpec:
    return WorkerSpec(
        id=row.id,
        name=row.name,
        group=row.group,
        other_groups=tuple(row.other_groups),
        slots=row.slots,
        capacity=row.capacity,
        types=row.types,
    )


def live_workers() -> QuerySet[Worker]:
    return Worker.objects.filter(ended_at=None).order_by("group", "name")


def running(workers: list[WorkerLoad]) -> int:
    """Many jobs may share a slot. Those of a pack stay `queued`, and count as one."""
    jobs = Job.objects.filter(state=State.RUNNING).count()
    return max(jobs, sum(each.slots_used for each in workers))


def workers_needed(forecast: Forecast) -> dict[str, int]:
    """A group that needs none is listed too, since an autoscaler has to see the zero."""
    groups = WorkerGroup.objects.values_list("name", flat=True)
    needed = dict.fromkeys([NO_KNOWN_GROUP, DEFAULT_GROUP, *groups], 0) | forecast.workers_needed
    return dict(sorted(needed.items()))


def missing_workers() -> QuerySet[Worker]:
    """Those that were lost lately, and that no worker of the same name has replaced."""
    lately = Q(ended_at__gt=Now() - MISSED_FOR)
    replacements = Worker.objects.filter(
        lately | Q(ended_at=None),
        name=OuterRef("name"),
        group=OuterRef("group"),
        started_at__gte=OuterRef("seen_at"),
    ).exclude(id=OuterRef("id"))
    return Worker.objects.filter(lately, ~Exists(replacements), lost=True).order_by("-ended_at")


def of_workers(workers: Iterable[Worker] | None = None) -> list[WorkerLoad]:
    """Of these, or else of each live worker."""
    slots, memory, gpus = Counter[str](), Counter[str](), Counter[str]()
    grants = Grant.objects.annotate(slot=Coalesce("process", "id")).order_by("slot", "-id")
    latest = grants.distinct("slot").values_list("worker", "memory", "resources", "slot")
    for holder, reserved, resources, _ in latest:
        slots[holder] += 1
        memory[holder] += reserved
        gpus[holder] += resources.get("gpu", 0)
    loads = []
    for worker in live_workers().defer("types") if workers is None else workers:
        has, measured = worker.capacity.named.get("gpu", 0), worker.status.gpu_load
        used = gpus[worker.id] if measured is None else measured * has
        busy = min(slots[worker.id], worker.slots)
        loads.append(WorkerLoad(worker, busy, memory[worker.id], has, used))
    return loads
