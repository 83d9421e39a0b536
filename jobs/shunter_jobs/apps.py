from django.apps import AppConfig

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
