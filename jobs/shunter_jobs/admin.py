"""Where Django's autodiscovery finds the admin."""

from shunter_jobs.web import admin  # noqa: F401
