"""What a job knows about itself: `from shunter import current`."""

import asyncio
import inspect
import math
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from functools import partial
from typing import Any, ParamSpec, TypeVar, overload

import msgspec

from shunter import limits
from shunter.client.waiting import finish
from shunter.errors import Fail, InvalidInput, ShunterError
from shunter.parsing.values import parse_duration
from shunter.protocol.references import MARK
from shunter.protocol.wire import PARENTS_TO_FETCH, PageRequest, Parent
from shunter.sdk.checkpoints import checkpoints_of
from shunter.sdk.context import Gpu, Running, running
from shunter.sdk.durable import actions
from shunter.sdk.durable.modes import Modes, call_on_loop
from shunter.sdk.event_loop import event_loop
from shunter.sdk.option_types import Duration

P = ParamSpec("P")
T = TypeVar("T")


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

    @property
    def saved(self) -> Any:
        """The job's latest checkpoint, as JSON values and files, or None."""
        return checkpoints_of(attempt).read() if (attempt := running()) else None

    def checkpoint(self, value: object) -> None:
        """Save how far the job is, for any later attempt. Only a new file makes it wait."""
        if attempt := running():
            checkpoints_of(attempt).save(value)

    async def acheckpoint(self, value: object) -> None:
        """`checkpoint`, which leaves the event loop free while a file is sent."""
        await asyncio.to_thread(self.checkpoint, value)

    def step(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call a function, and store its result before returning it. A replay gets that result."""
        call = partial(function, *args, **kwargs)
        if modes := _durable("step"):
            return finish(actions.step(modes.blocking, call))  # type: ignore[no-any-return]
        return event_loop.run(value) if inspect.iscoroutine(value := call()) else value

    @overload
    def astep(
        self, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> Coroutine[Any, Any, T]: ...
    @overload
    def astep(
        self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> Coroutine[Any, Any, T]: ...
    def astep(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """`step`, for `async def`. A plain function runs in a thread."""
        call, modes = partial(function, *args, **kwargs), _durable("step")
        return actions.step(modes.concurrent, call) if modes else call_on_loop(call)

    def sleep(self, duration: Duration) -> None:
        """Wait this long from when the job first got here, holding no slot."""
        seconds = parse_duration(duration)
        if modes := _durable("sleep"):
            finish(actions.sleep(modes.for_wait("current.asleep(...)"), seconds))
        else:
            time.sleep(seconds)

    def asleep(self, duration: Duration) -> Coroutine[Any, Any, None]:
        seconds, modes = parse_duration(duration), _durable("sleep")
        return actions.sleep(modes.concurrent, seconds) if modes else asyncio.sleep(seconds)

    def wait_for(self, name: str, timeout: Duration | None = None) -> Any:
        """The value of the next event of this name, holding no slot. Raises `TimeoutError`."""
        return finish(
            actions.wait_for(_listening().for_wait("current.await_for(...)"), name, timeout)
        )

    def await_for(self, name: str, timeout: Duration | None = None) -> Coroutine[Any, Any, Any]:
        return actions.wait_for(_listening().concurrent, name, timeout)


def _durable(method: str) -> Modes | None:
    """None where nothing is stored, as in a plain call."""
    if not (attempt := running()) or not (attempt.host or attempt.chunk):
        return None
    if not attempt.durable:
        raise Fail(f"Only a durable job can use current.{method}. Mark it @job(durable=True).")
    return attempt.durable


def _listening() -> Modes:
    if not (modes := _durable("wait_for")):
        raise Fail("No event can reach a plain call. Submit the job, or use shunter.testing.")
    return modes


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
