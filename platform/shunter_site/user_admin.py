"""The admin's page for users."""

from typing import Any

from django.contrib.auth import admin
from django.http import HttpRequest

from shunter_jobs.models import Batch, Job, StoredFile

_OWNED: dict[str, Any] = {"jobs": Job, "batches": Batch, "files": StoredFile}


class UserAdmin(admin.UserAdmin):  # type: ignore[type-arg]
    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        """Django would load and list a user's whole history, only to refuse."""
        refusals = [
            f"{user} has {things}; deactivate instead, by unticking “Active”."
            for user in objs
            if (things := _something_of(user))
        ]
        return ([], {}, set(), refusals) if refusals else super().get_deleted_objects(objs, request)


def _something_of(user: Any) -> str | None:
    owned = (name for name, model in _OWNED.items() if model.objects.filter(owner=user).exists())
    return next(owned, None)
