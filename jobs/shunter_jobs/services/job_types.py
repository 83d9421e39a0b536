"""Registering job types."""

from collections.abc import Iterable

from shunter.protocol.spec import TypeSpec
from shunter_jobs.models import JobType


def _rows(specs: Iterable[TypeSpec]) -> list[JobType]:
    rows = {
        name: JobType(name=name, description=spec, is_alias=name != spec.name, public=spec.public)
        for spec in specs
        for name in (*spec.aliases, spec.name)
    }
    return list(rows.values())


def register(specs: list[TypeSpec]) -> None:
    """Take these descriptions as the current ones. A renamed type keeps who may submit it."""
    JobType.objects.bulk_create(
        _rows(specs),
        update_conflicts=True,
        unique_fields=["name"],
        update_fields=["description", "public"],
    )
    for spec in specs:
        if spec.aliases:
            former_names = JobType.objects.filter(name__in=spec.aliases, is_alias=False)
            renamed = JobType.objects.get(name=spec.name)
            for former in former_names:
                renamed.users.add(*former.users.all())
                renamed.user_groups.add(*former.user_groups.all())
            former_names.update(is_alias=True)
    JobType.objects.filter(name__in=[spec.name for spec in specs]).update(is_alias=False)
