"""Turning watches into notices."""

from datetime import timedelta

from django.db import transaction
from django.db.models import OuterRef, Subquery, TextField
from django.db.models.functions import Cast, Coalesce, Left, Now
from django.utils import timezone

from shunter.parsing.wording import shorten
from shunter.protocol.states import FINAL, UNFINISHED, State
from shunter_jobs.models import Batch, Job, Notice, Watch
from shunter_jobs.queries import access, records, why
from shunter_jobs.store import sql

# An open page shows the outcome within this time, and then no notice is needed.
GRACE = timedelta(seconds=6)
KEPT = timedelta(days=30)
DETAIL_LENGTH = 1_000

_VERBS = {State.SUCCEEDED: "succeeded", State.FAILED: "failed", State.CANCELLED: "was cancelled"}


def tell_of_endings() -> None:
    """One statement looks at every watch, with a probe for each, and never at other jobs."""
    job = Job.objects.filter(id=OuterRef("job"))
    batch = Batch.objects.filter(id=OuterRef("batch"))
    ended_at = Coalesce(*(Subquery(each.values("finished_at")) for each in (job, batch)))
    ended = Watch.objects.alias(ended_at=ended_at).filter(ended_at__lte=Now() - GRACE)
    for ids in sql.chunks(sorted(ended.values_list("pk", flat=True))):
        _tell(ids)


@transaction.atomic
def warn_of_deadlines() -> None:
    """Once for each watched job or batch."""
    forecast = why.latest_forecast()
    if not (forecast and forecast.at_risk):
        return
    jobs = Job.objects.filter(id__in=forecast.at_risk, state__in=UNFINISHED).exclude(deadline=None)
    by_id = {job.pk: job for job in jobs.only("type", "deadline", "batch")}
    by_batch = {job.batch_id: job for job in by_id.values() if job.batch_id}
    due = Watch.objects.filter(job__in=by_id) | Watch.objects.filter(batch__in=by_batch)
    locked = due.filter(warned=False).select_for_update(skip_locked=True, of=["self"])
    watches = list(locked.select_related("owner__shunter_account"))
    Notice.objects.bulk_create(
        _warning(each, by_id[each.job_id] if each.job_id else by_batch[each.batch_id or 0])
        for each in watches
    )
    Watch.objects.filter(pk__in=[each.pk for each in watches]).update(warned=True)


def forget_old() -> None:
    Notice.objects.filter(created_at__lt=Now() - KEPT).delete()
    job_state = Subquery(Job.objects.filter(id=OuterRef("job")).values("state"))
    Watch.objects.alias(state=job_state).filter(batch=None, state__isnull=True).delete()


@transaction.atomic
def _tell(ids: list[int]) -> None:
    watches = list(Watch.objects.filter(pk__in=ids).select_for_update(skip_locked=True))
    jobs = (
        Job.objects.filter(state__in=FINAL)
        .only("type", "state", "error", "reason")
        .annotate(shown=Left(Cast("result", TextField()), DETAIL_LENGTH + 1))
        .in_bulk([each.job_id for each in watches if each.job_id])
    )
    watched = Batch.objects.filter(id__in=[each.batch_id for each in watches if each.batch_id])
    batches = {
        batch["id"]: batch
        for batch in records.batch_records(list(watched.select_related("owner")))
        if batch["finished"]
    }
    notices = {}
    for each in watches:  # What has just been retried is in neither, and stays watched.
        if each.job_id and (job := jobs.get(each.job_id)):
            notices[each.pk] = _job_ended(each, job, job.shown)
        elif each.batch_id in batches:
            notices[each.pk] = _batch_ended(each, batches[each.batch_id])
    Notice.objects.bulk_create(notices.values())
    Watch.objects.filter(pk__in=notices).delete()


def _job_ended(watch: Watch, job: Job, result: str | None) -> Notice:
    if job.state == State.SUCCEEDED:
        detail = "" if result in (None, "null") else f"Result: {result}"
    else:
        detail = job.error if job.state == State.FAILED else job.reason
    return _notice(watch, job.state, f"{job} ({job.type}) {_VERBS[State(job.state)]}", detail)


def _batch_ended(watch: Watch, batch: records.BatchRecord) -> Notice:
    counts = batch["counts"]
    worst = next((s for s in (State.FAILED, State.CANCELLED) if counts[s]), State.SUCCEEDED)
    name = f" ({shorten(batch['name'])})" if batch["name"] else ""
    detail = ", ".join(f"{count:,} {state}" for state, count in counts.items() if count)
    return _notice(watch, worst, f"Batch {batch['id']}{name} has finished", detail)


def _warning(watch: Watch, job: Job) -> Notice:
    subject = f"{job} ({job.type})" if watch.job_id else f"Batch {watch.batch_id}"
    deadline = timezone.localtime(job.deadline, access.zone_of(watch.owner))
    detail = (
        f"{job} is due at {deadline:%Y-%m-%d %H:%M %Z}, and is not expected to finish by then. "
        "It will still run. A higher priority may help."
    )
    return _notice(watch, "at_risk", f"{subject} may miss its deadline", detail)


def _notice(watch: Watch, label: str, title: str, detail: str) -> Notice:
    return Notice(
        owner_id=watch.owner_id,
        job_id=watch.job_id,
        batch_id=watch.batch_id,
        label=label,
        title=title,
        detail=shorten(detail, DETAIL_LENGTH),
    )
