"""Telling users, in the site and by email, how their work ended or that it may be late."""

from shunter_jobs.notifications.watches import seen, watch

__all__ = ["seen", "watch"]
