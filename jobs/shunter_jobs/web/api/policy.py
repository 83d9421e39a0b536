"""The policy by which waiting jobs are ordered."""

from typing import Annotated

from django.db import transaction
from django.http import HttpResponse
from msgspec import Meta
from ninja import Router
from typing_extensions import TypedDict

from shunter.errors import InvalidInput
from shunter.parsing.wording import quote
from shunter_jobs.conf import weight_function_path
from shunter_jobs.models import Config
from shunter_jobs.queries import access
from shunter_jobs.services import control
from shunter_jobs.web.api.bodies import Body
from shunter_jobs.web.api.exchange import Request, documented, read, reply
from shunter_scheduler.policies import POLICIES

router = Router(tags=["types and workers"])


class PolicyRecord(TypedDict):
    policy: str
    weights: list[float]


class PolicyChange(Body):
    """What is left out stays. The weights are those of priority, run time and time to deadline."""

    policy: str | None = None
    weights: (
        Annotated[list[Annotated[float, Meta(ge=0)]], Meta(min_length=3, max_length=3)] | None
    ) = None


@router.get("/policy", **documented(PolicyRecord))
def get_policy(request: Request) -> HttpResponse:
    return reply(_record(Config.current()))


@router.put("/policy", **documented(PolicyRecord, PolicyChange))
def set_policy(request: Request) -> HttpResponse:
    """It applies to waiting jobs at once. For staff."""
    access.require_operator(request.auth)
    change = read(request, PolicyChange)
    names = (*POLICIES, "custom") if weight_function_path() else POLICIES
    if change.policy not in (None, *names):
        raise InvalidInput(f"There is no policy {quote(change.policy)}. Use {', '.join(names)}.")
    with transaction.atomic():
        config = Config.current()
        config.policy = change.policy or config.policy
        if change.weights:
            config.w1, config.w2, config.w3 = change.weights
            control.audit(request.auth, f"set the policy's weights to {change.weights}")
        control.configure(config, request.auth)
    return reply(_record(config))


def _record(config: Config) -> PolicyRecord:
    return PolicyRecord(policy=config.policy, weights=[config.w1, config.w2, config.w3])
