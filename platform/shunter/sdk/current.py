"""What a job knows about itself: `from shunter import current`."""

import math
from collections.abc import Iterator

import msgspec

from shunter import limits
from shunter.errors import Fail, InvalidInput, ShunterError
from shunter.protocol.references import MARK
from shunter.protocol.wire import PARENTS_TO_FETCH, PageRequest, Parent
from shunter.sdk.context import Gpu, Running, running


class Current:
    """The running job. In a plain call of a job's function it has no id, and ignores progress."""

    @property
    def id(self) -> int | None:
        return attempt.work.job if (attempt := running()) else None

    @property
    def type(self) -> str | None:
        return attempt.type if (attempt := running()) else None

    @property
    def owner(self) -> str | None:
        """The name of the user who submitted it. The project's own code has none."""
        return attempt.work.owner if (attempt := running()) else None

    @property
    def attempt(self) -> int:
        """Counts from 1."""
        return attempt.work.attempt if (attempt := running()) else 1

    @property
    def gpus(self) -> list[Gpu]:
        """The devices that this attempt has to itself, as in its CUDA_VISIBLE_DEVICES."""
        return list(attempt.gpus) if (attempt := running()) else []

    @property
    def parents(self) -> list[Parent]:
        """The jobs that this one waited for, each with `id`, `state`, `result` and `error`."""
        return _parents(attempt) if (attempt := running()) else []

    def progress(self, fraction: float | None = None, note: str = "") -> None:
        """Say how far the job is, from 0 to 1. It is cheap enough to call in a tight loop."""
        if fraction is not None:
            try:
                fraction = None if math.isnan(fraction) else min(max(float(fraction), 0.0), 1.0)
            except TypeError:
                raise InvalidInput(
                    f"Progress is a number from 0 to 1, not {fraction!r}. Pass text as note=."
                ) from None
        if (attempt := running()) and attempt.on_progress:
            attempt.on_progress(fraction, str(note))


def _parents(attempt: Running) -> list[Parent]:
    if attempt.chunk:
        raise Fail("A chunked function serves many jobs, so it has no current.parents.")
    if attempt.parents is None:
        parents, size = [], 0
        for entries in _pages_of_parents(attempt):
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
        attempt.parents = parents
    return attempt.parents


def _pages_of_parents(attempt: Running) -> Iterator[msgspec.Raw]:
    if attempt.work.parents != PARENTS_TO_FETCH:
        yield attempt.work.parents
        return
    assert attempt.fetch_page
    request: PageRequest | None = PageRequest(attempt.work.job)
    while request:
        page = attempt.fetch_page(request)
        yield page.entries
        request = PageRequest(attempt.work.job, page.next) if page.next else None


current = Current()
