"""The waiting jobs, in lanes, and the lanes in the order of the policy."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Collection, Iterable
from heapq import heapify, heappop, heappush
from itertools import groupby
from math import floor, inf, log2
from operator import attrgetter

from msgspec.structs import replace

from shunter_scheduler.estimates.spread import Spread
from shunter_scheduler.fleet.needs import Estimates, Need, assess, width
from shunter_scheduler.fleet.registry import Fleet
from shunter_scheduler.model import Job, Profile
from shunter_scheduler.policies import Candidate, Policy, least_seconds, weigh
from shunter_scheduler.queue.activity import Activity, User
from shunter_scheduler.queue.lanes import Entry, Lane, LaneKey, Timing
from shunter_scheduler.queue.limits import Limits
from shunter_scheduler.queue.lines import URGENT, Line, channel_of
from shunter_scheduler.queue.rejections import Rejections

SLICE = 1000  # lanes weighed again, or jobs screened, in one decision
MANY_LANES = 10_000  # past which filing one takes longer, so that fewer make a slice
FEW_LANES = 64
REVIEW_PAUSE = 2e-4  # seconds for each lane, so that a restless estimate cannot take all the CPU
SIZE_MATTERS = 1.25  # the ratio of estimates from which a profile's jobs are told apart by size
LEAD_ENDS = 1.5  # runs whose end a job at the front may have to wait for
# The delay that any job should bear, as a multiple of the wait under first in, first out.
BACKLOGS = 1.3
YIELDING_BACKLOGS = 2.0
LONG_RUNS = 3  # in a row: the least that this wait is taken to be, where jobs yield
PROFILE = attrgetter("profile")

_DROPPED = Lane((Profile(type=""), Timing.PLAIN, None))


def _band(size: float) -> int:
    return floor(4 * log2(size)) if 0 < size < inf else -10_000


class Backlog:
    """Lanes of one shape share a shelf, so one failed fit passes over all of them."""

    def __init__(self, policy: Policy, estimates: Estimates, fleet: Fleet, limits: Limits) -> None:
        self.policy = policy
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
        self.front: list[Entry] = []  # the first of each shelf, in order
        self.stale: dict[Lane, None] = {}
        self._shelves: dict[tuple[object, ...], list[Entry]] = {}
        self._sized: set[str] = set()  # types whose needs depend on size
        self._unsorted: set[Lane] = set()  # whose jobs an earlier policy put together
        self._needs: dict[tuple[Profile, float], Need] = {}  # of this moment, without limits
        self._needs_at = -inf
        self._fleet_version = 0
        self._reviews: dict[str, tuple[int, float]] = {}  # the last version, and the next time
        self._paid = 0  # offers since many lanes were last weighed again at once
        self._timers: list[tuple[float, Lane]] = []

    def admit(self, jobs: Iterable[Job], now: float, rejected: bool = False) -> list[Lane]:
        """Add the jobs that some worker could run, and reject the others."""
        passed = []
        for profile, alike in groupby(jobs, PROFILE):
            self._reviews.setdefault(profile.type, (self.estimates.version(profile.type), -inf))
            passed += self.rejections.screen(list(alike), rejected)
        return self.add(passed, now)

    def add(self, jobs: Iterable[Job], now: float, least_seconds: float = 0.0) -> list[Lane]:
        lanes = []
        for key, members in self._sort(jobs, now + least_seconds).items():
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
        for (profile, timing, band), members in self._sort(jobs, -inf, by_deadline=True).items():
            # A job stays where it was put until its lane is next weighed.
            timings = tuple(Timing) if timing is Timing.DUE else (timing,)
            for key in [(profile, t, b) for t in timings for b in {band, None}]:
                if members and (lane := self.lanes.get(key)):
                    self._unfile(lane)
                    members = lane.remove(members)
                    self._file(lane, now)
            absent += members
        return absent

    def set_policy(self, policy: Policy, now: float) -> None:
        old, self.policy = self.policy, policy
        if old.heeds_deadlines != policy.heeds_deadlines or "smart" in (old.name, policy.name):
            self._unsorted.update(self.lanes.values())
        self.renew(self.lanes.values(), now)

    def renew(self, lanes: Collection[Lane], now: float) -> None:
        """File these lanes again: a slice now, and the rest in later decisions, oldest first."""
        self.stale.update(dict.fromkeys(reversed(list(lanes))))
        self._refresh_stale(now)

    def charge(self, profile: Profile, need: Need, seconds: float, overdue: bool) -> None:
        """Count slot time: what is expected at the offer, and the difference at the end."""
        if line := self.lines.get((profile.urgent, profile.group)):
            turnover = max(self.activity.mean_seconds, 1e-6) * self.fleet.width
            line.starvation_guard.charge(seconds * max(need.demand.cpus, 1.0), overdue, turnover)

    def count_offer(self, user: User, now: float) -> list[Lane]:
        """Returns the lanes whose weights it has changed."""
        self._paid += 1
        changed = []
        for each in self.activity.allocation(user):
            lanes = self.by_user.get(each, {})
            if self._may_reweigh(lanes) and self.activity.publish_share(each):
                changed += self._reweigh(lanes, now)
        return changed

    def check_overrun(self, type: str, seconds: float, now: float) -> list[Lane]:
        """Returns the lanes whose weights it has changed."""
        lanes = self.by_type.get(type, {})
        if self._may_reweigh(lanes) and self.activity.publish_overrun(type, seconds, now):
            return self._reweigh(lanes, now)
        return []

    def _may_reweigh(self, lanes: dict[Lane, None]) -> bool:
        """The more lanes there are, the more runs must pay for weighing them all again."""
        return len(lanes) <= FEW_LANES + self._paid

    def _reweigh(self, lanes: dict[Lane, None], now: float) -> list[Lane]:
        if self.policy.name not in ("smart", "custom"):
            return []
        if len(lanes) > FEW_LANES:
            self._paid = 0
            self.stale.update(lanes)
            return []
        for lane in lanes:
            self.refile(lane, now)
        return list(lanes)

    def refile(self, lane: Lane, now: float) -> None:
        if lane.count:
            self._unfile(lane)
            self._file(lane, now)

    def types(self) -> list[str]:
        return list({**self.by_type, **self.rejections.held})

    def check_estimate(self, type: str, now: float) -> bool:
        """Have the type's lanes weighed again if its estimate has moved, and say whether it has."""
        version = self.estimates.version(type)
        reviewed, not_before = self._reviews.get(type, (None, -inf))
        if version == reviewed or now < not_before:
            return False
        lanes = len(self.by_type.get(type, ())) + len(self.rejections.held.get(type, ()))
        self._reviews[type] = version, now + REVIEW_PAUSE * lanes if lanes > FEW_LANES else -inf
        self._review(type)
        return True

    def _review(self, type: str) -> None:
        self.rejections.screen_again(type)
        self.stale.update(self.by_type.get(type, ()))

    def refresh(self, now: float) -> None:
        """Weigh again a slice of the lanes whose weights time or new estimates have changed."""
        if self._fleet_version != self.fleet.version:
            self._fleet_version = self.fleet.version
            for type in self.types():
                self._review(type)
        timers = self._timers
        for _ in range(self.slice):
            if not timers or timers[0][0] > now:
                break
            at, lane = heappop(timers)
            if lane.reweigh_at == at:
                lane.reweigh_at = inf
                self.refile(lane, now)
        self._refresh_stale(now)
        for jobs, rejected in self.rejections.take_unscreened(SLICE):
            self.admit(jobs, now, rejected)
        if len(timers) > 2 * len(self.lanes) + SLICE:
            timers[:] = [(at, lane) for at, lane in timers if lane.reweigh_at == at]
            heapify(timers)

    def _refresh_stale(self, now: float) -> None:
        budget = self.slice
        while self.stale and budget > 0:
            lane = self.stale.popitem()[0]
            misplaced = lane.count if lane in self._unsorted else self._misplaced(lane, now)
            if self.rejections.threatens(lane.profile, lane.largest):
                self.rejections.screen_later(self.take(lane, lane.count, now))
            elif misplaced:
                sized = self._sized & {lane.profile.type}
                jobs = self.take(lane, misplaced, now)
                self._sized |= sized  # forgotten if those were the type's last jobs
                self.add(jobs, now, least_seconds(lane.need.seconds, lane.need.upper))
            else:
                self.refile(lane, now)
            budget -= 1 + misplaced // 8

    @property
    def slice(self) -> int:
        return max(SLICE * MANY_LANES // max(len(self.lanes), MANY_LANES), 20)

    @property
    def behind(self) -> bool:
        return bool(self.stale or self.rejections.unscreened)

    @property
    def reweigh_at(self) -> float:
        return -inf if self.behind else self._timers[0][0] if self._timers else inf

    def is_current(self, lane: Lane) -> bool:
        profile = lane.profile
        return lane.need.version == self._version(profile) and profile.type not in self.paused

    def line(self, profile: Profile) -> Line:
        return self.lines[profile.urgent, profile.group]

    def candidate(self, lane: Lane, job: Job, now: float) -> Candidate:
        profile, need = lane.profile, lane.need
        left, lead = None, 0.0
        if job.deadline is not None and not self._overreaches(lane, now):
            left = job.deadline - now
            lead = self._lead(lane, job.deadline)
        return Candidate(
            profile.type,
            profile.user,
            profile.priority,
            need.seconds,
            need.upper,
            need.demand.cpus,
            need.demand.memory,
            now - job.ready_at,
            left,
            self.activity.shares.get(profile.user, 0.0),
            self.activity.overruns.get(profile.type, 0.0),
            lead,
            self.activity.mean_seconds or need.seconds,
            need.gittins_seconds,
        )

    def running_candidate(
        self, job: Job, need: Need, spread: Spread, age: float, now: float
    ) -> Candidate:
        """A job that has had `age` seconds of work, weighed by what remains of it."""
        profile = job.profile
        gittins_seconds, seconds = spread.remaining(age)
        line = self.lines.get((profile.urgent, profile.group))
        recent = line.starvation_guard.bearable if line else 0.0
        return Candidate(
            profile.type,
            profile.user,
            profile.priority,
            seconds,
            inf,  # it may end at any moment, so its deadline is within reach until it passes
            need.demand.cpus,
            need.demand.memory,
            now - job.ready_at,
            None if job.deadline is None else job.deadline - now,
            self.activity.shares.get(profile.user, 0.0),
            usual=self.activity.mean_seconds or need.seconds,
            gittins_seconds=gittins_seconds,
            bearable=max(recent, self.bearable_delay(line, yields=True)),
            age=age,
        )

    def bearable_delay(self, line: Line | None, *, yields: bool) -> float:
        backlog = line.load / (self.fleet.width or 1) if line else 0.0
        if not yields:
            return BACKLOGS * backlog
        return YIELDING_BACKLOGS * max(backlog, LONG_RUNS * self.activity.holding_seconds)

    def rank(self, lane: Lane, job: Job, now: float) -> tuple[Entry, float]:
        """Where the job stands in the order, and for how many seconds that holds."""
        if lane.profile.urgent:
            return (URGENT, 0.0, -job.ready_at, -job.id, lane), inf
        weight, lasts = weigh(self.policy, self.candidate(lane, job, now), now)
        return (channel_of(lane.profile), -weight, job.ready_at, job.id, lane), lasts

    def rank_if_back(self, job: Job, now: float) -> Entry:
        """Where a running job would stand if it were queued again."""
        (key,) = self._sort([job], now)
        lane = Lane(key)
        lane.need = assess(job.profile, job.size, self.estimates, self.fleet)
        return self.rank(lane, job, now)[0]

    def _overreaches(self, lane: Lane, now: float) -> bool:
        """Whether other users wait, and the whole fleet could not meet this lane's deadlines."""
        if self.policy.name != "smart" or lane.timing is not Timing.DUE or len(self.by_user) < 2:
            return False
        turns = lane.count / width(lane.need)
        if turns <= 1 or not lane.need.samples:
            return False
        return now + turns * lane.need.seconds > (lane.at(lane.count - 1).deadline or 0.0)

    def _lead(self, lane: Lane, deadline: float) -> float:
        """Time for a slot to come free, and for the jobs that are due no later to have theirs."""
        need, line = lane.need, self.lines.get((lane.profile.urgent, lane.profile.group))
        crowd = max(line.work_due_by(deadline) - need.seconds, 0.0) if line else 0.0
        if need.gittins_seconds is not None:  # it need not wait for any run to end
            return crowd / width(need)
        holding = self.activity.holding_seconds or need.seconds
        return (LEAD_ENDS * holding + crowd) / width(need)

    def _sort(
        self, jobs: Iterable[Job], now: float, by_deadline: bool = False
    ) -> dict[LaneKey, list[Job]]:
        lanes: dict[LaneKey, list[Job]] = defaultdict(list)
        late_before = now if self.policy.name == "smart" else -inf
        for profile, alike in groupby(jobs, PROFILE):
            members = list(alike)
            timed = (by_deadline or self.policy.heeds_deadlines) and not profile.urgent
            sized = profile.type in self._sized
            if not sized and not (timed and any(j.deadline is not None for j in members)):
                lanes[profile, Timing.PLAIN, None] += members
                continue
            for job in members:
                timing = Timing.PLAIN
                if timed and job.deadline is not None:
                    timing = Timing.LATE if job.deadline < late_before else Timing.DUE
                lanes[profile, timing, _band(job.size) if sized else None].append(job)
        return lanes

    def _misplaced(self, lane: Lane, now: float) -> int:
        """How many jobs at its head belong in other lanes by now, up to a slice."""
        profile, timing, band = lane.key
        most = min(lane.count, 8 * SLICE)
        if band is None and profile.type in self._sized:
            return most
        if timing is Timing.DUE and self.policy.name == "smart":
            end = now + least_seconds(lane.need.seconds, lane.need.upper)
            return bisect_left(range(most), True, key=lambda n: (lane.at(n).deadline or 0) >= end)
        return 0

    def _size_matters(self, lane: Lane) -> bool:
        if lane.need.sharing and lane.need.sharing.chunk:
            return False  # A chunk is assessed when it is made, and takes jobs of any size.
        profile = lane.profile
        small, large = (
            self.estimates.estimate(profile.type, size, profile.declared, profile.user)
            for size in (lane.smallest, lane.largest)
        )
        return (
            large.seconds > SIZE_MATTERS * small.seconds
            or large.memory_upper > SIZE_MATTERS * small.memory_upper
        )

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
        need = lane.need
        if lane.band is None and lane.smallest < lane.largest and self._size_matters(lane):
            self._sized.add(profile.type)
        if (self._sized or lane.timing is Timing.DUE) and self._misplaced(lane, now):
            self.stale[lane] = None

        line = self.line(profile)
        line.count_in(lane)

        lane.entry, lasts = self.rank(lane, head, now)
        if (at := now + max(lasts, 1e-3)) < lane.reweigh_at:
            lane.reweigh_at = at
            heappush(self._timers, (at, lane))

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
            self._shelve(lane)

    def _shelve(self, lane: Lane) -> None:
        shelf = lane.shelf = self._shelves.setdefault(lane.need.shape, [])
        insort(shelf, lane.entry)
        if shelf[0] is lane.entry:
            if len(shelf) > 1:
                del self.front[bisect_left(self.front, shelf[1])]
            insort(self.front, lane.entry)

    def _unfile(self, lane: Lane) -> None:
        if lane.age is None:
            return
        line = self.line(lane.profile)
        line.count_out(lane)
        shelf = lane.shelf
        ages = line.ages_aside if shelf is None else line.ages
        del ages[bisect_left(ages, lane.age)]
        lane.age = lane.shelf = None
        if shelf is None:
            return
        place = bisect_left(shelf, lane.entry)
        del shelf[place]
        if place == 0:
            del self.front[bisect_left(self.front, lane.entry)]
            if shelf:
                insort(self.front, shelf[0])
            else:
                del self._shelves[lane.need.shape]

    def _drop(self, lane: Lane) -> None:
        profile = lane.profile
        del self.lanes[lane.key], self.by_type[profile.type][lane], self.by_user[profile.user][lane]
        if not self.by_user[profile.user]:
            del self.by_user[profile.user]
        self.stale.pop(lane, None)
        self._unsorted.discard(lane)
        if profile.limit:
            self.limits.loosen(profile.limit)
        lane.reweigh_at = inf
        lane.entry = (*lane.entry[:4], _DROPPED)  # so that it is in no cycle, and is freed at once
        if not self.by_type[profile.type]:
            del self.by_type[profile.type]
            self._sized.discard(profile.type)
        if not self.line(profile).depth:
            del self.lines[profile.urgent, profile.group]
