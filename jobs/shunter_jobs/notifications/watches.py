from shunter_jobs import access
from shunter_jobs.models.notifications import Notice, Watch


def watch(owner: access.User, *, job_id: int | None = None, batch_id: int | None = None) -> None:
    """Tell the owner how a job or a batch ends. It is safe to repeat."""
    if owner is not None:
        wanted = Watch(owner=owner, job_id=job_id, batch_id=batch_id)
        Watch.objects.bulk_create([wanted], ignore_conflicts=True)


def seen(user: access.User, *, job_id: int | None = None, batch_id: int | None = None) -> None:
    """The user is looking at the outcome, so there is nothing more to tell them."""
    about = {"owner": user, "job_id": job_id, "batch_id": batch_id}
    Watch.objects.filter(**about).delete()
    Notice.objects.filter(**about, read=False).update(read=True, email_at=None)
