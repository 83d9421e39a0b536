"""Runs one attempt of a job in this process. Job processes and test helpers both come here."""

import asyncio
import decimal
import os
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from contextvars import Context, copy_context
from functools import partial
from types import CoroutineType
from typing import Any, NoReturn

import msgspec

from shunter import limits
from shunter.errors import InvalidInput
from shunter.protocol.schemas import check_arguments
from shunter.protocol.states import Outcome
from shunter.protocol.wire import End, Saved, Work
from shunter.sdk import context, failures, hooks, tracing
from shunter.sdk.arguments import encode_result
from shunter.sdk.definition import JobType
from shunter.sdk.event_loop import event_loop

Call = Callable[[dict[str, Any]], Any]

# Steps around every job's function, innermost first. Each takes the next call and the decoded
# arguments, and returns the job's value. What it raises counts as raised by the job.
around_call: list[Callable[[Call, dict[str, Any]], Any]] = []
# Those would hold up the loop of a shared process. There, these follow each async job instead.
after_task: list[Callable[[], None]] = []

# Its one key is the variable that `decimal` keeps to itself.
_HOLDING_DECIMAL = Context()
_HOLDING_DECIMAL.run(decimal.getcontext)
[_DECIMAL] = _HOLDING_DECIMAL
_SUCCEEDED = Outcome.SUCCEEDED  # An enum is slow to read, and this is read for each job.


class SchemaMismatch(InvalidInput):
    """The arguments were made for another version of the job's code."""


class Stopped(SystemExit):
    """Raised in a job that has to stop. `except Exception` and asyncio both let it through."""


def run(
    job_type: JobType[..., Any],
    work: Work,
    gpus: Sequence[context.Gpu] = (),
    on_progress: context.OnProgress | None = None,
    signature: str = "",
    fetch_page: context.FetchPage | None = None,
    host: context.Host | None = None,
) -> End:
    """Whatever the job returns or raises becomes an `End`. Raises only `SchemaMismatch`."""
    attempt = context.Running(work, gpus, on_progress, signature, fetch_page)
    attempt.host = host
    end = End(work.job, _SUCCEEDED, 0.0, 0.0)
    started = time.monotonic()
    outer = context.switch(attempt)
    try:
        copy_context().run(run_here, job_type, attempt, end)
    finally:
        context.switch(outer)
        attempt.close()
    end.seconds = time.monotonic() - started
    return end


def run_here(job_type: JobType[..., Any], attempt: context.Running, end: End) -> None:
    """The caller has made `attempt` the running one, in a context of its own."""
    attempt.type = job_type.name
    with tracing.attempt(attempt, end):
        if (arguments := decode(job_type, attempt.work, end)) is None:
            return
        try:
            value = call(job_type, arguments)
        except BaseException as error:
            record_raised(attempt, end, error)
        else:
            store(attempt, end, value)


async def run_as_task(job_type: JobType[..., Any], attempt: context.Running, end: End) -> None:
    """Like `run_here`, on a loop that other jobs share."""
    attempt.type = job_type.name
    with tracing.attempt(attempt, end):
        if (arguments := decode(job_type, attempt.work, end)) is None:
            return
        _own_decimal_context()
        try:
            value = None  # if a hook catches the job's exception
            try:
                with hooks.entered() if hooks.registered else nullcontext():
                    value = await job_type.function(**arguments)
            finally:
                for step in after_task:
                    step()
        except BaseException as error:
            record_raised(attempt, end, error)
        else:
            if attempt.files:  # Its result may have to be uploaded.
                await asyncio.to_thread(store, attempt, end, value)
            else:
                store(attempt, end, value)


def decode(job_type: JobType[..., Any], work: Work, end: End) -> dict[str, Any] | None:
    """None if the arguments are refused, which `end` then says."""
    try:
        return job_type.decode(work.arguments)
    except Exception as error:
        _check_fit(job_type, work)
        failures.record(end, Outcome.ABORTED, error)
        return None


def call(job_type: JobType[..., Any], arguments: dict[str, Any]) -> Any:
    _own_decimal_context()
    outermost: Call = partial(_call, job_type.function)
    if hooks.registered:
        outermost = partial(_in_hooks, outermost)
    for step in around_call:
        outermost = partial(step, outermost)
    return outermost(arguments)


def record_raised(attempt: context.Running, end: End, error: BaseException) -> None:
    """A stop is raised on."""
    if attempt.forked:
        _end_fork(error)
    for inner in failures.leaves(error):
        if isinstance(inner, Stopped | KeyboardInterrupt):
            raise inner from None
    if attempt.durable and attempt.durable.journal.suspended:
        end.outcome = Outcome.WAITING
    else:
        failures.record_raised(end, error)
    _note_saved(attempt, end)


def store(attempt: context.Running, end: End, value: object) -> None:
    end_if_forked(attempt)
    try:
        result = encode_result(value)
        if children := attempt.children:
            _check_size(children)
    except Exception as error:
        failures.record(end, Outcome.ABORTED, error)
    else:
        end.result, end.children = msgspec.Raw(result), children
    _note_saved(attempt, end)


def _note_saved(attempt: context.Running, end: End) -> None:
    if attempt.durable:
        end.saved = Saved(cursor=attempt.durable.journal.cursor)
    elif attempt.checkpoints:
        serial, data = attempt.checkpoints.latest
        is_needed = data and end.outcome is not Outcome.SUCCEEDED
        end.saved = Saved(data.decode() if is_needed else None, serial=serial)


def end_if_forked(attempt: context.Running) -> None:
    if attempt.forked:
        _end_fork(SystemExit())


def _own_decimal_context() -> None:
    # Unlike most values of context variables, this one is changed in place.
    if inherited := _DECIMAL.get(None):
        _DECIMAL.set(inherited.copy())


def _call(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    value = function(**arguments)
    return event_loop.run(value) if isinstance(value, CoroutineType) else value


def _in_hooks(inner: Call, arguments: dict[str, Any]) -> Any:
    with hooks.entered():
        return inner(arguments)
    return None  # A hook caught the job's exception.


def _end_fork(error: BaseException) -> NoReturn:
    """A fork that leaves the function exits as in a script, for the job may read its status."""
    status = 1
    try:
        if not isinstance(error, SystemExit):
            traceback.print_exception(error)
        elif isinstance(error.code, int | None):
            status = (error.code or 0) & 0xFF
        else:
            print(error.code, file=sys.stderr)
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status)


def _check_fit(job_type: JobType[..., Any], work: Work) -> None:
    try:
        check_arguments(job_type.spec, msgspec.json.decode(work.arguments))
    except (InvalidInput, msgspec.DecodeError) as error:
        raise SchemaMismatch(str(error)) from None


def _check_size(children: object) -> None:
    if len(msgspec.json.encode(children)) > limits.CHILDREN_BYTES:
        raise InvalidInput(
            f"The job submitted more than {limits.CHILDREN_BYTES // limits.MIB} MiB of jobs. "
            "Spread them over several jobs."
        )
