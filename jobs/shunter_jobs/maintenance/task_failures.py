"""Follows up on tasks of Celery and `django.tasks` that were killed, lost or cancelled.

Their hooks and signals can run only where the project's code is, so each gets a helper job.
"""

from contextlib import nullcontext
from datetime import datetime, timedelta

from msgspec import Raw

from shunter.protocol.spec import Options, Ref, Submission, TypeSpec
from shunter_jobs.services.submission import submit_each
from shunter_jobs.store import celery_tasks, sql, task_failures
from shunter_jobs.store.lease import Fence

DJANGO_KEY_PREFIX = "django-task:"
CELERY_HELPER, DJANGO_HELPER = "celery.pass_on_failure", "django.pass_on_failure"

_KEY_PREFIXES = [celery_tasks.KEY_PREFIX, DJANGO_KEY_PREFIX]
_AT_ONCE = 1_000
_FIRST_LOOK = timedelta(days=1)  # for what was cancelled while no dispatcher ran
_COMMIT_DELAY = timedelta(seconds=30)  # A job's end is dated before it is committed.


class FailureFollower:
    def __init__(self, fenced: Fence = nullcontext) -> None:
        self._fenced = fenced
        self._since: datetime | None = None

    def submit_helpers(self) -> None:
        now = sql.now()
        jobs = task_failures.unreported(_KEY_PREFIXES, self._since or now - _FIRST_LOOK, _AT_ONCE)
        if jobs:
            with self._fenced():
                submit_each(list(map(_helper_for, jobs)), None)
        self._since = jobs[-1].finished_at if len(jobs) == _AT_ONCE else now - _COMMIT_DELAY


def _helper_for(job: task_failures.Unreported) -> Submission:
    name = DJANGO_HELPER if job.key.startswith(DJANGO_KEY_PREFIX) else CELERY_HELPER
    options = Options(
        after_finished=(Ref("job", job.id),),
        group=job.group or None,
        idempotency_key=job.helper_key,
    )
    spec = TypeSpec(name=name, schema={})
    return Submission(type=name, arguments=[Raw(b"{}")], options=options, spec=spec)
