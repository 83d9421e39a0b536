"""What a worker loads in a Django project. Importing it starts Django and finds every job.

A worker takes the job types that a module holds, so this one holds them all.
"""

import os
from importlib import import_module
from typing import Any

import django
from celery import current_app
from django.apps import apps
from django.conf import settings
from django.utils.module_loading import autodiscover_modules

from shunter.errors import InvalidInput
from shunter.sdk import definition
from shunter_jobs.contrib import connections
from shunter_jobs.contrib.celery.app import Celery


def _load() -> list[definition.JobType[..., Any]]:
    django.setup()
    autodiscover_modules("jobs")
    autodiscover_modules("tasks")
    for name in os.environ.get("SHUNTER_MODULES", "").split():
        import_module(name)
    if apps.is_installed("shunter_jobs") and isinstance(current_app, Celery):
        current_app.job_types()
    connections.prepare_for_jobs()
    if site := getattr(settings, "SHUNTER_URL", None):  # Jobs' files go to and from there.
        os.environ.setdefault("SHUNTER_URL", site)
    if not definition.defined:
        raise InvalidInput(
            "the project defines no job. Put some in an app's jobs.py or tasks.py, "
            "or name the module that has them."
        )
    return list(definition.defined.values())


JOB_TYPES = _load()
