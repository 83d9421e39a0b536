"""Runs many jobs in one call of a chunked function."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from typing import Any

from msgspec.structs import replace

from shunter.errors import Fail
from shunter.protocol.states import Outcome
from shunter.protocol.wire import End, Work
from shunter.sdk import context, runner, tracing
from shunter.sdk.definition import JobType


class Chunk:
    """`on_call` is told before each call how many jobs are in it, from the first without an end."""

    def __init__(
        self,
        job_type: JobType[..., Any],
        gpus: Sequence[context.Gpu] = (),
        on_progress: context.OnProgress | None = None,
        signature: str = "",
        on_call: Callable[[int], None] = lambda size: None,
    ) -> None:
        self._type = job_type
        self._gpus = gpus
        self._on_progress = on_progress
        self._signature = signature
        self._on_call = on_call

    def run(self, work: Sequence[Work]) -> Iterator[list[End | None]]:
        """The jobs' ends in order, a call at a time. None stands for a schema mismatch.

        A call that fails as a whole yields nothing but an empty list, and its halves are tried.
        """
        self._on_call(len(work))
        try:
            ends = copy_context().run(self._call, work)
        except runner.SchemaMismatch:
            ends = [None] if len(work) == 1 else []
        yield ends
        if not ends:
            yield from self.run(work[: len(work) // 2])
            yield from self.run(work[len(work) // 2 :])

    def _call(self, work: Sequence[Work]) -> list[End | None]:
        started, whole = time.monotonic(), End(work[0].job, Outcome.SUCCEEDED, 0.0, 0.0)
        called_at = time.time_ns()
        with self._as_running(work[0]) as attempt, tracing.chunk(attempt, work, whole):
            attempt.chunk = work
            values = self._values(attempt, whole)
            if values is None:
                # A wish to run again later is no single job's fault.
                if len(work) > 1 and whole.outcome is not Outcome.RETRY:
                    return []
                ends = [replace(whole, job=each.job) for each in work]
                for each, end in zip(work, ends, strict=True):
                    with self._as_running(each) as own, tracing.attempt(own, end, called_at):
                        pass
            else:
                ends = list(map(partial(self._end, called_at), work, values))
        seconds = time.monotonic() - started
        return [replace(end, seconds=seconds) for end in ends]

    def _values(self, attempt: context.Running, whole: End) -> list[object] | None:
        """None if there are none, and then `whole` says why."""
        items = []
        for work in attempt.chunk:
            if (arguments := runner.decode(self._type, work, whole)) is None:
                return None
            items.append(self._type.signature.defaults | arguments)
        try:
            returned = runner.call(self._type, {n: [item[n] for item in items] for n in items[0]})
            runner.end_if_forked(attempt)
            return _one_each(returned, len(items))
        except BaseException as error:
            runner.record_raised(attempt, whole, error)
            return None

    def _end(self, called_at: int, work: Work, value: object) -> End:
        end = End(work.job, Outcome.SUCCEEDED, 0.0, 0.0)
        # As that job, so that a result's files and an error's report are its own.
        with self._as_running(work) as attempt, tracing.attempt(attempt, end, called_at):
            if isinstance(value, Exception):
                runner.record_raised(attempt, end, value)
            else:
                runner.store(attempt, end, value)
        return end

    @contextmanager
    def _as_running(self, work: Work) -> Iterator[context.Running]:
        attempt = context.Running(work, self._gpus, self._on_progress, self._signature)
        attempt.type = self._type.name
        outer = context.switch(attempt)
        try:
            yield attempt
        finally:
            context.switch(outer)
            attempt.close()


def _one_each(returned: Any, jobs: int) -> list[object]:
    """If they do not match the jobs, no value can be trusted, and each job gets the error."""
    # A table, like a dict, iterates over its columns.
    is_table = hasattr(type(returned), "columns")
    if (
        is_table
        or isinstance(returned, str | bytes | Mapping | Set)
        or not isinstance(returned, Collection)
    ):
        got = type(returned).__name__
    elif len(values := list(returned)) == jobs:
        return values
    else:
        got = f"{len(values):,}"
    advice = "Return a list with one result, or one exception, for each job, in order."
    return [Fail(f"For a chunk of {jobs:,}, the function returned {got}. {advice}")] * jobs
