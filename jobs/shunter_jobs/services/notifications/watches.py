from collections.abc import Sequence

from django.db.models import Q, QuerySet

from shunter.protocol.states import UNFINISHED
from shunter_jobs.models import Batch, Job, Notice, Watch
from shunter_jobs.queries import access
from shunter_jobs.queries.paging import along
from shunter_jobs.store import trees


def watch(owner: access.User, *, jobs: Sequence[int] = (), batches: Sequence[int] = ()) -> None:
    """Tell the owner how these jobs and batches end. It is safe to repeat."""
    if owner is not None:
        wanted = [Watch(owner=owner, job_id=id) for id in jobs]
        wanted += [Watch(owner=owner, batch_id=id) for id in batches]
        Watch.objects.bulk_create(wanted, ignore_conflicts=True)


def watch_again(job_ids: list[int]) -> None:
    """Whoever asked to hear how a job or a batch ends also wants to hear of its next run."""
    owned = _with_ancestors(job_ids).filter(owner__isnull=False)
    alone = owned.filter(batch=None).only("owner", "other_options")
    batches = Batch.objects.filter(id__in=owned.values("batch"), notify=True, owner__isnull=False)
    wanted = [Watch(owner_id=job.owner_id, job=job) for job in alone if job.options.notify]
    wanted += [Watch(owner_id=batch.owner_id, batch=batch) for batch in batches]
    Watch.objects.bulk_create(wanted, ignore_conflicts=True)


def unwatch_cancelled(user: access.User, job_ids: list[int]) -> None:
    """Whoever has cancelled all that was left of a job or a batch knows how it ended."""
    own = Watch.objects.filter(owner=user)
    if user is None or not own.exists():
        return
    related = _with_ancestors(job_ids)
    will_run = Job.objects.filter(state__in=UNFINISHED, cancel_requested=False)

    jobs = set(own.filter(job__in=related.values("id")).values_list("job", flat=True))
    jobs -= set(will_run.filter(id__in=jobs).values_list("id", flat=True))
    jobs -= {id for id, each in trees.of_jobs(jobs).items() if each.will_run}
    watched = own.filter(batch__in=related.values("batch")).values_list("batch", flat=True)
    batches = {id for id in watched if not along(will_run, "batch_id", id).first()}
    batches -= {id for id, each in trees.of_batches(batches).items() if each.will_run}
    own.filter(Q(job__in=jobs) | Q(batch__in=batches)).delete()


def mark_read(user: access.User, through: int) -> int:
    """Newer notices stay unread, since the user cannot have seen them."""
    return Notice.objects.filter(owner=user, read=False, pk__lte=through).update(read=True)


def seen(user: access.User, *, job_id: int | None = None, batch_id: int | None = None) -> None:
    """The user is looking at the outcome, so there is nothing more to tell them."""
    about = {"owner": user, "job_id": job_id, "batch_id": batch_id}
    Watch.objects.filter(**about).delete()
    Notice.objects.filter(**about, read=False).update(read=True, email_at=None)


def _with_ancestors(job_ids: list[int]) -> QuerySet[Job]:
    return Job.objects.filter(id__in=[*job_ids, *trees.ancestors(job_ids)])
