from functools import cached_property

import msgspec
from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models.functions import Now

from shunter.protocol.spec import TypeSpec
from shunter.protocol.wire import Resources, Status
from shunter_jobs.models.fields import JsonText


class JobType(models.Model):
    """As described by the newest code that a live worker has. An alias has its own row."""

    name = models.TextField(primary_key=True)
    description = JsonText(editable=False)
    is_alias = models.BooleanField(default=False, editable=False)
    public = models.BooleanField(default=False, editable=False)
    described_by = models.ForeignKey(
        "WorkerGroup",
        models.SET_NULL,
        null=True,
        blank=True,
        related_name="+",
        help_text="The group with a broker login of its own whose code may describe it.",
    )
    learned = models.BinaryField(null=True, help_text="The estimator's saved state.")
    paused = models.BooleanField(default=False, editable=False)
    users = models.ManyToManyField(
        settings.AUTH_USER_MODEL, blank=True, related_name="+", help_text="Who may submit it."
    )
    user_groups = models.ManyToManyField(
        "auth.Group", blank=True, related_name="+", help_text="Whose members may submit it."
    )

    def __str__(self) -> str:
        return self.name

    @cached_property
    def spec(self) -> TypeSpec:
        return msgspec.convert(self.description, TypeSpec)


class TypeVersion(models.Model):
    """One description that some worker has given of a type."""

    digest = models.TextField(primary_key=True)
    description = JsonText()
    first_seen_at = models.DateTimeField(db_default=Now())


class WorkerGroup(models.Model):
    name = models.TextField(primary_key=True)
    paused = models.BooleanField(default=False, editable=False)
    dedicated_only = models.BooleanField(
        db_default=False,
        default=False,
        help_text="Its workers are given no general jobs, only those dedicated to this group.",
    )

    def __str__(self) -> str:
        return self.name


class Worker(models.Model):
    """One start of a worker. The row stays, since attempts name it."""

    id = models.TextField(primary_key=True)
    name = models.TextField()
    group = models.TextField()
    other_groups = ArrayField(models.TextField(), db_default=[], help_text="It runs theirs too.")
    trusted = models.BooleanField(db_default=True, help_text="Its code may describe any type.")
    host = models.TextField()
    release = models.TextField(blank=True)
    slots = models.PositiveIntegerField()
    resources = JsonText()
    types = JsonText(help_text="Each name that it runs, with the digest of its version.")
    last_status = JsonText()
    drain_requested = models.BooleanField(default=False)
    started_at = models.DateTimeField(db_default=Now())
    seen_at = models.DateTimeField(db_default=Now())
    ended_at = models.DateTimeField(null=True, blank=True, db_index=True)
    lost = models.BooleanField(default=False, help_text="It ended without saying so.")

    def __str__(self) -> str:
        return self.name

    @property
    def groups(self) -> list[str]:
        return [self.group, *self.other_groups]

    @cached_property
    def capacity(self) -> Resources:
        return msgspec.convert(self.resources, Resources)

    @cached_property
    def status(self) -> Status:
        return msgspec.convert(self.last_status, Status, str_keys=True)

    @property
    def state(self) -> str:
        if self.ended_at:
            return "lost" if self.lost else "stopped"
        return "draining" if self.drain_requested or self.status.draining else "alive"
