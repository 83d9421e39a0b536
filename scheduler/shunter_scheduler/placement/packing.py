"""How many jobs go to a slot in one offer."""

from collections.abc import Iterable
from math import ceil

from shunter.limits import MIB
from shunter_scheduler.estimates.values import KNOWN_AFTER
from shunter_scheduler.queue.lanes import Entry, Lane
from shunter_scheduler.queue.limits import Limits

PACK_JOBS = 1000
JOINING_JOBS = 250  # for a shared process. A grant's next report waits until its last is stored.
GRANT_BYTES = 8 * MIB  # of arguments
PACK_SECONDS = 0.05
TINY_SECONDS = 0.01
LEAST_PACK_SECONDS = 0.002  # a smaller pack costs more to send than to run


def pack_size(lane: Lane) -> int:
    need, profile = lane.need, lane.profile
    if (
        lane.count == 1
        or need.seconds > TINY_SECONDS
        or need.upper > PACK_SECONDS
        or need.samples < KNOWN_AFTER
        or not profile.packable
        or (profile.limit and profile.limit.rate)  # members start at times that nobody controls
    ):
        return 1
    seconds = max(need.seconds, 1e-9)
    free_slots = sum(pool.free_slots for pool in need.pools)
    fair_part = max(ceil(lane.count / free_slots), int(LEAST_PACK_SECONDS / seconds))
    return min(PACK_JOBS, int(PACK_SECONDS / seconds), fair_part, lane.count)


def most_at_once(lane: Lane, places: int, limits: Limits, now: float) -> int:
    """For a chunk or a shared process, whose jobs all count against their limit."""
    profile, sharing = lane.profile, lane.need.sharing
    most = min(places, lane.count, GRANT_BYTES // max(profile.argument_bytes, 1))
    if not (sharing and sharing.chunk):
        most = min(most, JOINING_JOBS)
    return max(int(min(most, limits.room(profile.limit, now))), 1) if profile.limit else most


def in_turn(lane: Lane, rivals: Iterable[Entry]) -> int:
    """How many of its jobs can go without passing a rival, where arrival alone decides."""
    counts = [
        lane.before(rival.at(0))
        for channel, *_, rival in rivals
        if rival is not lane and channel == lane.channel and rival.count
    ]
    # A rival that is before them all has had its chance.
    return min(filter(None, counts), default=lane.count)
