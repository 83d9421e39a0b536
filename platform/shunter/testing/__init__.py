"""For your own tests: see what code submits, and run jobs in this process with no servers.

Arguments, options and results go through the same checks, JSON and runner as on a worker.
"""

from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, overload

from msgspec import Raw

from shunter.client import backend, records
from shunter.errors import JobFailed
from shunter.protocol import wire
from shunter.protocol.options import parse_options
from shunter.protocol.states import FINAL, State
from shunter.sdk.arguments import encode_result
from shunter.sdk.definition import JobType
from shunter.sdk.durable.actions import step_name
from shunter.sdk.submitting import Submitter
from shunter.testing.memory import MemoryBackend
from shunter.testing.store import Submitted

if TYPE_CHECKING:
    from shunter.sdk.chunk_types import ChunkSubmitter

__all__ = ["Parent", "Sandbox", "Submitted", "run", "sandbox"]

P = ParamSpec("P")
R = TypeVar("R")
Item = TypeVar("Item")
Kind = JobType[..., Any] | str  # a job type, or its name


@contextmanager
def sandbox() -> Iterator["Sandbox"]:
    """Within the block, submissions stay in memory, from whichever thread."""
    with backend.using_everywhere(store := MemoryBackend()):
        yield Sandbox(store)


@dataclass(frozen=True)
class Parent:
    """For `run`: a parent that failed, if it has an `error`."""

    result: object = None
    error: str = ""


@overload
def run(job_type: "ChunkSubmitter[Item, R]", /, *args: Item, **kwargs: Item) -> R: ...
@overload
def run(
    job_type: Submitter[P, Coroutine[Any, Any, R]], /, *args: P.args, **kwargs: P.kwargs
) -> R: ...
@overload
def run(job_type: Submitter[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R: ...
@overload
def run(
    job_type: Submitter[..., Coroutine[Any, Any, R]],
    /,
    *args: object,
    parents: Iterable[object],
    **kwargs: object,
) -> R: ...
@overload
def run(
    job_type: Submitter[..., R], /, *args: object, parents: Iterable[object], **kwargs: object
) -> R: ...
def run(job_type: Submitter[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Run one job, with its retries, and return its result. Raises `JobFailed`.

    `parents` are the results, or the `Parent`s, that it finds in `current.parents`. If the function
    has an argument of that name, it is that argument.
    """
    submitter = job_type.options()
    is_own = "parents" in submitter._type.spec.schema.get("properties", {})
    parents = [] if is_own else list(kwargs.pop("parents", ()))
    with backend.using_everywhere(store := MemoryBackend(first_id=len(parents) + 1)):
        handle = submitter.submit(*args, **kwargs)
        store.give(handle.id, [_as_stored(*each) for each in enumerate(parents, 1)])
        try:
            return handle.result()
        except JobFailed as failure:
            raise _with_traceback(failure) from failure.__cause__


class Sandbox:
    def __init__(self, store: MemoryBackend) -> None:
        self._store = store

    def submitted(
        self,
        kind: Kind | None = None,
        options: Mapping[str, object] | None = None,
        /,
        **arguments: object,
    ) -> list[Submitted]:
        """The jobs so far, or those of a type that have these options and arguments."""
        name = kind.name if isinstance(kind, JobType) else kind
        wanted = parse_options(options or {})
        return [
            job
            for job in self._store.jobs
            if name in (None, job.type)
            and wanted.over(job.options) == job.options
            and all(job.arguments.get(key, ...) == value for key, value in arguments.items())
        ]

    def assert_submitted(
        self, kind: Kind, options: Mapping[str, object] | None = None, /, **arguments: object
    ) -> Submitted:
        """Exactly one job matches. It is returned."""
        __tracebackhide__ = True
        return self._expect(1, self.submitted(kind, options, **arguments))[0]

    def assert_not_submitted(
        self, kind: Kind, options: Mapping[str, object] | None = None, /, **arguments: object
    ) -> None:
        __tracebackhide__ = True
        self._expect(0, self.submitted(kind, options, **arguments))

    def interrupt(self, after: Callable[..., object] | str | int | None = None) -> None:
        """From now on, stop jobs as a deploy would, just after they have saved progress.

        `after` is a step's function or name, or counts a job's steps, submissions and checkpoints
        from 1. Without it, they are stopped after every one.
        """
        self._store.saved.interrupts.append(step_name(after) if callable(after) else after)

    def drain(self, *, allow_failures: bool = False) -> None:
        """Run every job, and those that they submit. The first that failed raises `JobFailed`.

        Sleeps are skipped. A job that waits for an event is left waiting.
        """
        waiting = {job.id for job in self._store.jobs if job.state not in FINAL}
        known = len(self._store.jobs)
        self._store.run_until(lambda: False, timeouts=False)
        for job in self._store.jobs:
            is_new = job.id in waiting or job.id > known
            if is_new and job.state is State.FAILED and not allow_failures:
                raise _with_traceback(records.failure(self._store.outcome(job.id)))

    def _expect(self, count: int, matches: list[Submitted]) -> list[Submitted]:
        __tracebackhide__ = True
        if len(matches) != count:
            jobs = "".join(f"\n  {job}" for job in self._store.jobs[:50]) or " nothing"
            raise AssertionError(f"{len(matches)} jobs match, not {count}. Submitted:{jobs}")
        return matches


def _with_traceback(failure: JobFailed) -> JobFailed:
    failure.add_note(failure.traceback)
    return failure


def _as_stored(job_id: int, given: object) -> wire.Parent:
    parent = given if isinstance(given, Parent) else Parent(given)
    state = State.FAILED if parent.error else State.SUCCEEDED
    return wire.Parent(job_id, state, Raw(encode_result(parent.result)), parent.error)
