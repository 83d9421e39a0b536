"""Job types, what was learned of them, and the workers that run them."""

from typing import Any

import msgspec
from django.http import HttpResponse
from ninja import P, QueryEx, Router
from typing_extensions import TypedDict

from shunter.protocol.options import check_name
from shunter_jobs.models import Worker, WorkerGroup
from shunter_jobs.queries import access, catalog, load
from shunter_jobs.queries.records import timestamp
from shunter_jobs.queries.why import latest_forecast
from shunter_jobs.services import control
from shunter_jobs.web.api.bodies import PauseTarget, TypeName, WorkerName
from shunter_jobs.web.api.exchange import Request, documented, read, reply
from shunter_scheduler.forecast.snapshot import Forecast

router = Router(tags=["types and workers"])

_MOST_ENDED_WORKERS = 200


class TypeRecord(TypedDict):
    name: str
    doc: str
    module: str
    schema: dict[str, Any]
    defaults: dict[str, Any]
    aliases: list[str]
    public: bool
    paused: bool


class WorkerRecord(TypedDict):
    id: str
    name: str
    state: str
    group: str  # the first of `groups`
    groups: list[str]
    paused: bool
    host: str
    release: str
    types: list[str]
    slots: int
    slots_used: int
    cpus: float
    cpus_used: float
    memory: int
    memory_used: int
    memory_reserved: int
    resources: dict[str, int]
    gpu_load: float | None
    started_at: str | None
    seen_at: str | None
    ended_at: str | None


@router.get("/types", **documented(list[TypeRecord]))
def list_types(request: Request, name: str = "") -> HttpResponse:
    """The types that the caller may submit, each with the JSON Schema of its arguments.

    With `name`, only the type that has that name or alias.
    """
    types = access.types_of(request.auth)
    return reply(
        [
            TypeRecord(
                name=each.name,
                doc=each.spec.doc,
                module=each.spec.module,
                schema=each.spec.schema,
                defaults=msgspec.to_builtins(each.spec.defaults),
                aliases=list(each.spec.aliases),
                public=each.public,
                paused=each.paused,
            )
            for each in (
                types.filter(name=check_name(name)) if name else types.filter(is_alias=False)
            )
        ]
    )


@router.get("/estimates", **documented(list[dict[str, Any]]))
def list_estimates(request: Request) -> HttpResponse:
    """What has been learned of each type, and how accurate that has been."""
    types = list(access.types_of(request.auth).filter(is_alias=False).defer(None))
    estimator = catalog.estimator(types)
    return reply([estimator.summary(each.name) for each in types])


@router.post("/estimates/reset", **documented(None, TypeName, status=204))
def reset_estimates(request: Request) -> HttpResponse:
    """Forget what was learned of a type. For staff."""
    control.reset_estimates(read(request, TypeName).type, request.auth)
    return HttpResponse(status=204)


@router.post("/pause", **documented(None, PauseTarget, status=204))
def pause(request: Request) -> HttpResponse:
    """Start no more jobs of a type, or on a group's workers. For staff."""
    target = read(request, PauseTarget)
    control.pause(request.auth, type=target.type, group=target.group)
    return HttpResponse(status=204)


@router.post("/resume", **documented(None, PauseTarget, status=204))
def resume(request: Request) -> HttpResponse:
    target = read(request, PauseTarget)
    control.resume(request.auth, type=target.type, group=target.group)
    return HttpResponse(status=204)


@router.get("/workers", **documented(list[WorkerRecord]))
def list_workers(
    request: Request,
    ended: QueryEx[bool, P(description="Add the latest that have stopped or been lost.")] = False,
) -> HttpResponse:
    """For staff."""
    access.require_operator(request.auth)
    workers = load.live_workers()
    if ended:  # In one query, or a worker that ends meanwhile would be listed twice.
        latest = Worker.objects.exclude(ended_at=None).order_by("-ended_at")[:_MOST_ENDED_WORKERS]
        workers = workers.union(latest, all=True).order_by("-ended_at", "group", "name")
    return reply(_worker_records(list(workers)))


@router.get("/workers/needed", **documented(dict[str, int]))
def list_workers_needed(request: Request) -> HttpResponse:
    """For staff. The workers that each group needs, to meet deadlines and the target wait."""
    access.require_operator(request.auth)
    return reply(load.workers_needed(latest_forecast() or Forecast()))


@router.post("/workers/drain", **documented(list[WorkerRecord], WorkerName))
def drain_worker(request: Request) -> HttpResponse:
    """Ask the one worker of this name or id to finish its jobs and exit. For staff."""
    chosen = control.drain(check_name(read(request, WorkerName).worker), request.auth)
    return reply(_worker_records([chosen]))


def _worker_records(workers: list[Worker]) -> list[WorkerRecord]:
    paused = set(WorkerGroup.objects.filter(paused=True).values_list("name", flat=True))
    return [
        WorkerRecord(
            id=worker.id,
            name=worker.name,
            state=worker.state,
            group=worker.group,
            groups=worker.groups,
            paused=paused.issuperset(worker.groups),
            host=worker.host,
            release=worker.release,
            types=sorted(worker.types),
            slots=worker.slots,
            slots_used=each.slots_used,
            cpus=worker.capacity.cpus,
            cpus_used=worker.status.cpus_used,
            memory=worker.capacity.memory,
            memory_used=worker.status.memory_used,
            memory_reserved=each.memory_reserved,
            resources=worker.capacity.named,
            gpu_load=worker.status.gpu_load,
            started_at=timestamp(worker.started_at),
            seen_at=timestamp(worker.seen_at),
            ended_at=timestamp(worker.ended_at),
        )
        for worker, each in zip(workers, load.of_workers(workers), strict=True)
    ]
