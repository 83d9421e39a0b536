"""Celery tasks as jobs: `from shunter_jobs.celery import Celery`."""

from shunter_jobs.contrib.celery.app import Celery, Unsupported

__all__ = ["Celery", "Unsupported"]
