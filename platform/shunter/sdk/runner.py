"""Runs one attempt of a job in this process. Job processes and test helpers both come here."""

import decimal
import os
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from contextvars import copy_context
from functools import partial
from types import CoroutineType
from typing import Any, NoReturn

import msgspec

from shunter import limits
from shunter.errors import InvalidInput
from shunter.protocol.schemas import check_arguments
from shunter.protocol.states import Outcome
from shunter.protocol.wire import End, Work
from shunter.sdk import context, failures
from shunter.sdk.arguments import encode_result
from shunter.sdk.definition import JobType
from shunter.sdk.event_loop import event_loop

Call = Callable[[dict[str, Any]], Any]

# Steps around every job's function, innermost first. Each takes the next call and the decoded
# arguments, and returns the job's value. What it raises counts as raised by the job.
around_call: list[Callable[[Call, dict[str, Any]], Any]] = []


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
) -> End:
    """Whatever the job returns or raises becomes an `End`. Raises only `SchemaMismatch`."""
    attempt = context.Running(work, gpus, on_progress, signature, fetch_page)
    end = End(work.job, Outcome.SUCCEEDED, 0.0, 0.0)
    started = time.monotonic()
    outer = context.switch(attempt)
    try:
        copy_context().run(_attempt, job_type, attempt, end)
    finally:
        context.switch(outer)
        if attempt.files and not attempt.forked:
            attempt.files.close()
    end.seconds = time.monotonic() - started
    return end


def _attempt(job_type: JobType[..., Any], attempt: context.Running, end: End) -> None:
    # Unlike most values of context variables, this one is changed in place.
    decimal.setcontext(decimal.getcontext().copy())
    try:
        arguments = job_type.decode(attempt.work.arguments)
    except Exception as error:
        _check_fit(job_type, attempt.work)
        failures.record(end, Outcome.ABORTED, error)
        return
    try:
        call: Call = partial(_call, job_type.function)
        for step in around_call:
            call = partial(step, call)
        value = call(arguments)
    except BaseException as error:
        if attempt.forked:
            _end_fork(error)
        for inner in failures.leaves(error):
            if isinstance(inner, Stopped | KeyboardInterrupt):
                raise inner from None
        failures.record_raised(end, error)
        return
    if attempt.forked:
        _end_fork(SystemExit())
    try:
        result = encode_result(value)
        if children := attempt.children:
            _check_size(children)
    except Exception as error:
        failures.record(end, Outcome.ABORTED, error)
        return
    end.result, end.children = msgspec.Raw(result), children


def _call(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    value = function(**arguments)
    return event_loop.run(value) if isinstance(value, CoroutineType) else value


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
