from django.apps import AppConfig
from django.core import mail
from django.core.signals import request_started

from shunter.client import backend


class ShunterConfig(AppConfig):
    name = "shunter_jobs"
    label = "shunter"
    verbose_name = "Shunter"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from shunter_jobs import checks  # noqa: F401
        from shunter_jobs.services.backend import DjangoBackend

        backend.register(DjangoBackend())
        request_started.connect(_start_watchdog)


def _start_watchdog(**_: object) -> None:
    """With the first request, which only a web process gets, and only after it has forked."""
    request_started.disconnect(_start_watchdog)
    if not hasattr(mail, "outbox"):  # It has one while the project's tests run.
        from shunter_jobs.monitoring import watchdog

        watchdog.start()
