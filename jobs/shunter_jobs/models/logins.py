from django.db import models


class Throttle(models.Model):
    """Recent tries at one password, or recent requests to reset it."""

    key = models.TextField(primary_key=True, help_text="A keyed hash: people mistype passwords.")
    tries = models.PositiveIntegerField()
    ends_at = models.DateTimeField(db_index=True)
