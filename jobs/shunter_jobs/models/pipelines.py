from django.conf import settings
from django.db import models
from django.db.models import Q

from shunter_jobs.models.fields import UNCHECKED, JsonText
from shunter_jobs.models.jobs import Batch, Job


class Dependency(models.Model):
    """A job waits for one parent, which is a job, a tree or a batch. Ids keep `after`'s order."""

    job = models.ForeignKey(Job, models.DO_NOTHING, related_name="dependencies", **UNCHECKED)
    parent = models.ForeignKey(
        Job, models.DO_NOTHING, null=True, blank=True, related_name="dependants", **UNCHECKED
    )
    parent_batch = models.ForeignKey(
        Batch, models.DO_NOTHING, null=True, blank=True, related_name="dependants", **UNCHECKED
    )
    tree = models.BooleanField(db_default=False, help_text="With all `parent`'s descendants.")
    must_succeed = models.BooleanField()
    step = models.BigIntegerField(
        null=True, blank=True, help_text="The wait of a durable job that it lasts for."
    )
    open = models.BooleanField(db_default=True, help_text="The job still waits for this parent.")
    # What the parent inherits while the dependency is open.
    priority = models.PositiveSmallIntegerField(null=True, blank=True)
    needed_by = models.DateTimeField(null=True, blank=True)

    class Meta:
        verbose_name_plural = "dependencies"
        indexes = [
            models.Index(fields=["job", "id"], name="shunter_dependency_job"),
            models.Index(fields=["job"], condition=Q(open=True), name="shunter_dependency_open"),
            models.Index(
                fields=["parent", "id"],
                condition=Q(parent__isnull=False),
                name="shunter_dependency_parent",
            ),
            models.Index(
                fields=["parent_batch", "id"],
                condition=Q(parent_batch__isnull=False),
                name="shunter_dependency_batch",
            ),
            models.Index(
                fields=["needed_by"],
                condition=Q(open=True, needed_by__isnull=False),
                name="shunter_dependency_needed",
            ),
            # The most that a parent's dependants ask of it.
            *(
                models.Index(
                    fields=[parent, asked],
                    condition=Q(
                        open=True, **{f"{each}__isnull": False for each in (parent, asked)}
                    ),
                    name=f"shunter_{parent}_{asked}",
                )
                for parent in ("parent", "parent_batch")
                for asked in ("priority", "needed_by")
            ),
            *(
                models.Index(
                    fields=["parent", asked],
                    condition=Q(open=True, tree=True),
                    name=f"shunter_tree_{asked}",
                )
                for asked in ("priority", "needed_by")
            ),
        ]


class TreeMember(models.Model):
    """A job in a tree that some job waits for. `store.tree_members` keeps these."""

    root = models.ForeignKey(Job, models.DO_NOTHING, related_name="+", **UNCHECKED)
    job = models.ForeignKey(Job, models.DO_NOTHING, related_name="+", **UNCHECKED)
    open = models.BooleanField(db_default=True, help_text="It, or a child of it, is yet to come.")
    failed = models.BooleanField(db_default=False, help_text="Or was cancelled.")
    last_child = models.BigIntegerField(db_default=0, help_text="The last that is a member too.")

    class Meta:
        indexes = [
            models.Index(fields=["root", "id"], name="shunter_member_root"),
            models.Index(fields=["job", "id"], name="shunter_member_job"),
            models.Index(fields=["root"], condition=Q(open=True), name="shunter_member_open"),
            models.Index(fields=["root"], condition=Q(failed=True), name="shunter_member_failed"),
        ]
        constraints = [models.UniqueConstraint(fields=["root", "job"], name="shunter_member_once")]


class UniqueKey(models.Model):
    """The last job that took a `unique` key. `store.unique_keys` says whether it still holds it."""

    digest = models.TextField(primary_key=True, db_collation="C")
    job = models.ForeignKey(Job, models.DO_NOTHING, null=True, related_name="+", **UNCHECKED)

    class Meta:
        indexes = [models.Index(fields=["job"], name="shunter_uniquekey_job")]


class StandIn(models.Model):
    """A row that a batch was given and left out, because this job held its key."""

    batch = models.ForeignKey(Batch, models.CASCADE, related_name="stand_ins", db_index=False)
    row = models.PositiveIntegerField(help_text="Counts from 0.")
    job = models.ForeignKey(Job, models.DO_NOTHING, related_name="+", **UNCHECKED)

    class Meta:
        indexes = [
            models.Index(fields=["batch", "id"], name="shunter_standin_batch"),
            models.Index(fields=["job"], name="shunter_standin_job"),
        ]


class Schedule(models.Model):
    name = models.CharField(max_length=200, unique=True)
    cron = models.CharField(max_length=200, help_text='As in crontab: "30 6 * * MON-FRI".')
    time_zone = models.CharField(max_length=64, blank=True, help_text="Empty: the site's.")
    type = models.TextField()
    args = JsonText(default=dict)
    options = JsonText(default=dict)
    owner = models.ForeignKey(
        settings.AUTH_USER_MODEL,
        models.PROTECT,
        null=True,
        blank=True,
        related_name="+",
        help_text="Whose jobs its runs are.",
    )
    paused = models.BooleanField(default=False)
    from_code = models.BooleanField(default=False, editable=False)
    next_at = models.DateTimeField("next run", null=True, editable=False, db_index=True)
    last_at = models.DateTimeField("last run", null=True, editable=False)
    last_job = models.ForeignKey(
        Job, models.DO_NOTHING, null=True, editable=False, related_name="+", **UNCHECKED
    )
    problem = models.TextField(blank=True, editable=False, help_text="Why it does not run.")

    def __str__(self) -> str:
        return self.name
