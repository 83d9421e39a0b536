from typing import ClassVar

from django.conf import settings
from django.db import models


class Identity(models.Model):
    """Who a user is at the provider. Names and addresses change, and the subject does not."""

    # No constraint, so that users can still be deleted after this app is switched off.
    user = models.OneToOneField(
        settings.AUTH_USER_MODEL,
        models.CASCADE,
        primary_key=True,
        db_constraint=False,
        related_name="+",
    )
    issuer = models.TextField()
    subject = models.TextField()
    groups = models.JSONField(default=list, help_text="As the provider last named them.")

    objects: ClassVar[models.Manager["Identity"]] = models.Manager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["issuer", "subject"], name="oidc_subject")]

    def __str__(self) -> str:
        return f"{self.subject} at {self.issuer}"
