"""The job types that this installation knows."""

from collections.abc import Iterable

from shunter.errors import InvalidInput
from shunter.parsing.wording import nearest
from shunter.protocol.spec import TypeSpec
from shunter_jobs.models import JobType
from shunter_jobs.queries import access
from shunter_jobs.store import lookups
from shunter_scheduler.estimates import Estimator


def find(name: str, user: access.User) -> TypeSpec:
    """A type that the user may submit. One that they may not is unknown to them."""
    if (found := lookups.job_type(name)) and access.may_submit(user, found):
        return found.spec
    if hint := nearest(name, access.types_of(user).values_list("name", flat=True)):
        fix = hint.strip()
    elif access.is_operator(user):
        fix = "Check the name, or start a worker with the module that defines it."
    else:
        fix = "Check the name, or ask an operator to grant it to you."
    raise InvalidInput(f"Unknown job type {name[:200]!r}. {fix}")


def estimator(types: Iterable[JobType]) -> Estimator:
    """With what has been learned of these types."""
    return Estimator({each.name: bytes(each.learned) for each in types if each.learned})
