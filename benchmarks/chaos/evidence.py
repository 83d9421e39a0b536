"""All that the checker reads: what was asked, what was broken, and what each side says happened."""

from dataclasses import dataclass, field

from benchmarks.chaos.marks import Mark
from shunter.protocol.spec import Rate


@dataclass
class Promise:
    """A job that Shunter accepted, or that a job submits if it succeeds."""

    name: str
    fate: str = "succeeded"  # unless a parent, a cancel or a bound on restarts decides otherwise
    id: int | None = None  # as the submitter was told; a batch does not give its jobs' ids
    act: str = ""
    once: bool = False
    limited: bool = False
    after: tuple[str, ...] = ()
    after_finished: tuple[str, ...] = ()
    child_of: str | None = None
    of_durable: bool = False  # so it is stored before its parent has succeeded
    events: tuple[str, ...] = ()  # the values that it is sent, in order
    not_before: float = 0.0
    cancelled_at: float | None = None
    retried_by_hand: bool = False  # it, or a parent that takes it along


@dataclass
class Attempt:
    number: int
    outcome: str
    worker: str
    started_at: float
    finished_at: float


@dataclass
class Job:
    id: int
    name: str
    state: str
    result: str | None = None
    created_at: float = 0.0
    attempts: list[Attempt] = field(default_factory=list)
    rewrites: int = 0  # changes to its outcome after it had one


@dataclass
class Harm:
    """A fault that excuses one way for the attempts on one worker to end."""

    excuses: str
    worker: str
    began_at: float
    ended_at: float


@dataclass
class Evidence:
    promises: list[Promise]
    jobs: list[Job]
    marks: list[Mark]
    harms: list[Harm]
    leftovers: list[str]
    breakdowns: list[str]
    lost_after: float
    concurrency: int
    rate: Rate
    ticks: list[Job]  # the schedule's jobs, oldest first
    tick_seconds: float
    calm_since: float
