"""What a job knows about itself: `from shunter import current`."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import msgspec

from shunter import limits
from shunter.client import backend
from shunter.errors import InvalidInput, ShunterError
from shunter.protocol.references import MARK
from shunter.protocol.spec import Child
from shunter.protocol.wire import PARENTS_TO_FETCH, PageRequest, Parent, ParentPage, Work

if TYPE_CHECKING:
    from shunter.sdk.attempt_files import AttemptFiles

Gpu = int | str  # an index, or a UUID if the worker's CUDA_VISIBLE_DEVICES names devices that way
OnProgress = Callable[[float | None, str], None]
FetchPage = Callable[[PageRequest], ParentPage]


class Running:
    """The state of one attempt."""

    __slots__ = (
        "_children",
        "_parents",
        "fetch_page",
        "files",
        "forked",
        "gpus",
        "on_progress",
        "signature",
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
        self.gpus = gpus
        self.on_progress = on_progress
        self.signature = signature
        self.fetch_page = fetch_page
        self.files: AttemptFiles | None = None  # once it has any
        self.forked = False  # this is a copy, in a process that the job started
        self._children: list[Child] = []
        self._parents: list[Parent] | None = None

    @property
    def parents(self) -> list[Parent]:
        if self._parents is None:
            parents, size = [], 0
            for entries in self._pages_of_parents():
                if (size := size + len(entries)) > limits.PARENT_RESULTS_BYTES:
                    raise ShunterError(
                        "The results of the jobs that this one waited for are over the limit of "
                        f"{limits.PARENT_RESULTS_BYTES // limits.MIB} MiB. Have them return less."
                    )
                page = msgspec.json.decode(entries, type=list[Parent])
                if MARK in bytes(entries):
                    from shunter.sdk.file import revive

                    for parent in page:
                        parent.result = revive(parent.result)
                parents += page
            self._parents = parents
        return self._parents

    def _pages_of_parents(self) -> Iterator[msgspec.Raw]:
        if self.work.parents != PARENTS_TO_FETCH:
            yield self.work.parents
            return
        assert self.fetch_page
        request: PageRequest | None = PageRequest(self.work.job)
        while request:
            page = self.fetch_page(request)
            yield page.entries
            request = PageRequest(self.work.job, page.next) if page.next else None

    @property
    def children(self) -> list[Child]:
        """What the job has submitted. It is stored if the attempt succeeds."""
        if self.forked:
            raise ShunterError(backend.SUBMITTED_BY_HELPER)
        return self._children


# A process runs one job at a time. A context variable would not reach the job's threads.
_running: Running | None = None


def running() -> Running | None:
    return _running


def switch(attempt: Running | None) -> Running | None:
    """Make `attempt` the running one, and return the one before."""
    global _running
    before, _running = _running, attempt
    return before


def _mark_forked() -> None:
    if _running:
        _running.forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_mark_forked)


class Current:
    """The running job. In a plain call of a job's function it has no id, and ignores progress."""

    @property
    def id(self) -> int | None:
        return _running.work.job if _running else None

    @property
    def attempt(self) -> int:
        """Counts from 1."""
        return _running.work.attempt if _running else 1

    @property
    def gpus(self) -> list[Gpu]:
        """The devices that this attempt has to itself, as in its CUDA_VISIBLE_DEVICES."""
        return list(_running.gpus) if _running else []

    @property
    def parents(self) -> list[Parent]:
        """The jobs that this one waited for, each with `id`, `state`, `result` and `error`."""
        return _running.parents if _running else []

    def progress(self, fraction: float | None = None, note: str = "") -> None:
        """Say how far the job is, from 0 to 1. It is cheap enough to call in a tight loop."""
        if fraction is not None:
            try:
                fraction = None if math.isnan(fraction) else min(max(float(fraction), 0.0), 1.0)
            except TypeError:
                raise InvalidInput(
                    f"Progress is a number from 0 to 1, not {fraction!r}. Pass text as note=."
                ) from None
        if _running and _running.on_progress:
            _running.on_progress(fraction, str(note))


current = Current()
