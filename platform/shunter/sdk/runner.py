"""Runs one attempt of a job in this process. Job processes and test helpers both come here."""

import asyncio
import os
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from types import CoroutineType
from typing import Any, NoReturn

import msgspec

from shunter import limits
from shunter.errors import Fail, InvalidInput, Retry
from shunter.parsing.values import parse_duration
from shunter.parsing.wording import storable
from shunter.protocol.schemas import check_arguments
from shunter.protocol.spec import class_name
from shunter.protocol.states import Outcome
from shunter.protocol.wire import End, Work
from shunter.sdk import context
from shunter.sdk.arguments import encode_result
from shunter.sdk.definition import JobType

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
) -> End:
    """Whatever the job returns or raises becomes an `End`. Raises only `SchemaMismatch`."""
    attempt = context.Running(work, gpus, on_progress, signature)
    end = End(work.job, Outcome.SUCCEEDED, 0.0, 0.0)
    started = time.monotonic()
    outer = context.switch(attempt)
    try:
        _attempt(job_type, attempt, end)
    finally:
        context.switch(outer)
        if attempt.files and not attempt.forked:
            attempt.files.close()
    end.seconds = time.monotonic() - started
    return end


def _attempt(job_type: JobType[..., Any], attempt: context.Running, end: End) -> None:
    try:
        arguments = job_type.decode(attempt.work.arguments)
    except Exception as error:
        _check_fit(job_type, attempt.work)
        _record(end, Outcome.ABORTED, error)
        return
    try:
        call: Call = partial(_call, job_type.function)
        for step in around_call:
            call = partial(step, call)
        value = call(arguments)
    except BaseException as error:
        if attempt.forked:
            _end_fork(error)
        if isinstance(error, Stopped | KeyboardInterrupt):
            raise
        _record_raised(end, error)
        return
    if attempt.forked:
        _end_fork(SystemExit())
    try:
        result = encode_result(value)
        if children := attempt.children:
            _check_size(children)
    except Exception as error:
        _record(end, Outcome.ABORTED, error)
        return
    end.result, end.children = msgspec.Raw(result), children


def _call(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    value = function(**arguments)
    return asyncio.run(value) if isinstance(value, CoroutineType) else value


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


def _record_raised(end: End, error: BaseException) -> None:
    if isinstance(error, Retry):
        try:
            end.retry_after = None if error.after is None else parse_duration(error.after)
        except InvalidInput as bad_delay:
            _record(end, Outcome.ABORTED, bad_delay)
        else:
            _record(end, Outcome.RETRY, error)
    elif isinstance(error, Fail | SystemExit):
        _record(end, Outcome.ABORTED, error)
    else:
        end.raised = tuple(map(class_name, type(error).__mro__))
        _record(end, Outcome.FAILED, error)


def _describe(error: BaseException) -> traceback.TracebackException:
    try:
        return traceback.TracebackException.from_exception(error)
    except Exception:  # as from a `__getattr__` that raises KeyError for `__notes__`
        plain = type(type(error).__name__, (Exception,), {"__module__": type(error).__module__})
        return traceback.TracebackException(plain, plain(*error.args), error.__traceback__)


def _record(end: End, outcome: Outcome, error: BaseException) -> None:
    described = _describe(error)
    while described.stack and described.stack[0].filename == __file__:
        del described.stack[0]
    if isinstance(error, SystemExit):
        message = f"The job called sys.exit({error.code!r}). Return a value or raise instead."
    elif isinstance(error, Fail | Retry | InvalidInput) and str(described):
        message = str(described)
    else:
        message = f"{type(error).__name__}: {described}".removesuffix(": ")
    end.outcome = outcome
    end.error = storable(message, limits.ERROR_LENGTH)
    end.traceback = storable("".join(described.format()), limits.TRACEBACK_LENGTH)
