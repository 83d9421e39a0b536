"""The cases in which the heaviest job lets another have the room first."""

from collections.abc import Container
from itertools import islice

from shunter_scheduler.fleet.machines import Pool
from shunter_scheduler.fleet.needs import width
from shunter_scheduler.policies import HEAVY, planned_seconds
from shunter_scheduler.queue.backlog import Backlog
from shunter_scheduler.queue.lanes import Lane

SEARCHED = 12  # users or shelves, and lanes of each
FLOOD = 10  # equal jobs


def needier(backlog: Backlog, lane: Lane, pool: Pool, tried: Container[Lane]) -> Lane | None:
    """A waiting job that needs this strong pool, if a weaker one would do for `lane`."""
    pools = lane.need.pools
    if pools[0] is pool or backlog.policy.name == "fifo":
        return None
    for channel, *_, other in backlog.shelves.front:
        if (
            other.need.scarce
            and channel == lane.channel
            and pool in other.need.pools
            and len(other.need.pools) < len(pools)
            and pools[0] not in other.need.pools
            and other not in tried
        ):
            return other
    return None


def buried(backlog: Backlog, lane: Lane, tried: Container[Lane], now: float) -> Lane | None:
    """Under `smart`, a job that would otherwise wait for a whole flood of lighter work."""
    if backlog.policy.name != "smart" or lane.profile.urgent:
        return None
    found = [*_shut_out(backlog, lane), *_more_important(backlog, lane, now)]
    rivals = [o for o in found if o.shelf and o.channel == lane.channel and o not in tried]
    return min(rivals, key=lambda other: other.entry) if rivals else None


def _shut_out(backlog: Backlog, lane: Lane) -> list[Lane]:
    """Other users' jobs of no lower priority, if this job's user has had every slot."""
    user, priority = lane.profile.user, lane.profile.priority
    if len(backlog.by_user) < 2 or lane.weight > HEAVY or not backlog.activity.monopolises(user):
        return []
    return [
        other
        for each, lanes in islice(backlog.by_user.items(), SEARCHED)
        if each != user
        for other in islice(lanes, SEARCHED)
        if other.profile.priority >= priority
    ]


def _more_important(backlog: Backlog, lane: Lane, now: float) -> list[Lane]:
    """Jobs of higher priority that outweigh this lane if it is taken as one long job."""
    if lane.count < FLOOD:
        return []
    priority = lane.profile.priority
    higher = [
        entry[-1]
        for first in backlog.shelves.front[:SEARCHED]
        for entry in (first[-1].shelf or [])[:SEARCHED]
        if entry[-1].profile.priority > priority
    ]
    if not higher:
        return []
    drain = lane.work / width(lane.need)
    if lane.weight > HEAVY:  # its deadlines give way only to what hardly delays them
        drain /= 100
    return [
        other
        for other in higher
        if other.need.seconds * priority < drain * other.profile.priority
        and planned_seconds(backlog.weigher.candidate(other, other.at(0), now)) * priority
        < drain * other.profile.priority
    ]
