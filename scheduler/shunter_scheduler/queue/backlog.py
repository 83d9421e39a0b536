"""The waiting jobs, and the filing of their lanes by weight, age, type and user."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable
from heapq import heappush
from itertools import groupby
from math import inf

from msgspec.structs import replace

from shunter_scheduler.fleet.needs import Estimates, Need, assess
from shunter_scheduler.fleet.registry import Fleet
from shunter_scheduler.model import Job, Profile
from shunter_scheduler.policies import Policy
from shunter_scheduler.queue.activity import Activity, User
from shunter_scheduler.queue.lanes import Entry, Lane, LaneKey, Timing
from shunter_scheduler.queue.limits import Limits
from shunter_scheduler.queue.lines import Line
from shunter_scheduler.queue.rejections import Rejections
from shunter_scheduler.queue.shelves import Shelves
from shunter_scheduler.queue.sorting import PROFILE, Sorter
from shunter_scheduler.queue.weighing import Weigher

_DROPPED = Lane((Profile(type=""), Timing.PLAIN, None))


class Backlog:
    def __init__(self, policy: Policy, estimates: Estimates, fleet: Fleet, limits: Limits) -> None:
        self.estimates = estimates
        self.fleet = fleet
        self.limits = limits
        self.activity = Activity()
        self.rejections = Rejections(estimates, fleet)
        self.paused: set[str] = set()
        self.lanes: dict[LaneKey, Lane] = {}
        self.by_type: dict[str, dict[Lane, None]] = {}
        self.by_user: dict[User, dict[Lane, None]] = {}
        self.lines: dict[tuple[bool, str | None], Line] = defaultdict(Line)
        self.shelves = Shelves()
        self.sorter = Sorter(estimates)
        self.weigher = Weigher(policy, estimates, fleet, self.activity, self.lines, self.by_user)
        # What is left for the upkeep to do.
        self.stale: dict[Lane, None] = {}
        self.unsorted: set[Lane] = set()  # whose jobs an earlier policy put together
        self.timers: list[tuple[float, Lane]] = []
        self.reviews: dict[str, tuple[int, float]] = {}  # the last version, and the next time
        self._needs: dict[tuple[Profile, float], Need] = {}  # of this moment, without limits
        self._needs_at = -inf

    @property
    def policy(self) -> Policy:
        return self.weigher.policy

    def admit(self, jobs: Iterable[Job], now: float, rejected: bool = False) -> list[Lane]:
        """Add the jobs that some worker could run, and reject the others."""
        passed = []
        for profile, alike in groupby(jobs, PROFILE):
            self.reviews.setdefault(profile.type, (self.estimates.version(profile.type), -inf))
            passed += self.rejections.screen(list(alike), rejected)
        return self.add(passed, now)

    def add(self, jobs: Iterable[Job], now: float, least_seconds: float = 0.0) -> list[Lane]:
        lanes = []
        for key, members in self.sorter.sort(jobs, self.policy, now + least_seconds).items():
            if (lane := self.lanes.get(key)) is None:
                lane = self.lanes[key] = Lane(key)
                self.by_type.setdefault(lane.profile.type, {})[lane] = None
                self.by_user.setdefault(lane.profile.user, {})[lane] = None
            self._unfile(lane)
            lane.add(members)
            self._file(lane, now)
            lanes.append(lane)
        return lanes

    def take(self, lane: Lane, count: int, now: float) -> list[Job]:
        self._unfile(lane)
        jobs = lane.take(count)
        self._file(lane, now)
        return jobs

    def remove(self, jobs: Iterable[Job], now: float) -> list[Job]:
        """Take out these jobs, and return those that were not here."""
        absent = []
        sorted_jobs = self.sorter.sort(jobs, self.policy, -inf, by_deadline=True)
        for (profile, timing, band), members in sorted_jobs.items():
            # A job stays where it was put until its lane is next weighed.
            timings = tuple(Timing) if timing is Timing.DUE else (timing,)
            for key in [(profile, t, b) for t in timings for b in {band, None}]:
                if members and (lane := self.lanes.get(key)):
                    self._unfile(lane)
                    members = lane.remove(members)
                    self._file(lane, now)
            absent += members
        return absent

    def charge(self, profile: Profile, need: Need, seconds: float, overdue: bool) -> None:
        """Count slot time: what is expected at the offer, and the difference at the end."""
        if line := self.lines.get((profile.urgent, profile.group)):
            turnover = max(self.activity.mean_seconds, 1e-6) * self.fleet.width
            line.starvation_guard.charge(seconds * max(need.demand.cpus, 1.0), overdue, turnover)

    def refile(self, lane: Lane, now: float) -> None:
        if lane.count:
            self._unfile(lane)
            self._file(lane, now)

    def types(self) -> list[str]:
        return list({**self.by_type, **self.rejections.held})

    def is_current(self, lane: Lane) -> bool:
        profile = lane.profile
        return lane.need.version == self._version(profile) and profile.type not in self.paused

    def line(self, profile: Profile) -> Line:
        return self.lines[profile.urgent, profile.group]

    def rank_if_back(self, job: Job, now: float) -> Entry:
        """Where a running job would stand if it were queued again."""
        (key,) = self.sorter.sort([job], self.policy, now)
        lane = Lane(key)
        lane.need = assess(job.profile, job.size, self.estimates, self.fleet)
        return self.weigher.rank(lane, job, now)[0]

    def _assess(self, profile: Profile, size: float, now: float) -> Need:
        """Lanes that differ only in their limit keys share a need, to save time and memory."""
        if profile.limit is None:
            return assess(profile, size, self.estimates, self.fleet)
        if now != self._needs_at:
            self._needs, self._needs_at = {}, now
        need = self._needs.get(key := (replace(profile, limit=None), size))
        if need is None or need.version != self._version(profile):
            need = self._needs[key] = assess(profile, size, self.estimates, self.fleet)
        return need

    def _version(self, profile: Profile) -> tuple[int, int]:
        return self.estimates.version(profile.type), self.fleet.version

    def _file(self, lane: Lane, now: float) -> None:
        profile = lane.profile
        if not lane.count:
            self._drop(lane)
            return
        head = lane.at(0)
        if not (hasattr(lane, "need") and lane.need.size == head.size and self.is_current(lane)):
            lane.need = self._assess(profile, head.size, now)
        need, sorter = lane.need, self.sorter
        if lane.band is None and lane.smallest < lane.largest and sorter.size_matters(lane):
            sorter.sized.add(profile.type)
        if (sorter.sized or lane.timing is Timing.DUE) and sorter.misplaced(lane, self.policy, now):
            self.stale[lane] = None

        line = self.line(profile)
        line.count_in(lane)

        lane.entry, lasts = self.weigher.rank(lane, head, now)
        if (at := now + max(lasts, 1e-3)) < lane.reweigh_at:
            lane.reweigh_at = at
            heappush(self.timers, (at, lane))

        if profile.urgent:
            head = lane.at(lane.count - 1)
        lane.age = head.ready_at, head.id, lane
        if not need.pools or profile.type in self.paused:
            insort(line.ages_aside, lane.age)
            if profile.limit:
                self.limits.loosen(profile.limit)
        elif profile.limit and self.limits.opens_at(profile.limit) > now:
            insort(line.ages_aside, lane.age)
            self.limits.park(lane)
        else:
            insort(line.ages, lane.age)
            self.shelves.add(lane)

    def _unfile(self, lane: Lane) -> None:
        if lane.age is None:
            return
        line = self.line(lane.profile)
        line.count_out(lane)
        ages = line.ages_aside if lane.shelf is None else line.ages
        del ages[bisect_left(ages, lane.age)]
        lane.age = None
        self.shelves.remove(lane)

    def _drop(self, lane: Lane) -> None:
        profile = lane.profile
        del self.lanes[lane.key], self.by_type[profile.type][lane], self.by_user[profile.user][lane]
        if not self.by_user[profile.user]:
            del self.by_user[profile.user]
        self.stale.pop(lane, None)
        self.unsorted.discard(lane)
        if profile.limit:
            self.limits.loosen(profile.limit)
        lane.reweigh_at = inf
        lane.entry = (*lane.entry[:4], _DROPPED)  # so that it is in no cycle, and is freed at once
        if not self.by_type[profile.type]:
            del self.by_type[profile.type]
            self.sorter.sized.discard(profile.type)
        if not self.line(profile).depth:
            del self.lines[profile.urgent, profile.group]
