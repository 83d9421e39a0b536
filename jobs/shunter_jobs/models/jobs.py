from functools import cached_property

import msgspec
from django.conf import settings
from django.db import models
from django.db.models import Q
from django.db.models.functions import Now

from shunter.protocol.spec import DEFAULT_PRIORITY, Options
from shunter.protocol.states import FINAL, UNFINISHED, WAITING, State
from shunter_jobs.models.fields import UNCHECKED, JsonText


def _in(*states: State) -> Q:
    return Q(state__in=[state.value for state in states])


class Batch(models.Model):
    """Jobs that were submitted together."""

    owner = models.ForeignKey(
        settings.AUTH_USER_MODEL,
        models.PROTECT,
        null=True,
        blank=True,
        related_name="+",
        db_index=False,
    )
    name = models.TextField(blank=True)
    total = models.PositiveIntegerField(default=0)
    skipped = models.PositiveIntegerField(
        default=0, db_default=0, help_text="Bad rows of its file."
    )
    left_out = models.PositiveIntegerField(
        default=0, db_default=0, help_text="Rows of its file that had run already."
    )
    idempotency_key = models.TextField(blank=True)
    fingerprint = models.TextField(blank=True, help_text="Of its jobs' types and arguments.")
    notify = models.BooleanField(default=False)
    created_at = models.DateTimeField(db_default=Now())
    finished_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        verbose_name_plural = "batches"
        indexes = [models.Index(fields=["owner", "id"], name="shunter_batch_owner")]
        constraints = [
            models.UniqueConstraint(
                fields=["owner", "idempotency_key"],
                condition=~Q(idempotency_key=""),
                nulls_distinct=False,
                name="shunter_batch_once",
            )
        ]

    def __str__(self) -> str:
        return f"Batch {self.pk}"


class Job(models.Model):
    """Its state is changed by `store.transitions`, and by nothing else."""

    type = models.TextField()
    args = JsonText()
    owner = models.ForeignKey(
        settings.AUTH_USER_MODEL,
        models.PROTECT,
        null=True,
        blank=True,
        related_name="+",
        **UNCHECKED,
    )
    batch = models.ForeignKey(
        Batch, models.DO_NOTHING, null=True, blank=True, related_name="jobs", **UNCHECKED
    )
    parent = models.ForeignKey(
        "self", models.DO_NOTHING, null=True, blank=True, related_name="children", **UNCHECKED
    )

    priority = models.PositiveSmallIntegerField(db_default=DEFAULT_PRIORITY)
    urgent = models.BooleanField(db_default=False)
    group = models.TextField(db_default="", blank=True)
    size = models.FloatField(db_default=0)
    # What its owner declared, and not its type, teaches nothing about other users' jobs.
    own_size = models.BooleanField(db_default=False)
    own_estimate = models.BooleanField(db_default=False)
    deadline = models.DateTimeField(null=True, blank=True)
    expires_at = models.DateTimeField(null=True, blank=True)
    # Sorted by its bytes, so that keys can be found by their start in any locale.
    idempotency_key = models.TextField(db_default="", blank=True, db_collation="C")
    other_options = JsonText(db_default={}, help_text="Those with no column of their own.")
    trace = JsonText(null=True, blank=True, help_text="The headers of its submitter's trace.")

    state = models.TextField(choices=[(state.value, state.value) for state in State])
    start_at = models.DateTimeField(null=True, blank=True, help_text="When `new` ends.")
    blocked = models.BooleanField(
        db_default=False, help_text="Its parents have not ended, or are yet to be looked at."
    )
    orphaned_by = models.BigIntegerField(
        null=True, blank=True, help_text="The dependency that cancelled it."
    )
    has_parents = models.BooleanField(db_default=False, help_text="It has dependencies.")
    review_from = models.BigIntegerField(
        null=True, blank=True, help_text="Its dependencies past this id are yet to be reviewed."
    )
    # The highest priority and the earliest need among the jobs that wait for it.
    inherited_priority = models.PositiveSmallIntegerField(null=True, blank=True)
    inherited_deadline = models.DateTimeField(null=True, blank=True)
    cancel_requested = models.BooleanField(db_default=False)
    forced = models.BooleanField(db_default=False, help_text="To be tried although rejected.")
    attempts_ended = models.PositiveIntegerField(db_default=0)
    retry_counters = JsonText(db_default={})
    saved_seconds = models.FloatField(
        null=True, blank=True, help_text="The time of its attempts whose progress is saved."
    )
    reason = models.TextField(db_default="", blank=True, help_text="Why it is in this state.")
    result = JsonText(null=True, blank=True)
    error = models.TextField(db_default="", blank=True)

    created_at = models.DateTimeField(db_default=Now())
    ready_at = models.DateTimeField(null=True, blank=True, help_text="When it was first queued.")
    started_at = models.DateTimeField(null=True, blank=True, help_text="Its first start.")
    finished_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        permissions = [
            ("submit_urgent", "Can submit urgent jobs"),
            ("submit_dedicated", "Can dedicate jobs to a worker group"),
        ]
        # A full index costs two writes for each job, so most are partial.
        indexes = [
            # Lists, newest first, and a batch in order.
            models.Index(
                fields=["owner", "id"], condition=Q(owner__isnull=False), name="shunter_job_owner"
            ),
            models.Index(
                fields=["batch", "id"], condition=Q(batch__isnull=False), name="shunter_job_batch"
            ),
            models.Index(
                fields=["parent", "id"],
                condition=Q(parent__isnull=False),
                name="shunter_job_parent",
            ),
            models.Index(fields=["type", "id"], name="shunter_job_type"),
            models.Index(
                fields=["state", "id"],
                condition=~Q(state=State.SUCCEEDED.value),
                name="shunter_job_state",
            ),
            # How far a batch is, and a user's quota and counts by state.
            models.Index(
                fields=["batch", "state"],
                condition=~Q(state=State.SUCCEEDED.value) & Q(batch__isnull=False),
                name="shunter_job_batch_state",
            ),
            models.Index(
                fields=["owner", "state", "id"],
                condition=~Q(state=State.SUCCEEDED.value) & Q(owner__isnull=False),
                name="shunter_job_owner_state",
            ),
            # The dispatcher's timers.
            models.Index(
                fields=["start_at"],
                condition=_in(State.NEW) & Q(blocked=False),
                name="shunter_job_due",
            ),
            models.Index(
                fields=["expires_at"],
                condition=_in(*WAITING) & Q(expires_at__isnull=False, started_at__isnull=True),
                name="shunter_job_expiring",
            ),
            # Tasks of Celery and Django whose hooks may be yet to run.
            models.Index(
                fields=["finished_at"],
                condition=_in(State.FAILED, State.CANCELLED) & ~Q(idempotency_key=""),
                name="shunter_job_keyed_failure",
            ),
        ]
        constraints = [
            models.UniqueConstraint(
                fields=["owner", "idempotency_key"],
                condition=~Q(idempotency_key=""),
                nulls_distinct=False,
                name="shunter_job_once",
            ),
            models.CheckConstraint(
                condition=(_in(*FINAL) & Q(finished_at__isnull=False))
                | (_in(*UNFINISHED) & Q(finished_at__isnull=True)),
                name="shunter_job_finished_when_final",
            ),
        ]

    def __str__(self) -> str:
        return f"Job {self.pk}"

    @cached_property
    def options(self) -> Options:
        return msgspec.convert(self.other_options, Options)

    @property
    def is_final(self) -> bool:
        return self.state in FINAL
