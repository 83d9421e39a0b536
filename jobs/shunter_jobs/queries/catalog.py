"""The job types that this installation knows."""

import difflib
from collections.abc import Iterable

from shunter.errors import InvalidInput
from shunter.protocol.spec import TypeSpec
from shunter_jobs.models import JobType
from shunter_jobs.queries import access
from shunter_scheduler.estimates import Estimator


def _rows(specs: Iterable[TypeSpec]) -> list[JobType]:
    rows = {
        name: JobType(name=name, description=spec, is_alias=name != spec.name, public=spec.public)
        for spec in specs
        for name in (*spec.aliases, spec.name)
    }
    return list(rows.values())


def announce(specs: list[TypeSpec]) -> None:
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


def find(name: str, user: access.User) -> TypeSpec:
    """A type that the user may submit. One that they may not is unknown to them."""
    # Every submission comes here, and SQL takes a fraction of the ORM's time.
    query = "SELECT name, description, public FROM shunter_jobtype WHERE name = %s"
    for found in () if "\0" in name else JobType.objects.raw(query, [name]):
        if access.may_submit(user, found):
            return found.spec
    types = access.types_of(user)
    near = difflib.get_close_matches(name, types.values_list("name", flat=True), n=1)
    if near:
        fix = f"Did you mean {near[0]!r}?"
    elif access.is_operator(user):
        fix = "Check the name, or start a worker with the module that defines it."
    else:
        fix = "Check the name, or ask an operator to grant it to you."
    raise InvalidInput(f"Unknown job type {name[:200]!r}. {fix}")


def estimator(types: Iterable[JobType]) -> Estimator:
    """With what has been learned of these types."""
    return Estimator({each.name: bytes(each.learned) for each in types if each.learned})
