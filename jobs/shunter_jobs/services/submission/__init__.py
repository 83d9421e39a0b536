"""The one way in, for forms, uploads, the API, Python, schedules and jobs that submit jobs.

preparation  checks a submission, and turns it into rows
parents      checks and stores what those jobs wait for
intake       stores the rows, with their keys, files, notifications and quota
children     the same for all that one attempt submitted
"""

from shunter_jobs.services.submission.intake import submit, submit_batch, submit_each, submit_many

__all__ = ["submit", "submit_batch", "submit_each", "submit_many"]
