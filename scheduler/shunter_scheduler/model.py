"""What the scheduler is told, and what it answers. Times are seconds on the driver's clock."""

from enum import IntEnum

from msgspec import Struct

from shunter.protocol.spec import DEFAULT_PRIORITY, Rate, Sharing
from shunter.protocol.wire import Resources
from shunter_scheduler.estimates import Declared

MOST_PREEMPTIONS = 3  # after which a driver submits the job as not preemptible


class Limit(Struct, frozen=True, gc=False):
    """Holds across all workers, for the jobs that share the key."""

    key: str
    concurrency: int | None = None
    rate: Rate | None = None


class Profile(Struct, frozen=True, kw_only=True, cache_hash=True, gc=False):
    """What many waiting jobs have in common, so that a large backlog holds it once."""

    type: str
    user: str | int | None = None
    group: str | None = None
    urgent: bool = False
    priority: int = DEFAULT_PRIORITY
    declared: Declared = Declared()
    resources: tuple[tuple[str, int], ...] = ()
    limit: Limit | None = None
    preemptible: bool = False
    packable: bool = True
    solo: bool = False  # it shares no process and no call
    argument_bytes: int = 0  # at most
    timeout: float | None = None  # the members of a pack share it
    least_memory: int = 0  # raised by a memory stop; unlike a declaration, it never rejects
    mismatched_versions: frozenset[str] = frozenset()  # of the type, which refused the arguments
    done: float = 0.0  # roughly the job's own, so that few profiles differ by it
    forced: bool = False  # an operator said "try anyway": run alone on the largest worker


class Job(Struct, gc=False):
    id: int
    profile: Profile
    ready_at: float  # when it first became eligible; with the id, its place in arrival order
    size: float = 0.0
    deadline: float | None = None
    done: float = 0.0  # seconds of earlier attempts, whose progress is saved
    later_deadline: float | None = None  # its own, if `deadline` is an inherited one


class WorkerSpec(Struct, frozen=True, kw_only=True):
    """What the scheduler knows of a worker from the start: what it has, and what it can run."""

    id: str
    name: str
    group: str  # whose queue it listens to
    other_groups: tuple[str, ...] = ()  # whose jobs it runs too
    slots: int
    capacity: Resources
    types: dict[str, str] | None = None  # name to version; `None` runs every type
    sharing: dict[str, Sharing] = {}  # of the types that have any

    @property
    def groups(self) -> tuple[str, ...]:
        return self.group, *self.other_groups


class Level(IntEnum):
    """The message priority of an offer."""

    GENERAL = 0
    WEIGHTY = 1
    DEDICATED = 2
    URGENT = 3


class Process(Struct, frozen=True):
    """A shared process, with what it held as a whole when a run was offered to it."""

    id: int
    needs: Resources


class Run(Struct):
    """A job, a pack, a chunk or some jobs of a shared process, from their offer to their end."""

    id: int
    jobs: list[Job]  # all of one profile
    worker: WorkerSpec
    needs: Resources
    expected: float  # typical seconds for each job
    together: bool = False  # its jobs run at the same time, not in turn
    process: Process | None = None

    @property
    def booked(self) -> Resources:
        return self.process.needs if self.process else self.needs


class Offer(Struct):
    run: Run
    level: Level
    shared: bool  # on the group's queue; otherwise on the chosen worker's own
    over_cpu: bool
    expires_in: float


class Preempt(Struct):
    """Stop this run. The driver calls `finish` and `submit` once it has stopped."""

    run: int


class Yield(Struct):
    """From now on these runs get only the CPU that the worker's others leave, in this order."""

    worker: WorkerSpec
    runs: list[int]


class Reject(Struct):
    """No known worker could ever run these. The scheduler keeps them, to check again."""

    jobs: list[int]
    type: str
    reason: str


class Readmit(Struct):
    jobs: list[int]


Action = Offer | Preempt | Yield | Reject | Readmit
