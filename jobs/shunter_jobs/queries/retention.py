"""When finished jobs and batches will be deleted."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from django.db.models import Exists, OuterRef
from django.db.models.functions import Now

from shunter_jobs.models import Batch, Config, Job


def period() -> timedelta | None:
    days = Config.current().retention_days
    return None if days is None else timedelta(days=days)


def goes_at(subject: Job | Batch) -> datetime | None:
    """When it will be deleted, unless a job that depends on it, or is in its tree, stays.

    `None` if it is kept for ever, or it or its batch is unfinished.
    """
    return each_goes_at([subject]).get(subject.pk)


def each_goes_at(subjects: Sequence[Job | Batch]) -> dict[int, datetime]:
    """By id, for jobs or for batches, in a fixed number of queries."""
    ends = {each.pk: each.finished_at for each in subjects if each.finished_at}
    if not ends or (kept := period()) is None:
        return {}
    batch_of = {job.pk: job.batch_id for job in subjects if isinstance(job, Job) and job.batch_id}
    batches = Batch.objects.filter(id__in=batch_of.values())
    batch_ends = dict(batches.values_list("id", "finished_at"))
    return {
        id: end + kept
        for id, own_end in ends.items()
        if (end := batch_ends.get(batch_of.get(id, 0), own_end))
    }


def count_older(kept: timedelta) -> int:
    """The jobs that this period would delete now, unless others depend on them."""
    cutoff = Now() - kept
    staying = Batch.objects.filter(id=OuterRef("batch")).exclude(finished_at__lt=cutoff)
    return Job.objects.filter(~Exists(staying), finished_at__lt=cutoff).count()
