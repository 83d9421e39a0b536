"""Jobs that no known worker could ever run, kept so that they can return."""

from collections import defaultdict
from itertools import islice

from shunter.parsing.units import format_bytes
from shunter.protocol.wire import Resources
from shunter_scheduler import words
from shunter_scheduler.fleet.machines import may_run
from shunter_scheduler.fleet.needs import Estimates
from shunter_scheduler.fleet.registry import Fleet, could_run
from shunter_scheduler.model import Job, Profile, Readmit, Reject


class Rejections:
    def __init__(self, estimates: Estimates, fleet: Fleet) -> None:
        self._estimates = estimates
        self._fleet = fleet
        self.held: dict[str, dict[int, Job]] = {}  # by type
        self.unscreened: dict[int, tuple[Job, bool]] = {}  # each with whether it is rejected now
        self._rejected: dict[int, tuple[str, str]] = {}  # the type and the reason, until reported
        self._readmitted: dict[int, None] = {}

    def reason(self, profile: Profile, size: float) -> str | None:
        """Why no known worker could run such a job, or `None` if one could."""
        if profile.forced:
            return None
        memory = profile.declared.memory or 0
        failed_in = self._estimates.too_large(profile.type, size, profile.user)
        least = max(memory, 0 if failed_in is None else failed_in + 1)
        known = self._fleet.known(profile)
        for worker in known:
            if worker.capacity.memory >= least and could_run(worker, profile):
                return None
        needs = Resources(profile.declared.cpus or 0, memory, dict(profile.resources))
        gaps = [
            (words.shortfall(needs, worker.capacity), worker)
            for worker in known
            if may_run(worker, profile)
        ]
        if not gaps:
            return "no known worker runs it"
        short, closest = min(gaps, key=lambda gap: (len(gap[0]), -gap[1].capacity.memory))
        if not short:
            return (
                f"a job of this type and no greater size ran out of {format_bytes(least - 1)} "
                "alone on the largest worker"
            )
        needed, present = (" and ".join(side) for side in zip(*short, strict=True))
        return f"needs {needed}, but the closest worker, {closest.name}, has {present}"

    def screen(self, jobs: list[Job], rejected: bool = False) -> list[Job]:
        """Keep those that cannot run, of jobs of one profile, and return the others."""
        profile = jobs[0].profile
        if not rejected and not self.threatens(profile, max([job.size for job in jobs])):
            return jobs
        passed = []
        reasons: dict[int | None, str | None] = {}
        for job in jobs:
            failed_in = self._estimates.too_large(profile.type, job.size, profile.user)
            if failed_in not in reasons:
                reasons[failed_in] = self.reason(profile, job.size)
            if (reason := reasons[failed_in]) is None:
                passed.append(job)
                if rejected:
                    self._forget_actions(job)
                    self._readmitted[job.id] = None
            else:
                self.held.setdefault(profile.type, {})[job.id] = job
                if not rejected:
                    self._forget_actions(job)
                    self._rejected[job.id] = profile.type, reason
        return passed

    def threatens(self, profile: Profile, size: float) -> bool:
        """Whether such a job is to be rejected. While its workers are all offline, none is."""
        return bool(self._fleet.pools_for(profile)) and self.reason(profile, size) is not None

    def remove(self, job: Job) -> bool:
        self._forget_actions(job)
        held = self.held.get(job.profile.type, {}).pop(job.id, None)
        return bool(self.unscreened.pop(job.id, None) or held)

    def screen_later(self, jobs: list[Job]) -> None:
        self.unscreened.update({job.id: (job, False) for job in jobs})

    def screen_again(self, type: str) -> None:
        self.unscreened.update({id: (job, True) for id, job in self.held.pop(type, {}).items()})

    def take_unscreened(self, most: int) -> list[tuple[list[Job], bool]]:
        if not self.unscreened:
            return []
        taken = [self.unscreened.pop(id) for id in list(islice(self.unscreened, most))]
        return [([job for job, was in taken if was is each], each) for each in (False, True)]

    def actions(self) -> list[Reject | Readmit]:
        if not self._rejected and not self._readmitted:
            return []
        actions: list[Reject | Readmit] = [Readmit(list(self._readmitted))] * bool(self._readmitted)
        by_cause = defaultdict(list)
        for id, cause in self._rejected.items():
            by_cause[cause].append(id)
        actions += [Reject(ids, *cause) for cause, ids in by_cause.items()]
        self._rejected.clear()
        self._readmitted.clear()
        return actions

    def _forget_actions(self, job: Job) -> None:
        self._readmitted.pop(job.id, None)
        self._rejected.pop(job.id, None)
