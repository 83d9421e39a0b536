"""Follows up on tasks of Celery and `django.tasks` that were killed, lost or cancelled.

Their hooks and signals can run only where the project's code is, so each gets a helper job.
"""

from datetime import datetime, timedelta

from django.db.models import CharField, Exists, OuterRef, Q, Value
from django.db.models.functions import Concat
from msgspec import Raw

from shunter.protocol.spec import Options, Ref, Submission, TypeSpec
from shunter.protocol.states import Outcome, State
from shunter_jobs.models import Attempt, Job
from shunter_jobs.services.submission import submit_each
from shunter_jobs.store import celery_tasks, sql

DJANGO_KEY_PREFIX = "django-task:"
CELERY_HELPER, DJANGO_HELPER = "celery.pass_on_failure", "django.pass_on_failure"

_HELPER_KEY_PREFIX = "pass-on:"
_AT_ONCE = 1_000
_FIRST_LOOK = timedelta(days=1)  # for what was cancelled while no dispatcher ran
_COMMIT_DELAY = timedelta(seconds=30)  # A job's end is dated before it is committed.


class FailureFollower:
    def __init__(self) -> None:
        self._since: datetime | None = None

    def submit_helpers(self) -> None:
        now = sql.now()
        jobs = _unreported(self._since or now - _FIRST_LOOK)
        if jobs:
            submit_each(list(map(_helper_for, jobs)), None)
        self._since = jobs[-1].finished_at if len(jobs) == _AT_ONCE else now - _COMMIT_DELAY


def _unreported(since: datetime) -> list[Job]:
    """A task that raised an exception has run its own hooks."""
    raised = Attempt.objects.filter(
        job=OuterRef("id"), number=OuterRef("attempts_ended"), outcome=Outcome.FAILED
    )
    keyed = Job.objects.filter(owner=None).exclude(idempotency_key="")
    key = Concat(
        Value(_HELPER_KEY_PREFIX), "id", Value(":"), "attempts_ended", output_field=CharField()
    )
    jobs = keyed.filter(
        Q(idempotency_key__startswith=celery_tasks.KEY_PREFIX)
        | Q(idempotency_key__startswith=DJANGO_KEY_PREFIX),
        Q(state=State.CANCELLED) | ~Exists(raised),
        state__in=[State.FAILED, State.CANCELLED],
        finished_at__gte=since,
    )
    return list(
        jobs.annotate(helper_key=key)
        .filter(~Exists(keyed.filter(idempotency_key=OuterRef("helper_key"))))
        .only("group", "idempotency_key", "attempts_ended", "finished_at")
        .order_by("finished_at")[:_AT_ONCE]
    )


def _helper_for(job: Job) -> Submission:
    name = DJANGO_HELPER if job.idempotency_key.startswith(DJANGO_KEY_PREFIX) else CELERY_HELPER
    options = Options(
        after_finished=(Ref("job", job.pk),),
        group=job.group or None,
        idempotency_key=f"{_HELPER_KEY_PREFIX}{job.pk}:{job.attempts_ended}",
    )
    spec = TypeSpec(name=name, schema={})
    return Submission(type=name, arguments=[Raw(b"{}")], options=options, spec=spec)
