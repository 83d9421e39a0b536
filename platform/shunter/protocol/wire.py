"""The messages between the dispatcher and its workers, sent as JSON.

All that a worker says goes in an `Update`, and the dispatcher answers each with a `Reply`. Every
`Offer` travels in a Celery task, which may carry several. Any message may be lost, late or
repeated:

- A worker repeats a claim until it is granted or refused, and starts nothing before. A grant has
  the id of its offer, and a repeated claim gets the same answer.
- It repeats reports and output until a reply confirms the `number` of an update that held them.
  Large lists of children go with their report a slice at a time, each after the last is confirmed.
- It repeats a request for a page of parents' results until that comes.
- It repeats a running job's call until that is answered.
- The dispatcher repeats a stop for as long as the grant is listed as held.
- A new leader counts as lost any grant that its worker neither holds, claims nor reports.
- Every reply lists all the grants that are to yield.

Every version must be able to read another's `Update` and `Reply` as far as `protocol`. The
dispatcher takes in only workers of its own protocol. One of another that it knows already may
report the jobs that it holds, and is drained.
"""

from typing import Annotated, Any

from msgspec import Meta, Raw, Struct, field

from shunter.protocol.spec import Child, TypeSpec
from shunter.protocol.states import Outcome, State
from shunter.protocol.traces import Carrier

PROTOCOL = 2  # rises when a worker and a dispatcher of different releases cannot work together
OUTDATED_WORKER = "This worker's Shunter is older than the dispatcher's. Upgrade it to get jobs."
OUTDATED_DISPATCHER = (
    "The dispatcher's Shunter is older than this worker's. No job starts here until it is upgraded."
)

# One that Postgres cannot hold would fail the dispatcher's step, each time that it is repeated.
Id = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class Resources(Struct, frozen=True, omit_defaults=True):
    """What a worker has, or what a job is given."""

    cpus: float
    memory: int
    named: dict[str, int] = {}


class Offer(Struct, omit_defaults=True):
    id: int
    type: str
    needs: Resources
    jobs: int = 1
    over_cpu: bool = False  # may start although the worker's CPUs are taken
    level: int = 0  # its message's priority, by which a worker also orders those that it holds
    brief: bool = False  # expected to take less time than an update about it would
    process: int = 0  # The offers that name one shared process hold one slot, and `needs` once.


class Hello(Struct, kw_only=True):
    name: str
    host: str
    release: str
    slots: int
    capacity: Resources
    types: list[TypeSpec]
    other_groups: list[str] = []  # whose jobs it runs, beside those of the update's group


class Status(Struct, kw_only=True, omit_defaults=True):
    listening: bool  # to its group's queue
    draining: bool = False
    # Its own two queues are made anew with each connection. These number the present ones.
    offer_queue: int = 0
    reply_queue: int = 0
    # The part of its capacity that load from outside Shunter takes away just now.
    cpus_taken: float = 0.0
    memory_taken: int = 0
    # What its jobs really use.
    cpus_used: float = 0.0
    memory_used: int = 0
    gpu_load: float | None = None  # from 0 to 1, over all its GPUs
    warm: dict[str, int] = {}  # how many processes it has for each named pool
    # Only while memory is short: what each grant or shared process uses. The kernel may kill the
    # whole worker next, and this is then all that is known of the cause.
    shortage: dict[int, int] = {}


class Parent(Struct, array_like=True, gc=False):
    """A job that another one waited for."""

    id: int
    state: State
    result: Any
    error: str


Cursor = tuple[Id, Id]  # a place among a job's parents, which only the dispatcher interprets


class PageRequest(Struct, array_like=True, frozen=True):
    job: int
    after: Cursor = (0, 0)


class ParentPage(Struct, array_like=True):
    entries: Raw  # a list of `Parent`
    next: Cursor | None


PARENTS_TO_FETCH = Raw(b"null")  # too many to go with the grant, so they are fetched when read


class Trace(Struct, array_like=True):
    carrier: Carrier
    waiting_since: float  # its submission or the end of its last attempt, in seconds of the epoch


class Work(Struct, array_like=True, omit_defaults=True, gc=False):
    job: int
    attempt: int  # from 1
    arguments: Raw
    parents: Raw = Raw(b"[]")  # a list of `Parent`, or `PARENTS_TO_FETCH`
    owner: str | None = None  # the user's name
    trace: Trace | None = None


class Grant(Struct, omit_defaults=True):
    id: int
    work: list[Work]
    timeout: float | None = None  # for each job
    signature: str = ""  # opens its jobs' files at the site, for as long as it is held
    age: float = 0.0  # seconds since it was made, in the answer to a repeated claim
    owner: str | int | None = None  # of all its jobs
    declared_cpus: float | None = None


class Saved(Struct, array_like=True):
    """The last word of an attempt that used checkpoints or steps."""

    checkpoint: str | None = None  # as JSON, unless it succeeded
    cursor: int | None = None  # of a durable job: the last serial of its steps that it has read
    serial: Id = 0  # of the checkpoint. One with new files may have been stored after it.


class End(Struct, array_like=True, omit_defaults=True, gc=False):
    """How one attempt ended."""

    job: Id
    outcome: Outcome
    offset: float  # seconds from the grant to the start
    seconds: float  # less those that it yielded
    cpu_seconds: float | None = None
    peak_memory: int | None = None
    result: Raw = Raw(b"null")
    cpu_wait: float = 0.0  # seconds spent ready to run, but without a CPU
    error: str = ""
    traceback: str = ""
    retry_after: float | None = None
    children: list[Child] = []
    raised: tuple[str, ...] = ()  # the exception's class and its bases, for `retry_on`
    warm_memory: int = 0  # what its process held afterwards, such as a cached model
    loaded_memory: int = 0  # the part of that which this attempt added
    yielded: float = 0.0  # seconds for which it was suspended, to leave its CPU to others
    suspect: bool = False  # of taking down a call, process or worker that it shared with others
    saved: Saved | None = None
    displaced: bool = False  # handed back because of a job that it shared a process or call with


class ProcessUsage(Struct, array_like=True):
    """What a shared process has lately used as a whole."""

    cpus: float
    memory: int


class ChildSlice(Struct, array_like=True):
    """A part of the JSON of an attempt's children."""

    job: int
    position: int
    data: bytes


class Report(Struct, omit_defaults=True):
    """Everything that has ended under a grant so far. Jobs that it does not name go back unrun.

    With `running`, a member of a pack has run long and keeps the grant to itself. The last report
    of that grant repeats the earlier ends, since the first may not have arrived.

    A grant in a shared process has `partial` reports before its last, each sent once the one before
    is confirmed. They name a job only once, and those that they do not name are still running.
    """

    grant: int
    ends: list[End]
    running: int | None = None
    schema_mismatch: list[int] = []  # not started: this worker's code refuses their arguments
    sliced: dict[int, int] = {}  # the count of slices, for each end whose children travel so
    slice: ChildSlice | None = None
    more_slices: bool = False  # so nothing is to be recorded yet
    partial: bool = False
    usage: ProcessUsage | None = None


class Output(Struct, array_like=True):
    job: int
    attempt: int
    position: int  # of this piece in the attempt's log; a repeat has the same position and text
    text: str


class Progress(Struct, array_like=True):
    grant: int
    fraction: float | None
    note: str
    job: int | None = None  # in a shared process


class Call(Struct, array_like=True, gc=False):
    """A running job's request."""

    job: Id
    attempt: int
    number: int  # unlike that of the attempt's other calls
    body: Raw  # a `saving.Request`


class Answer(Struct, array_like=True, gc=False):
    job: int
    attempt: int
    number: int
    body: Raw  # a `saving.Response`


class Update(Struct, kw_only=True, omit_defaults=True):
    """Every update is also a heartbeat."""

    worker: str
    group: str
    number: int  # rises with each update of this worker
    status: Status
    held: list[int] | None = None  # grants that are running; of very many, only with a heartbeat
    protocol: int = 1
    # Until a reply says that the worker is known. Its name hides it from other protocols.
    hello: Hello | None = field(default=None, name=f"hello{PROTOCOL}")
    by_group_login: bool = False  # set on arrival, whatever the worker says
    claims: list[int] = []
    declines: list[int] = []
    reports: list[Report] = []
    output: list[Output] = []
    progress: list[Progress] = []
    page_requests: list[PageRequest] = []
    calls: list[Call] = []
    leaving: bool = False  # its last word: whatever it has not reported is lost


class Stop(Struct):
    grant: int
    outcome: Outcome  # to report: cancelled, preempted, or lost when the grant is void
    job: int | None = None  # one member of a pack; otherwise the whole grant


class Reply(Struct, kw_only=True, omit_defaults=True):
    """A new leader sends one unasked. On a higher epoch a worker repeats all that is unanswered."""

    epoch: int  # a worker ignores any below the highest that it has seen
    heartbeat: float  # the longest time to leave between updates
    protocol: int = 1
    pace: float = 0.0  # the time for which reports, output and status may wait to go together
    known: bool = True  # when false nothing was read: send `hello`, and all that is unanswered
    confirmed: list[int] = []  # numbers of updates whose content Postgres now holds
    grants: list[Grant] = []
    refusals: list[int] = []
    pages: list[tuple[PageRequest, ParentPage]] = []
    answers: list[Answer] = []
    stops: list[Stop] = []
    yielding: list[int] = []  # grants that get only the CPU that the others leave, in this order
    drain: bool = False  # an operator asked it to finish its jobs and exit
