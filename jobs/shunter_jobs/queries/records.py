"""Jobs and batches as JSON values: the one shape that the API and the Django backend give."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

from django.db.models import Count, F, Func, IntegerField, QuerySet, prefetch_related_objects
from django.db.models.functions import Coalesce
from django.utils import timezone
from typing_extensions import TypedDict

from shunter import limits
from shunter.client.backend import parse_id
from shunter.errors import NotFound
from shunter.protocol.states import UNFINISHED, Outcome, State
from shunter_jobs.models import Attempt, Batch, Grant, Job
from shunter_jobs.queries import access, paging, retention
from shunter_jobs.queries.why import Answer, answers
from shunter_jobs.store import lookups, trees

PAGE_BYTES = 16 * limits.MIB
_octets = partial(Func, function="octet_length", output_field=IntegerField())
STORED_BYTES = _octets("args") + Coalesce(_octets("result"), 0)  # of a job


class AttemptRecord(TypedDict):
    number: int
    outcome: Outcome
    worker: str
    release: str
    started_at: str | None
    finished_at: str | None
    seconds: float
    cpu_seconds: float | None
    peak_memory: int | None
    error: str | None
    traceback: str | None


class RunningRecord(TypedDict):
    """The attempt under way."""

    number: int
    worker: str
    started_at: str | None
    progress: float | None
    note: str


class ResultRecord(TypedDict):
    id: int
    state: State
    result: Any
    error: str | None
    traceback: str | None


class WeightStep(TypedDict):
    name: str
    value: str


class WhyRecord(TypedDict):
    id: int
    state: State
    reason: str
    expected_start: str | None
    expected_finish: str | None
    at_risk: bool
    weight: list[WeightStep]


class JobRecord(ResultRecord, WhyRecord):
    type: str
    args: dict[str, Any]
    owner: str | None
    batch: int | None
    parent: int | None
    priority: int
    urgent: bool
    group: str | None
    size: float
    deadline: str | None
    start_at: str | None
    expires_at: str | None
    idempotency_key: str | None
    options: dict[str, Any]
    cancel_requested: bool
    created_at: str | None
    started_at: str | None
    finished_at: str | None
    kept_until: str | None
    running: RunningRecord | None
    attempts: list[AttemptRecord]


class BatchRecord(TypedDict):
    id: int
    name: str
    owner: str | None
    total: int
    skipped: int
    counts: dict[str, int]
    finished: bool
    created_at: str | None
    finished_at: str | None
    kept_until: str | None


class TreeRecord(TypedDict):
    """`id` is its first job's, which is counted too."""

    id: int
    total: int
    counts: dict[str, int]
    finished: bool


def one_job(job_id: object, user: access.User) -> QuerySet[Job]:
    """A selection of just this job. Raises `NotFound`."""
    jobs = access.jobs_of(user).filter(id=parse_id("job", job_id))
    if not jobs.exists():
        raise NotFound(f"There is no job {job_id}.")
    return jobs


def one_batch(batch_id: object, user: access.User) -> Batch:
    batches = access.batches_of(user).select_related("owner")
    if batch := batches.filter(id=parse_id("batch", batch_id)).first():
        return batch
    raise NotFound(f"There is no batch {batch_id}.")


def members(batch: Batch) -> QuerySet[Job]:
    return paging.along(Job.objects.all(), "batch_id", batch.pk)


def load_job(job_id: object, user: access.User) -> Job:
    for found in lookups.jobs([parse_id("job", job_id)]):
        if access.may_see(user, found):
            return found
    raise NotFound(f"There is no job {job_id}.")


def job(job_id: object, user: access.User) -> JobRecord:
    return _job_records([load_job(job_id, user)], user)[0]


def tree(job_id: object, user: access.User) -> TreeRecord:
    if (found := trees.whole(load_job(job_id, user).pk)) is None:
        raise NotFound(f"There is no job {job_id}.")
    return TreeRecord(
        id=found.root, total=found.total, counts=found.counts, finished=found.finished
    )


def job_page(
    jobs: QuerySet[Job], cursor: str | None, limit: int, user: access.User
) -> tuple[list[JobRecord], str | None]:
    """Newest first."""
    ids, following = _page(paging.beyond(jobs, cursor), limit)
    return _job_records(lookups.jobs(ids), user), following


def result_page(
    batch: Batch, cursor: str | None, limit: int
) -> tuple[list[ResultRecord], str | None]:
    """In the order of submission."""
    ids, following = _page(paging.beyond(members(batch), cursor, newest_first=False), limit)
    return _results(Job.objects.filter(id__in=ids).order_by("id")), following


def tree_result_page(
    job_id: object, user: access.User, cursor: str | None, limit: int
) -> tuple[list[ResultRecord], str | None]:
    rest = trees.members([load_job(job_id, user).pk], paging.parse_cursor(cursor or "0"), limit + 1)
    in_order = Job.objects.order_by("id")
    ids, following = _page(in_order.filter(paging.among(rest)), limit)
    return _results(in_order.filter(paging.among(ids))), following


def outcomes(job_ids: Sequence[int], user: access.User) -> tuple[list[ResultRecord], list[int]]:
    """Those that have ended, the earliest first and as far as a page holds, and the unknown ids."""
    states = dict(access.jobs_of(user).filter(paging.among(job_ids)).values_list("id", "state"))
    unknown = [id for id in job_ids if id not in states]
    if not (ended := [id for id, state in states.items() if state not in UNFINISHED]):
        return [], unknown
    in_order = Job.objects.exclude(state__in=UNFINISHED).order_by("finished_at", "id")
    ids, _ = _page(in_order.filter(paging.among(ended)), len(ended))
    return _results(in_order.filter(paging.among(ids))), unknown


def _results(chosen: QuerySet[Job]) -> list[ResultRecord]:
    jobs = list(chosen.values("id", "state", "result", "error", "reason"))
    failed = [job["id"] for job in jobs if job["state"] == State.FAILED]
    last_attempts = Attempt.objects.filter(job__in=failed, number=F("job__attempts_ended"))
    tracebacks = dict(last_attempts.values_list("job", "traceback"))
    return [
        ResultRecord(
            id=job["id"],
            state=State(job["state"]),
            result=job["result"],
            error=(job["reason"] if job["state"] == State.CANCELLED else job["error"]) or None,
            traceback=tracebacks.get(job["id"]) or None,
        )
        for job in jobs
    ]


def batch_records(batches: Sequence[Batch]) -> list[BatchRecord]:
    counts = {batch.pk: {state.value: 0 for state in State} for batch in batches}
    # The successes are the rest, so a large batch that went well costs nothing to count.
    others = Job.objects.filter(batch__in=counts).exclude(state=State.SUCCEEDED)
    for batch_id, state, count in others.values_list("batch", "state").annotate(n=Count("*")):
        counts[batch_id][state] = count
    for batch in batches:
        counts[batch.pk][State.SUCCEEDED] = batch.total - sum(counts[batch.pk].values())
    goes_at = retention.each_goes_at(batches)
    return [
        BatchRecord(
            id=batch.pk,
            name=batch.name,
            owner=_username(batch.owner),
            total=batch.total,
            skipped=batch.skipped,
            counts=counts[batch.pk],
            finished=not any(counts[batch.pk][state] for state in UNFINISHED),
            created_at=timestamp(batch.created_at),
            finished_at=timestamp(batch.finished_at),
            kept_until=timestamp(goes_at.get(batch.pk)),
        )
        for batch in batches
    ]


def timestamp(moment: datetime | None) -> str | None:
    return moment.astimezone(UTC).isoformat() if moment else None


def _page(jobs: QuerySet[Job], limit: int) -> tuple[list[int], str | None]:
    """Fewer than `limit` if they are large, so that no page takes much memory."""
    candidates = list(jobs.values_list("id", STORED_BYTES)[: limit + 1])
    ids: list[int] = []
    total = 0
    for id, size in candidates[:limit]:
        ids.append(id)
        if (total := total + size) > PAGE_BYTES:
            break
    return ids, str(ids[-1]) if len(ids) < len(candidates) else None


def _listed(job: Job) -> range:
    """An attempt that ended after its job was read belongs to the next look."""
    numbers = range(1, job.attempts_ended + 1)
    return numbers if job.saved_seconds is None else numbers[-limits.ATTEMPTS_LISTED :]


def _attempts(jobs: list[Job]) -> dict[int, list[AttemptRecord]]:
    found: dict[int, list[AttemptRecord]] = defaultdict(list)
    for attempt in lookups.attempts({job.pk: _listed(job) for job in jobs if job.attempts_ended}):
        found[attempt.job_id].append(
            AttemptRecord(
                number=attempt.number,
                outcome=Outcome(attempt.outcome),
                worker=attempt.worker,
                release=attempt.release,
                started_at=timestamp(attempt.started_at),
                finished_at=timestamp(attempt.finished_at),
                seconds=attempt.seconds,
                cpu_seconds=attempt.cpu_seconds,
                peak_memory=attempt.peak_memory,
                error=attempt.error or None,
                traceback=attempt.traceback or None,
            )
        )
    return found


def _job_records(jobs: list[Job], user: access.User) -> list[JobRecord]:
    for job in jobs:
        if user is not None and job.owner_id == user.pk:
            job.owner = user
    prefetch_related_objects([job for job in jobs if job.owner_id is not None], "owner")
    attempts = _attempts(jobs)
    with timezone.override(None if all(job.is_final for job in jobs) else access.zone_of(user)):
        answer_for = answers(jobs)
    goes_at = retention.each_goes_at(jobs)
    return [
        _job_record(job, attempts[job.pk], answer_for[job.pk], goes_at.get(job.pk)) for job in jobs
    ]


def _job_record(
    job: Job, attempts: list[AttemptRecord], answer: Answer, goes_at: datetime | None
) -> JobRecord:
    return {
        "id": job.pk,
        "type": job.type,
        "state": State(job.state),
        "reason": answer.reason,
        "args": job.args,
        "result": job.result,
        "error": job.error or None,
        "traceback": attempts[-1]["traceback"] if attempts and job.error else None,
        "owner": _username(job.owner),
        "batch": job.batch_id,
        "parent": job.parent_id,
        "priority": job.priority,
        "urgent": job.urgent,
        "group": job.group or None,
        "size": job.size,
        "deadline": timestamp(job.deadline),
        "start_at": timestamp(job.start_at),
        "expires_at": timestamp(job.expires_at),
        "idempotency_key": job.idempotency_key or None,
        "options": job.other_options,
        "cancel_requested": job.cancel_requested,
        "created_at": timestamp(job.created_at),
        "started_at": timestamp(job.started_at),
        "finished_at": timestamp(job.finished_at),
        "kept_until": timestamp(goes_at),
        "expected_start": timestamp(answer.start),
        "expected_finish": timestamp(answer.finish),
        "at_risk": answer.at_risk,
        "weight": [WeightStep(name=name, value=value) for name, value in answer.weight],
        "running": _running_record(job, answer.grant) if answer.grant else None,
        "attempts": attempts,
    }


def _running_record(job: Job, grant: Grant) -> RunningRecord:
    return RunningRecord(
        number=job.attempts_ended + 1,
        worker=grant.worker.name,
        started_at=timestamp(grant.granted_at),
        progress=grant.progress,
        note=grant.progress_note,
    )


def _username(user: access.User) -> str | None:
    return None if user is None else str(user.get_username())
