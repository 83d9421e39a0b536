"""Weighs lanes again as time, estimates, shares and the fleet change, a slice at a time."""

from collections.abc import Collection
from heapq import heapify, heappop
from math import inf

from shunter_scheduler.policies import Policy, least_seconds
from shunter_scheduler.queue.activity import User
from shunter_scheduler.queue.backlog import Backlog
from shunter_scheduler.queue.lanes import Lane

SLICE = 1000  # lanes weighed again, or jobs screened, in one decision
MANY_LANES = 10_000  # past which filing one takes longer, so that fewer make a slice
FEW_LANES = 64
REVIEW_PAUSE = 2e-4  # seconds for each lane, so that a restless estimate cannot take all the CPU


class Upkeep:
    def __init__(self, backlog: Backlog) -> None:
        self._backlog = backlog
        self._fleet_version = 0
        self._paid = 0  # offers since many lanes were last weighed again at once

    def set_policy(self, policy: Policy, now: float) -> None:
        backlog = self._backlog
        old, backlog.weigher.policy = backlog.policy, policy
        if old.heeds_deadlines != policy.heeds_deadlines or "smart" in (old.name, policy.name):
            backlog.unsorted.update(backlog.lanes.values())
        self.renew(backlog.lanes.values(), now)

    def renew(self, lanes: Collection[Lane], now: float) -> None:
        """File these lanes again: a slice now, and the rest in later decisions, oldest first."""
        self._backlog.stale.update(dict.fromkeys(reversed(list(lanes))))
        self._refresh_stale(now)

    def count_offer(self, user: User, now: float) -> list[Lane]:
        """Returns the lanes whose weights it has changed."""
        backlog = self._backlog
        self._paid += 1
        changed = []
        for each in backlog.activity.allocation(user):
            lanes = backlog.by_user.get(each, {})
            if self._may_reweigh(lanes) and backlog.activity.publish_share(each):
                changed += self._reweigh(lanes, now)
        return changed

    def check_overrun(self, type: str, seconds: float, now: float) -> list[Lane]:
        """Returns the lanes whose weights it has changed."""
        lanes = self._backlog.by_type.get(type, {})
        if self._may_reweigh(lanes) and self._backlog.activity.publish_overrun(type, seconds, now):
            return self._reweigh(lanes, now)
        return []

    def _may_reweigh(self, lanes: dict[Lane, None]) -> bool:
        """The more lanes there are, the more runs must pay for weighing them all again."""
        return len(lanes) <= FEW_LANES + self._paid

    def _reweigh(self, lanes: dict[Lane, None], now: float) -> list[Lane]:
        backlog = self._backlog
        if backlog.policy.name not in ("smart", "custom"):
            return []
        if len(lanes) > FEW_LANES:
            self._paid = 0
            backlog.stale.update(lanes)
            return []
        for lane in lanes:
            backlog.refile(lane, now)
        return list(lanes)

    def check_estimate(self, type: str, now: float) -> bool:
        """Have the type's lanes weighed again if its estimate has moved, and say whether it has."""
        backlog = self._backlog
        version = backlog.estimates.version(type)
        reviewed, not_before = backlog.reviews.get(type, (None, -inf))
        if version == reviewed or now < not_before:
            return False
        lanes = len(backlog.by_type.get(type, ())) + len(backlog.rejections.held.get(type, ()))
        backlog.reviews[type] = version, now + REVIEW_PAUSE * lanes if lanes > FEW_LANES else -inf
        self._review(type)
        return True

    def _review(self, type: str) -> None:
        backlog = self._backlog
        backlog.rejections.screen_again(type)
        backlog.stale.update(backlog.by_type.get(type, ()))

    def refresh(self, now: float) -> None:
        """Weigh again a slice of the lanes whose weights time or new estimates have changed."""
        backlog = self._backlog
        if self._fleet_version != backlog.fleet.version:
            self._fleet_version = backlog.fleet.version
            for type in backlog.types():
                self._review(type)
        timers = backlog.timers
        for _ in range(self.slice):
            if not timers or timers[0][0] > now:
                break
            at, lane = heappop(timers)
            if lane.reweigh_at == at:
                lane.reweigh_at = inf
                backlog.refile(lane, now)
        self._refresh_stale(now)
        for jobs, rejected in backlog.rejections.take_unscreened(SLICE):
            backlog.admit(jobs, now, rejected)
        if len(timers) > 2 * len(backlog.lanes) + SLICE:
            timers[:] = [(at, lane) for at, lane in timers if lane.reweigh_at == at]
            heapify(timers)

    def _refresh_stale(self, now: float) -> None:
        backlog = self._backlog
        budget = self.slice
        while backlog.stale and budget > 0:
            lane = backlog.stale.popitem()[0]
            misplaced = (
                lane.count
                if lane in backlog.unsorted
                else backlog.sorter.misplaced(lane, backlog.policy, now)
            )
            if backlog.rejections.threatens(lane.profile, lane.largest):
                backlog.rejections.screen_later(backlog.take(lane, lane.count, now))
            elif misplaced:
                sized = backlog.sorter.sized & {lane.profile.type}
                # By this head's need, as they were judged. The next head's could put them back.
                least = least_seconds(lane.need.seconds, lane.need.upper)
                jobs = backlog.take(lane, misplaced, now)
                backlog.sorter.sized |= sized  # forgotten if those were the type's last jobs
                backlog.add(jobs, now, least)
            else:
                backlog.refile(lane, now)
            budget -= 1 + misplaced // 8

    @property
    def slice(self) -> int:
        return max(SLICE * MANY_LANES // max(len(self._backlog.lanes), MANY_LANES), 20)

    @property
    def behind(self) -> bool:
        return bool(self._backlog.stale or self._backlog.rejections.unscreened)

    @property
    def reweigh_at(self) -> float:
        return -inf if self.behind else self._backlog.timers[0][0] if self._backlog.timers else inf
