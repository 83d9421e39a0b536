"""Operators' decisions, as the scheduler takes them."""

import logging
from collections.abc import Callable
from math import inf, isnan

from shunter.errors import InvalidInput
from shunter.parsing.wording import storable
from shunter_jobs import conf
from shunter_jobs.dispatcher.bookkeeping import Bookkeeper
from shunter_jobs.models import Alert, Config, JobType, WorkerGroup
from shunter_scheduler.forecast.scaling import TARGET_WAIT
from shunter_scheduler.policies import Candidate, Policy
from shunter_scheduler.scheduler import Scheduler

log = logging.getLogger(__name__)

_SUBJECT = "the weight function"


class Configuration:
    def __init__(self, bookkeeper: Bookkeeper) -> None:
        self._bookkeeper = bookkeeper
        self._function: Callable[[Candidate], float] | None = None
        self._logged: set[tuple[str, type]] = set()

    def apply(self, scheduler: Scheduler, now: float) -> None:
        config = Config.current()
        scheduler.set_policy(self._policy(config), now)
        scheduler.target_wait = config.target_wait or TARGET_WAIT
        groups = list(WorkerGroup.objects.all())
        scheduler.set_paused(
            set(JobType.objects.filter(paused=True).values_list("name", flat=True)),
            {group.name for group in groups if group.paused},
            now,
        )
        scheduler.set_dedicated_only({group.name for group in groups if group.dedicated_only}, now)

    def _policy(self, config: Config) -> Policy:
        if config.policy != "custom":
            return Policy(name=config.policy, w1=config.w1, w2=config.w2, w3=config.w3)
        try:
            self._function = conf.weight_function()
        except InvalidInput as error:
            message = f"{error} Until then, the policy is smart."
            log.error("%s", message)
            self._bookkeeper.alert(Alert.Kind.FAILURE, _SUBJECT, message)
            return Policy()
        return Policy(name="custom", function=self._weigh)

    def _weigh(self, job: Candidate) -> float:
        assert self._function
        try:
            if isnan(weight := float(self._function(job))):
                raise ValueError("it returned NaN")
        except (Exception, SystemExit) as error:
            cause = storable(f"{type(error).__name__}: {error}", 300)
            message = (
                f"The weight function failed for a job of {job.type}, which goes last: {cause}"
            )
            self._bookkeeper.alert(Alert.Kind.FAILURE, _SUBJECT, message)
            if (job.type, type(error)) not in self._logged:
                self._logged.add((job.type, type(error)))
                log.exception("%s", message)
            return -inf
        return weight
