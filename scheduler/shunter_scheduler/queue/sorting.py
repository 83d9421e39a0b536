"""Which lane a job belongs in: by its profile, by its deadline, and by its size if that matters."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby
from math import floor, inf, log2
from operator import attrgetter

from shunter_scheduler.fleet.needs import Estimates
from shunter_scheduler.model import Job
from shunter_scheduler.policies import Policy, least_seconds
from shunter_scheduler.queue.lanes import Lane, LaneKey, Timing

SIZE_MATTERS = 1.25  # the ratio of estimates from which a profile's jobs are told apart by size
MOST_MOVED = 8000  # jobs of one lane, at a time
PROFILE = attrgetter("profile")


class Sorter:
    def __init__(self, estimates: Estimates) -> None:
        self.sized: set[str] = set()  # types whose needs depend on size
        self._estimates = estimates

    def sort(
        self, jobs: Iterable[Job], policy: Policy, now: float, by_deadline: bool = False
    ) -> dict[LaneKey, list[Job]]:
        lanes: dict[LaneKey, list[Job]] = defaultdict(list)
        late_before = now if policy.name == "smart" else -inf
        for profile, alike in groupby(jobs, PROFILE):
            members = list(alike)
            timed = (by_deadline or policy.heeds_deadlines) and not profile.urgent
            sized = profile.type in self.sized
            if not sized and not (timed and any(j.deadline is not None for j in members)):
                lanes[profile, Timing.PLAIN, None] += members
                continue
            for job in members:
                timing = Timing.PLAIN
                if timed and job.deadline is not None:
                    if job.deadline < late_before and job.later_deadline:
                        job.deadline, job.later_deadline = job.later_deadline, None
                    timing = Timing.LATE if job.deadline < late_before else Timing.DUE
                lanes[profile, timing, _band(job.size) if sized else None].append(job)
        return lanes

    def misplaced(self, lane: Lane, policy: Policy, now: float) -> int:
        """How many jobs at its head belong in other lanes by now, up to a slice."""
        profile, timing, band = lane.key
        most = min(lane.count, MOST_MOVED)
        if band is None and profile.type in self.sized:
            return most
        if timing is Timing.DUE and policy.name == "smart":
            end = now + least_seconds(lane.need.seconds, lane.need.upper)
            return bisect_left(range(most), True, key=lambda n: (lane.at(n).deadline or 0) >= end)
        return 0

    def size_matters(self, lane: Lane) -> bool:
        if lane.need.sharing and lane.need.sharing.chunk:
            return False  # A chunk is assessed when it is made, and takes jobs of any size.
        if lane.sizes_judged == (grounds := (lane.need.version, lane.smallest, lane.largest)):
            return False
        profile = lane.profile
        small, large = (
            self._estimates.estimate(profile.type, size, profile.declared, profile.user)
            for size in (lane.smallest, lane.largest)
        )
        matters = (
            large.seconds > SIZE_MATTERS * small.seconds
            or large.memory_upper > SIZE_MATTERS * small.memory_upper
        )
        lane.sizes_judged = None if matters else grounds
        return matters


def _band(size: float) -> int:
    return floor(4 * log2(size)) if 0 < size < inf else -10_000
