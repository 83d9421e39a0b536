"""A backend for Django 6's tasks: `"BACKEND": "shunter_jobs.tasks.ShunterBackend"`."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shunter_jobs.contrib.django_tasks import ShunterBackend as ShunterBackend
else:

    def __getattr__(name: str) -> Any:
        # Celery imports the `tasks` module of every app, also where Django has no tasks.
        if name != "ShunterBackend":
            raise AttributeError(name)
        from shunter_jobs.contrib.django_tasks import ShunterBackend

        return ShunterBackend
