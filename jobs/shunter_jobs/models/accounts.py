import hashlib
import secrets
from typing import Any

from django.conf import settings
from django.contrib.auth import get_user_model
from django.contrib.postgres.indexes import GistIndex
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import connection, models
from django.db.models.functions import Now

from shunter_jobs.models.fields import IdRanges


def _priority_cap(help_text: str) -> "models.PositiveSmallIntegerField[int | None, int | None]":
    return models.PositiveSmallIntegerField(
        null=True,
        blank=True,
        validators=[MinValueValidator(1), MaxValueValidator(10)],
        help_text=help_text,
    )


class Account(models.Model):
    """What Shunter keeps about a user, whatever the project's user model is."""

    user = models.OneToOneField(
        settings.AUTH_USER_MODEL, models.CASCADE, primary_key=True, related_name="shunter_account"
    )
    time_zone = models.CharField(max_length=64, blank=True, help_text="Empty: the site's.")
    waiting_quota = models.PositiveIntegerField(
        null=True, blank=True, help_text="Empty: that of their groups, else the configuration's."
    )
    priority_cap = _priority_cap("Their jobs' highest priority. Empty: that of their groups.")

    def __str__(self) -> str:
        return str(self.user)


class GroupQuota(models.Model):
    group = models.OneToOneField("auth.Group", models.CASCADE, primary_key=True, related_name="+")
    waiting_quota = models.PositiveIntegerField(
        null=True,
        blank=True,
        help_text="How many jobs each member may have waiting. The largest of their groups' holds.",
    )
    priority_cap = _priority_cap("Members' highest priority. The largest of their groups' holds.")

    def __str__(self) -> str:
        return str(self.group)


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class Token(models.Model):
    """An API token. Only its hash is kept, and deleting the row revokes it."""

    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    name = models.CharField(max_length=100)
    digest = models.CharField(max_length=64, unique=True, editable=False)
    created_at = models.DateTimeField(db_default=Now(), editable=False)

    def __str__(self) -> str:
        return self.name

    @classmethod
    def issue(cls, user: Any, name: str) -> str:
        secret = f"shunter_{secrets.token_urlsafe(32)}"
        cls.objects.create(user=user, name=name, digest=_digest(secret))
        return secret

    @classmethod
    def user_of(cls, secret: str) -> Any | None:
        """In SQL, which spares each request of the API the ORM's building of the query."""
        model, quoted = get_user_model(), connection.ops.quote_name
        users = model._base_manager.raw(
            f"""
            SELECT * FROM {quoted(model._meta.db_table)} WHERE {quoted(str(model._meta.pk.column))}
                = (SELECT user_id FROM shunter_token WHERE digest = %s)
            """,
            [_digest(secret)],
        )
        return next((user for user in users if user.is_active), None)


class AuditRecord(models.Model):
    """Who did what. It holds the user's name, so it outlives the user."""

    at = models.DateTimeField(db_default=Now())
    who = models.TextField()
    what = models.TextField()
    jobs = IdRanges(null=True, blank=True, help_text="Those that it changed.")

    class Meta:
        indexes = [GistIndex(fields=["jobs"], name="shunter_audit_jobs")]

    def __str__(self) -> str:
        return f"{self.who} {self.what}"
