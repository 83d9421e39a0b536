"""What a running job asks the dispatcher to store or to read: its steps and its checkpoint.

Each request is the body of a `wire.Call`, and may arrive more than once.
"""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Raw, Struct

from shunter import limits
from shunter.protocol.spec import Child
from shunter.protocol.states import State
from shunter.protocol.wire import Id

NULL = Raw(b"null")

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


WAITS = (Kind.SLEEP, Kind.EVENT, Kind.JOB, Kind.BATCH)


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
    serial: int = 0  # rises in the order in which entries were stored, and waits ended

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
}


class Sync(Struct, tag=True, omit_defaults=True):
    """Store these. With `after`, the answer has the entries past that serial."""

    entries: list[Entry] = []
    after: Id | None = None


class Act(Struct, tag=True, omit_defaults=True):
    """Submit, cancel or send, and store the entry in the same transaction. It is the answer."""

    entry: Entry
    child: Child | None = None


class ReadResults(Struct, tag=True):
    batch: Id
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
    """The value of a wait for a batch. A later retry of its jobs must not change a replay."""

    total: int
    unsuccessful: dict[int, State]


class Response(Struct, omit_defaults=True):
    refusal: str = ""  # Nothing was stored.
    entries: list[Entry] = []
    results: list[Result] = []
    checkpoint: Raw = NULL
    cursor: int = 0  # to give as `after`
    more: bool = False
    origin: int = 0  # changes when the job is started over
