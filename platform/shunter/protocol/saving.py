"""What a running job asks the dispatcher to store or to read: its steps and its checkpoint.

Each request is the body of a `wire.Call`, and may arrive more than once.
"""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Raw, Struct

from shunter import limits
from shunter.protocol.spec import Child, Ref
from shunter.protocol.states import State
from shunter.protocol.wire import Id

NULL = Raw(b"null")
ENTRIES_AT_ONCE = 200

Name = Annotated[str, Meta(max_length=limits.NAME_LENGTH, pattern=r"\A[^\x00]*\Z")]
Seconds = Annotated[float, Meta(ge=0, le=1e10)]


class Kind(StrEnum):
    STEP = "step"
    SUBMIT = "submit"
    CANCEL = "cancel"
    SEND = "send"
    SLEEP = "sleep"
    EVENT = "event"
    JOB = "job"
    BATCH = "batch"
    TREE = "tree"


WAITS = (Kind.SLEEP, Kind.EVENT, Kind.JOB, Kind.BATCH, Kind.TREE)


class Entry(Struct, omit_defaults=True):
    """One thing that a durable job did, or waits for."""

    key: Name  # its place in the function: "3", or "3.2.1" in a task that began after that
    kind: Kind
    name: Name
    digest: Name = ""  # of its arguments
    value: Raw = NULL
    error: str = ""  # It raised, timed out or was abandoned.
    open: bool = False  # a wait that is not over
    seconds: Seconds | None = None  # that a step took, or that a wait may take
    job: Id | None = None  # the child or batch that it is about
    batch: Id | None = None
    tree: bool = False  # a cancel is of that job's descendants too
    serial: int = 0  # rises in the order in which entries were stored, and waits ended

    @property
    def ref(self) -> Ref | None:
        if self.batch:
            return Ref("batch", self.batch)
        return Ref("job", self.job, tree=self.tree or self.kind is Kind.TREE) if self.job else None

    def __str__(self) -> str:
        return _PHRASES[self.kind].format(self.name)


_PHRASES = {
    Kind.STEP: "the step {}",
    Kind.SUBMIT: "a submission of {}",
    Kind.CANCEL: "a cancel of {}",
    Kind.SEND: "the sending of event {!r}",
    Kind.SLEEP: "a sleep",
    Kind.EVENT: "a wait for event {!r}",
    Kind.JOB: "a wait for {}",
    Kind.BATCH: "a wait for {}",
    Kind.TREE: "a wait for {}",
}
WAITS_NAMED = 3
ABANDONED = "It was abandoned."
CIRCULAR = "It would never end, as what it waits for cannot end before this job does."


def describe_waits(waits: list[tuple[Kind, str]]) -> str:
    """From each one's kind and name."""
    words = {Kind.SLEEP: "its sleep to end", Kind.EVENT: "event {!r}"}
    named = [words.get(kind, "{} to end").format(name) for kind, name in waits[:WAITS_NAMED]]
    return f"waits for {', '.join(named)}{' and more' if len(waits) > WAITS_NAMED else ''}"


class Sync(Struct, tag=True, omit_defaults=True):
    """Store these, and with `after` read those past that serial. One with files comes alone."""

    entries: Annotated[list[Entry], Meta(max_length=ENTRIES_AT_ONCE)] = []
    after: Id | None = None


class Act(Struct, tag=True, omit_defaults=True):
    """Submit, cancel or send, and store the entry in the same transaction. It is the answer."""

    entry: Entry
    child: Child | None = None


class ReadResults(Struct, tag=True):
    of: Ref  # a batch or a tree
    after: Id = 0


class ReadCheckpoint(Struct, tag=True):
    pass


class SaveCheckpoint(Struct, tag=True, omit_defaults=True):
    serial: Id  # rises within an attempt
    value: Raw
    new_files: bool = False  # it names other files than the one before


Request = Sync | Act | ReadResults | ReadCheckpoint | SaveCheckpoint


class Result(Struct, array_like=True):
    """How a child ended."""

    id: int
    state: State
    result: Raw = NULL
    error: str = ""
    traceback: str = ""


class BatchEnd(Struct):
    """The value of a wait for a batch or a tree. Retrying its jobs later must not change it."""

    total: int
    unsuccessful: dict[int, State]


class Response(Struct, omit_defaults=True):
    refusal: str = ""  # Nothing was stored.
    entries: list[Entry] = []
    results: list[Result] = []
    checkpoint: Raw = NULL
    cursor: int = 0  # to give as `after`
    more: bool = False
    restarted: bool = False  # What the job had read is gone, as it was started over.
