"""The operator's admin. Its actions go through `control`, as those of the API do."""

from shunter_jobs.web.admin import accounts, configuration, fleet, jobs, records, schedules

__all__ = ["accounts", "configuration", "fleet", "jobs", "records", "schedules"]
