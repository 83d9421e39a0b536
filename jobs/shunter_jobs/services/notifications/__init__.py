"""Telling users, in the site and by email, how their work ended or that it may be late."""

from shunter_jobs.services.notifications.watches import (
    mark_read,
    seen,
    unwatch_cancelled,
    watch,
    watch_again,
)

__all__ = ["mark_read", "seen", "unwatch_cancelled", "watch", "watch_again"]
