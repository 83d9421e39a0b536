"""What the scheduler needs to know of a stored job. Like jobs share one profile."""

from functools import lru_cache

import msgspec

from shunter import limits
from shunter.protocol.spec import Options
from shunter_jobs.models import RetryCounters
from shunter_scheduler.estimates import Declared
from shunter_scheduler.model import MOST_PREEMPTIONS, Limit, Profile

PACKABLE_INPUT_BYTES = 4 * limits.KIB  # keeps the grant of a full pack to a few megabytes


@lru_cache(maxsize=20_000)
def profile(
    type: str,
    owner: str | None,
    group: str,
    urgent: bool,
    priority: int,
    forced: bool,
    small: bool,
    options_json: str,
    setbacks_json: str,
) -> Profile:
    options = msgspec.json.decode(options_json, type=Options)
    setbacks = msgspec.json.decode(setbacks_json, type=RetryCounters)
    may_repeat = options.rerun_if_lost is not False
    limit = None
    if options.limit_key is not None and (options.concurrency or options.rate):
        limit = Limit(options.limit_key, options.concurrency, options.rate)
    return Profile(
        type=type,
        user=owner,
        group=group or None,
        urgent=urgent,
        priority=priority,
        declared=Declared(options.estimate, options.memory, options.cpus),
        resources=tuple(sorted((options.resources or {}).items())),
        limit=limit,
        preemptible=bool(options.preemptible)
        and may_repeat
        and setbacks.preemptions < MOST_PREEMPTIONS,
        packable=small and may_repeat and not setbacks.solo,
        timeout=options.timeout,
        least_memory=setbacks.least_memory,
        unfit_for=setbacks.unfit_for,
        forced=forced,
    )
