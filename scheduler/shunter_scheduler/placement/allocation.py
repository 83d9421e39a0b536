"""The room that one offer or run holds on a worker, and how far the run has got."""

from math import inf

from msgspec import Struct

from shunter_scheduler.fleet.machines import Machine
from shunter_scheduler.fleet.needs import Need
from shunter_scheduler.model import Profile, Run
from shunter_scheduler.placement.shared_processes import SharedProcess

Rank = tuple[int, float, float]  # channel, -weight, a tie-breaker: the least goes first


class Allocation(Struct, eq=False):
    run: Run
    profile: Profile
    need: Need
    machine: Machine
    slots: int
    since: float  # its offer, then its start
    started: bool = False
    shared: bool = False
    at_once: int = 1  # jobs that run at the same time, and so count against limits
    process: SharedProcess | None = None
    stopping: bool = False
    overdue: bool = False  # it was given the turn of the oldest job
    expected_end: float = 0.0
    mark: int = 0  # from the activity
    rank: Rank | None = None  # among its worker's runs, where they can yield
    least_weight: float = 0.0  # of the job whose turn it was given
    work_left: float = 0.0  # as expected when it was last weighed
    reweigh_at: float = inf
    speed: float = 1.0  # less while it yields
    speed_since: float = 0.0
    yielded: float = 0.0  # the seconds that this had cost it by then
    saved_age: float | None = None  # when it last saved its progress

    def age(self, now: float) -> float:
        """The seconds of work that it has had."""
        if not self.started:
            return 0.0
        return now - self.since - self.yielded - (1 - self.speed) * (now - self.speed_since)

    def unsaved(self, now: float) -> float:
        """The seconds of work that a stop would lose."""
        return self.age(now) - (self.saved_age or 0.0)

    @property
    def turns(self) -> int:
        """How many jobs' times it takes."""
        return 1 if self.run.together else len(self.run.jobs)

    def is_open_to(self, machine: Machine) -> bool:
        same_group = machine.worker.group == self.machine.worker.group
        return machine is self.machine or (self.shared and same_group)

    def ends_at(self, now: float, each: float) -> float:
        """When it ends if each job takes this long. Once past that, it runs as long again."""
        began = now - self.age(now) if self.yielded or self.speed < 1 else self.since
        end = began + each * self.turns
        return end if end >= now else now + (now - began)
