"""The project that DJANGO_SETTINGS_MODULE names. This module needs no `django.setup()`."""

import hashlib
import os
import sys
from contextlib import suppress
from pathlib import Path

import django
from django.conf import settings
from django.core import checks
from django.db import OperationalError, connection

from shunter import instance
from shunter.errors import InvalidInput, Unavailable
from shunter_jobs.store import schema

NO_BROKER = (
    "Set SHUNTER_BROKER_URL, in the settings or the environment, to the amqp:// address of "
    "RabbitMQ. On a developer's machine, `manage.py shunter up` starts one."
)


def has_app() -> bool:
    """Whether the project installs Shunter. The first call reads its settings."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.insert(0, here)
    try:
        installed = settings.INSTALLED_APPS
    except Exception as error:
        raise InvalidInput(
            f"Cannot load the settings that DJANGO_SETTINGS_MODULE names: {error!r}. "
            "Run this where manage.py is, or unset that variable."
        ) from None
    return any(app.partition(".")[0] == "shunter_jobs" for app in installed)


def local_folder() -> Path:
    """Each project has its own: two dispatchers with different databases cannot share a broker."""
    name = settings.SETTINGS_MODULE or ""
    place = getattr(sys.modules.get(name), "__file__", name)
    return instance.home() / "projects" / hashlib.sha256(place.encode()).hexdigest()[:12]


def broker_url() -> str | None:
    """From the environment, else the settings, else the project's running `shunter up`."""
    name = "SHUNTER_BROKER_URL"
    url = (
        os.environ.get(name, "").strip()
        or getattr(settings, name, None)
        or instance.saved_settings(local_folder()).get(name)
    )
    return ";".join(url) if isinstance(url, list | tuple) else url  # Celery takes either form


def require_broker_url() -> str:
    if url := broker_url():
        return url
    raise Unavailable(f"Shunter has no broker. {NO_BROKER}")


def set_up() -> None:
    """Start Django, or say what keeps Shunter from running in this project."""
    django.setup()
    _refuse_errors(checks.run_checks(tags=["shunter"]))
    with suppress(OperationalError):  # The dispatcher waits for Postgres, and says so.
        _refuse_errors(checks.run_checks(tags=["shunter"], databases=["default"]))
        if schema.is_behind():
            raise InvalidInput(f"{schema.BEHIND} Run `manage.py migrate`.")
    connection.close()


def _refuse_errors(messages: list[checks.CheckMessage]) -> None:
    for message in messages:
        if message.is_serious() and not message.is_silenced():
            raise InvalidInput(f"{message.msg} {message.hint}")
