"""The state of an attempt in its process, and which attempt is running."""

import os
import sys
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar
from types import FrameType
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

from shunter.client import backend
from shunter.errors import Fail, ShunterError
from shunter.protocol.saving import Request, Response
from shunter.protocol.spec import Child
from shunter.protocol.wire import PageRequest, Parent, ParentPage, Work

if TYPE_CHECKING:
    from shunter.sdk.checkpoints import Checkpoints
    from shunter.sdk.durable.modes import Modes

T = TypeVar("T")

Gpu = int | str  # an index, or a UUID if the worker's CUDA_VISIBLE_DEVICES names devices that way
OnProgress = Callable[[float | None, str], None]
FetchPage = Callable[[PageRequest], ParentPage]


class Closable(Protocol):
    def close(self) -> None: ...


class Host(NamedTuple):
    """What an attempt can ask of its worker."""

    call: Callable[[Work, Request], Future[Response]]
    note_checkpoint: Callable[[Work, int, bytes], None]  # with its serial
    # Report that the attempt waits, with its cursor, but keep it for so many seconds. The future
    # says whether the job's next attempt has come meanwhile. If there is none, nothing was done.
    park: Callable[["Running", int, float], Future[bool] | None]
    yielded: Callable[[], float] = lambda: 0.0  # seconds for which it has been suspended


class Running:
    """The state of one attempt."""

    __slots__ = (
        "_children",
        "checkpoints",
        "chunk",
        "durable",
        "ended",
        "fetch_page",
        "files",
        "forked",
        "gpus",
        "host",
        "on_progress",
        "parents",
        "signature",
        "stopping",
        "type",
        "work",
    )

    def __init__(
        self,
        work: Work,
        gpus: Sequence[Gpu] = (),
        on_progress: OnProgress | None = None,
        signature: str = "",
        fetch_page: FetchPage | None = None,
    ) -> None:
        self.work = work
        self.type = ""  # its name, once the runner has the attempt
        self.gpus = gpus
        self.on_progress = on_progress
        self.signature = signature
        self.fetch_page = fetch_page
        self.chunk: Sequence[Work] = ()  # all the jobs of the call, if its function is chunked
        self.host: Host | None = None  # None where nothing is stored
        self.checkpoints: Checkpoints | None = None  # once it has used them
        self.durable: Modes | None = None
        self.stopping = False
        self.ended = False
        self.files: Closable | None = None  # once it has any
        self.forked = False  # this is a copy, in a process that the job started
        self._children: list[Child] = []
        self.parents: list[Parent] | None = None  # once they have been read

    @property
    def children(self) -> list[Child]:
        """What the job has submitted. It is stored if the attempt succeeds."""
        if self.forked:
            raise ShunterError(backend.SUBMITTED_BY_HELPER)
        if self.chunk:
            raise Fail(
                "A chunked function serves many jobs, so it cannot submit any. "
                "Submit the next step with after=..."
            )
        return self._children

    def close(self) -> None:
        self.ended = True
        if self.files and not self.forked:
            self.files.close()


# Where a process runs one job at a time. A context variable would not reach the job's threads.
_running: Running | None = None
left_behind: set[FrameType] = set()  # calls that earlier jobs left under way in other threads
# Where it runs many.
in_shared_process: ContextVar[Running | None] = ContextVar("shunter_attempt", default=None)


def running() -> Running | None:
    if _running:
        return None if left_behind and is_left_behind() else _running
    attempt = in_shared_process.get()
    return attempt if attempt and not attempt.ended else None


def is_left_behind() -> bool:
    """Whether the caller is inside one of those calls."""
    return any(frame in left_behind for frame, _ in traceback.walk_stack(sys._getframe()))


def result_of(future: Future[T]) -> T:
    """A stop that is raised in a thread reaches it only between two waits."""
    while True:
        with suppress(TimeoutError):
            return future.result(timeout=0.25)


def switch(attempt: Running | None) -> Running | None:
    """Make `attempt` the running one, and return the one before."""
    global _running
    before, _running = _running, attempt
    return before


def _mark_forked() -> None:
    if attempt := running():
        attempt.forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_mark_forked)
