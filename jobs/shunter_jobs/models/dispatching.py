from typing import Self

from django.contrib.postgres.fields import ArrayField
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models.functions import Now

THE_ROW = 1  # the key in each table that has one row


class Change(models.Model):
    """A slice of work for the dispatcher, committed with its cause and deleted when it is done.

    Job ids commit out of order, so the dispatcher cannot find new jobs by looking past the last id.
    """

    class Kind(models.TextChoices):
        JOBS = "jobs"  # read these jobs again
        BATCHES = "batches"  # see whether these have finished
        DEPENDENCIES = "dependencies"  # review these
        INHERITANCE = "inheritance"  # give these jobs what their dependants ask
        EVENTS = "events"  # these jobs have been sent some
        MEMBERS = "members"  # settle these members of trees
        # Scans that go on from `cursors`.
        JOB_DEPENDANTS = "job_dependants"
        BATCH_DEPENDANTS = "batch_dependants"
        BATCH_MEMBERS = "batch_members"  # which inherit from their batch's dependants
        TREE_MEMBERS = "tree_members"  # likewise
        MEMBERSHIPS = "memberships"  # of jobs that have ended or been retried
        CONFIG = "config"  # read the policy, pauses and drains again
        RESET = "reset"  # forget what was learned of `type`

    kind = models.TextField(choices=Kind)
    ids = ArrayField(models.BigIntegerField(), db_default=[])
    cursors = ArrayField(models.BigIntegerField(), db_default=[])
    type = models.TextField(db_default="", blank=True)
    # How many slices of the same cause come before it. The lowest goes first, so a large write
    # delays no small one. It is null while the work waits for a lock.
    turn = models.IntegerField(db_default=0, null=True, blank=True)

    class Meta:
        indexes = [models.Index(fields=["turn", "id"], name="shunter_change_turn")]


class Leader(models.Model):
    """The lease of the one dispatcher that may write."""

    epoch = models.BigIntegerField(unique=True)
    holder = models.TextField()
    expires_at = models.DateTimeField()
    hears_broker = models.BooleanField(db_default=False)

    @classmethod
    def current(cls) -> Self | None:
        return cls.objects.filter(expires_at__gt=Now()).first()


class Snapshot(models.Model):
    """The scheduler's latest forecast, from which pages give reasons and forecasts."""

    forecast = models.BinaryField()
    taken_at = models.DateTimeField()


class Config(models.Model):
    """What an operator decides for the whole installation."""

    policy = models.TextField(default="smart")
    w1 = models.FloatField("weight of priority", default=1, validators=[MinValueValidator(0)])
    w2 = models.FloatField("weight of run time", default=1, validators=[MinValueValidator(0)])
    w3 = models.FloatField(
        "weight of time to deadline", default=1, validators=[MinValueValidator(0)]
    )
    target_wait = models.FloatField(
        null=True,
        blank=True,
        validators=[MinValueValidator(1), MaxValueValidator(10**7)],
        help_text="Seconds. The workers needed would start every job this soon. Empty: 600.",
    )
    waiting_quota = models.PositiveIntegerField(
        default=200_000, help_text="How many jobs one user may have waiting. Staff have no quota."
    )
    retention_days = models.FloatField(
        null=True,
        blank=True,
        validators=[MinValueValidator(0), MaxValueValidator(36_500)],
        help_text="Finished jobs, with their logs and files, are deleted after this. Empty: never.",
    )

    class Meta:
        verbose_name = verbose_name_plural = "configuration"

    def __str__(self) -> str:
        return "Configuration"

    @classmethod
    def current(cls) -> Self:
        return next(iter(cls.objects.raw("SELECT * FROM shunter_config")), None) or cls(pk=THE_ROW)
