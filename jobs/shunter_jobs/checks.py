"""System checks: what a project that installs the app still lacks."""

import sys
from collections.abc import Sequence
from typing import Any

from django.apps import apps
from django.conf import settings
from django.contrib.auth import get_user_model
from django.core.checks import CheckMessage, Error, Warning, register
from django.db import connection, router
from django.template import TemplateDoesNotExist
from django.template.loader import get_template
from django.urls import NoReverseMatch, reverse

from shunter.errors import InvalidInput
from shunter_jobs import conf
from shunter_jobs.contrib import project
from shunter_jobs.models import Job

OLDEST_POSTGRES = 15  # Idempotency keys need NULLS NOT DISTINCT.

_APPS = (
    "django.contrib.auth",
    "django.contrib.messages",
    "django.contrib.postgres",
    "django.contrib.sessions",
    "ninja",
)
_BROKER_SCHEMES = ("amqp://", "amqps://", "pyamqp://")
_USER_ATTRIBUTES = ("is_active", "is_staff", "groups", "has_perm")


@register("shunter")
def check_database(databases: Sequence[str] | None = None, **_: Any) -> list[CheckMessage]:
    if connection.vendor != "postgresql":
        problem = f"Shunter needs Postgres, and the default database is {connection.display_name}."
        hint = "Set its ENGINE to django.db.backends.postgresql."
        return [Error(problem, hint, id="shunter.E001")]
    if {router.db_for_read(Job), router.db_for_write(Job)} != {"default"}:
        problem = "A database router sends Shunter's models away from the default database."
        hint = 'Have it return "default" for the app label "shunter".'
        return [Error(problem, hint, id="shunter.E002")]
    if "default" in (databases or ()):
        major = connection.get_database_version()[0]
        if major < OLDEST_POSTGRES:
            problem = f"Shunter needs Postgres {OLDEST_POSTGRES} or newer, and this is {major}."
            return [Error(problem, "Upgrade the server.", id="shunter.E003")]
    return []


@register("shunter")
def check_settings(**_: Any) -> list[CheckMessage]:
    found: list[CheckMessage] = []
    if missing := [app for app in _APPS if not apps.is_installed(app)]:
        problem = f"Shunter needs {', '.join(missing)}."
        found.append(Error(problem, "Add each to INSTALLED_APPS.", id="shunter.E004"))
    if not settings.USE_TZ:
        problem = "Shunter needs times that have a zone."
        found.append(Error(problem, "Set USE_TZ = True.", id="shunter.E005"))
    if lacking := [name for name in _USER_ATTRIBUTES if not hasattr(get_user_model(), name)]:
        problem = f"Shunter needs the user model to have {', '.join(lacking)}."
        hint = "Derive it from AbstractUser, or add PermissionsMixin and an is_staff field."
        found.append(Error(problem, hint, id="shunter.E006"))
    try:
        conf.lost_after()
    except InvalidInput as error:
        found.append(Error(str(error), "Correct it, or leave it unset.", id="shunter.E007"))
    try:
        if conf.weight_function_path():
            conf.weight_function()
    except InvalidInput as error:
        found.append(Warning(str(error), "Until then, custom means smart.", id="shunter.W004"))
    if not (project.broker_url() or "").startswith(_BROKER_SCHEMES):
        problem = "Shunter has no broker, or it is not RabbitMQ, so jobs will wait."
        found.append(Warning(problem, project.NO_BROKER, id="shunter.W001"))
    return found


@register("shunter")
def check_pages(**_: Any) -> list[CheckMessage]:
    try:
        reverse("shunter:jobs")
        get_template("shunter/base.html")
    except NoReverseMatch:
        problem = "Shunter's pages and API have no address."
        hint = 'Add path("jobs/", include("shunter_jobs.urls")) to urlpatterns.'
        return [Warning(problem, hint, id="shunter.W002")]
    except TemplateDoesNotExist:
        problem = "Shunter's templates cannot be found."
        hint = 'In TEMPLATES, give a DjangoTemplates backend "APP_DIRS": True.'
        return [Warning(problem, hint, id="shunter.W003")]
    return []


@register("shunter")
def check_celery(**_: Any) -> list[CheckMessage]:
    # Most projects have no use for Celery's modules.
    if "shunter_jobs.contrib.celery.app" not in sys.modules:
        return []
    from celery import current_app

    from shunter_jobs.contrib.celery import lifecycle
    from shunter_jobs.contrib.celery.app import Celery

    found = lifecycle.ignored(current_app) if isinstance(current_app, Celery) else ()
    return [Warning(problem, hint, id=lifecycle.CHECK_ID) for problem, hint in found]
