"""Turning watches into notices."""

from datetime import timedelta

from django.db import transaction
from django.db.models import OuterRef, Subquery
from django.db.models.functions import Coalesce, Now
from django.utils import timezone

from shunter.parsing.wording import counted, counts_in_words, shorten
from shunter.protocol.states import FINAL, UNFINISHED, State
from shunter_jobs.models import Batch, Job, Notice, Watch
from shunter_jobs.queries import access, previews, records, why
from shunter_jobs.store import sql, trees

# An open page shows the outcome within this time, and then no notice is needed.
GRACE = timedelta(seconds=6)
NEAR = timedelta(hours=1)  # of a deadline
KEPT = timedelta(days=30)
DETAIL_LENGTH = 1_000

_VERBS = {State.SUCCEEDED: "succeeded", State.FAILED: "failed", State.CANCELLED: "was cancelled"}


def tell_of_endings() -> None:
    """One statement looks at every watch, with a probe for each, and never at other jobs."""
    job = Job.objects.filter(id=OuterRef("job"))
    batch = Batch.objects.filter(id=OuterRef("batch"))
    awaited = Job.objects.filter(id=OuterRef("awaited"))
    ended_at = Coalesce(
        Subquery(awaited.values(end=Coalesce("finished_at", Now()))),
        *(Subquery(each.values("finished_at")) for each in (job, batch)),
    )
    ended = Watch.objects.alias(ended_at=ended_at).filter(ended_at__lte=Now() - GRACE)
    for ids in sql.chunks(sorted(ended.values_list("pk", flat=True))):
        _tell(ids)


@transaction.atomic
def warn_of_deadlines() -> None:
    """Once for each watched job or batch."""
    forecast = why.latest_forecast()
    if not (forecast and (at_risk := why.jobs_at_risk(forecast))):
        return
    jobs = Job.objects.filter(id__in=at_risk, state__in=UNFINISHED).exclude(deadline=None)
    by_id = {job.pk: job for job in jobs.defer("args", "result")}
    by_batch = {job.batch_id: job for job in by_id.values() if job.batch_id}
    due = Watch.objects.filter(job__in=by_id) | Watch.objects.filter(batch__in=by_batch)
    locked = due.filter(warned=False).select_for_update(skip_locked=True, of=["self"])
    watches = list(locked.select_related("owner__shunter_account"))
    job_of = {w: by_id[w.job_id] if w.job_id else by_batch[w.batch_id or 0] for w in watches}
    answers = why.answers(job_of.values())
    told = [each for each, job in job_of.items() if not _may_be_passing(job, answers[job.pk])]
    Notice.objects.bulk_create(_warning(each, job_of[each]) for each in told)
    Watch.objects.filter(pk__in=[each.pk for each in told]).update(warned=True)


def _may_be_passing(job: Job, answer: why.Answer) -> bool:
    """Workers are away during a deploy, which is no reason to warn of a distant deadline."""
    if job.state != State.QUEUED or answer.finish or job.deadline is None:
        return False
    now = timezone.now()
    return job.deadline - now > max(NEAR, now - job.created_at)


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
        .annotate(shown=previews.start_of("result", 2 * DETAIL_LENGTH))
        .in_bulk([each.job_id for each in watches if each.job_id])
    )
    watched = Batch.objects.filter(id__in=[each.batch_id for each in watches if each.batch_id])
    batches = {
        batch["id"]: batch
        for batch in records.batch_records(list(watched.select_related("owner")))
        if batch["finished"]
    }
    of_jobs, of_batches = trees.of_jobs(jobs), trees.of_batches(batches)
    notices, seen_by, waiting = {}, sql.now() - GRACE, []
    for each in watches:
        if each.job_id and (job := jobs.get(each.job_id)):
            notice, descendants = _job_ended(each, job, job.shown), of_jobs.get(job.pk)
        elif each.batch_id in batches:
            notice = _batch_ended(each, batches[each.batch_id])
            descendants = of_batches.get(each.batch_id)
        else:
            continue  # It has just been retried.
        if descendants is None:
            notices[each.pk] = notice
        elif not descendants.finished:
            each.awaited = descendants.newest_unfinished  # which spares a walk until it has ended
            waiting.append(each)
        elif (descendants.last_finished_at or seen_by) <= seen_by:
            notices[each.pk] = _with_descendants(notice, descendants)
    Watch.objects.bulk_update(waiting, ["awaited"], batch_size=500)
    Notice.objects.bulk_create(notices.values())
    Watch.objects.filter(pk__in=notices).delete()


def _job_ended(watch: Watch, job: Job, result_start: str | None) -> Notice:
    if job.state == State.SUCCEEDED:
        result = previews.in_a_line(previews.parse_start(result_start))
        detail = result and f"Result: {result}"
    else:
        detail = job.error if job.state == State.FAILED else job.reason
    return _notice(watch, job.state, f"{job} ({job.type}) {_VERBS[State(job.state)]}", detail)


def _with_descendants(notice: Notice, descendants: trees.Descendants) -> Notice:
    worst = _worst(descendants.counts)
    lines = [f"Follow-up jobs: {counts_in_words(descendants.counts)}.", notice.detail]
    if worst != State.SUCCEEDED:
        notice.title += f", with {counted(descendants.counts[worst], 'follow-up job')} {worst}"
        notice.label = notice.label if notice.label == State.FAILED else worst
    if failed := descendants.failure():
        lines.insert(0, shorten(f"{failed} ({failed.type}) failed: {failed.error}", DETAIL_LENGTH))
    notice.detail = "\n".join(filter(None, lines))
    return notice


def _worst(counts: dict[str, int]) -> State:
    return next((s for s in (State.FAILED, State.CANCELLED) if counts[s]), State.SUCCEEDED)


def _batch_ended(watch: Watch, batch: records.BatchRecord) -> Notice:
    counts = batch["counts"]
    name = f" ({shorten(batch['name'])})" if batch["name"] else ""
    detail = counts_in_words(counts | {"skipped": batch["skipped"]})
    return _notice(watch, _worst(counts), f"Batch {batch['id']}{name} has finished", detail)


def _warning(watch: Watch, job: Job) -> Notice:
    subject = f"{job} ({job.type})" if watch.job_id else f"Batch {watch.batch_id}"
    deadline = timezone.localtime(job.deadline, access.zone_of(watch.owner))
    detail = (
        f"{job} is due at {deadline:%Y-%m-%d %H:%M %Z}, and is not expected to finish by then. "
        "Its page says why."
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
