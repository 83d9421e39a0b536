"""Gathers what the policy is told of a waiting or running job."""

from collections.abc import Sized
from math import inf

from shunter_scheduler.estimates.spread import Spread
from shunter_scheduler.fleet.needs import Estimates, Need, width
from shunter_scheduler.fleet.registry import Fleet
from shunter_scheduler.model import Job
from shunter_scheduler.policies import Candidate, Policy, least_seconds, weigh
from shunter_scheduler.queue.activity import Activity
from shunter_scheduler.queue.lanes import Entry, Lane, Timing
from shunter_scheduler.queue.lines import URGENT, Line, channel_of

LEAD_ENDS = 1.5  # runs whose end a job at the front may have to wait for
# The delay that any job should bear, as a multiple of the wait under first in, first out.
BACKLOGS = 1.3
YIELDING_BACKLOGS = 3.0


class Weigher:
    def __init__(
        self,
        policy: Policy,
        estimates: Estimates,
        fleet: Fleet,
        activity: Activity,
        lines: dict[tuple[bool, str | None], Line],
        waiting_users: Sized,
    ) -> None:
        self.policy = policy
        self.fleet = fleet
        self.activity = activity
        self.lines = lines
        self._estimates = estimates
        self._users = waiting_users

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
        self, job: Job, need: Need, age: float, slowed: float, now: float
    ) -> Candidate:
        """A job that has had `age` seconds of work, weighed by what remains of it.

        `slowed` is the work that waits for each CPU of its worker.
        """
        profile, estimates = job.profile, self._estimates
        kind = profile.type, job.size, profile.declared, profile.user
        running, lasted = self.activity.running(profile.type, now)
        typical, times = estimates.estimate(*kind).seconds, estimates.recent_seconds(*kind)
        spread = Spread(typical, times, max(running - 1, 0), lasted)
        gittins_seconds, seconds = spread.remaining(job.done + age)
        line = self.lines.get((profile.urgent, profile.group))
        recent = line.starvation_guard.bearable if line else 0.0
        left = None if job.deadline is None else job.deadline - now
        if job.later_deadline and left is not None and left < 0:
            left = job.later_deadline - now
        if left is not None and age + left < least_seconds(need.seconds, need.upper):
            left = None
        return Candidate(
            profile.type,
            profile.user,
            profile.priority,
            seconds,
            inf,  # past the least time of its like, it may end at any moment
            need.demand.cpus,
            need.demand.memory,
            now - job.ready_at,
            left,
            self.activity.shares.get(profile.user, 0.0),
            usual=self.activity.mean_seconds or need.seconds,
            gittins_seconds=gittins_seconds,
            bearable=max(recent, self._bearable_with(line, slowed)),
            age=age,
        )

    def bearable_delay(self, line: Line, *, yields: bool) -> float:
        width = self.fleet.width or 1
        if yields:
            return self._bearable_with(line, self.activity.slowed_work / width)
        return BACKLOGS * line.load / width

    def _bearable_with(self, line: Line | None, slowed: float) -> float:
        backlog = line.load / (self.fleet.width or 1) if line else 0.0
        return YIELDING_BACKLOGS * max(backlog + slowed, self.activity.mean_seconds)

    def rank(self, lane: Lane, job: Job, now: float) -> tuple[Entry, float]:
        """Where the job stands in the order, and for how many seconds that holds."""
        if lane.profile.urgent:
            return (URGENT, 0.0, -job.ready_at, -job.id, lane), inf
        weight, lasts = weigh(self.policy, self.candidate(lane, job, now), now)
        return (channel_of(lane.profile), -weight, job.ready_at, job.id, lane), lasts

    def _overreaches(self, lane: Lane, now: float) -> bool:
        """Whether other users wait, and the whole fleet could not meet this lane's deadlines."""
        if self.policy.name != "smart" or lane.timing is not Timing.DUE or len(self._users) < 2:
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
