"""Turns what a job raised into its attempt's outcome, error and traceback."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path

from shunter import limits
from shunter.errors import Fail, InvalidInput, Retry
from shunter.parsing.values import parse_duration
from shunter.parsing.wording import storable
from shunter.protocol.spec import class_name
from shunter.protocol.states import Outcome
from shunter.protocol.wire import End
from shunter.sdk import context, sentry

_NAMED = 5  # of a group's distinct errors
_RUNNER_FILES = {
    str(Path(__file__).with_name(name)) for name in ("runner.py", "event_loop.py", "chunks.py")
}

# For a test or a debugger that runs jobs in its own process, and wants the exception itself.
listener: ContextVar[Callable[[End, BaseException], None]] = ContextVar("shunter_listener")


def leaves(error: BaseException) -> Iterator[BaseException]:
    """The exceptions in a group, at any depth. One that is no group stands for itself."""
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from leaves(inner)
    else:
        yield error


def record_raised(end: End, error: BaseException) -> None:
    """In a group, `Fail` outranks `Retry`, and `Retry` any other exception."""
    inner = list(leaves(error))
    if any(isinstance(each, Fail | SystemExit) for each in inner):
        record(end, Outcome.ABORTED, error)
    elif retries := [each for each in inner if isinstance(each, Retry)]:
        try:
            delays = [parse_duration(each.after) for each in retries if each.after is not None]
        except InvalidInput as bad_delay:
            record(end, Outcome.ABORTED, bad_delay)
        else:
            end.retry_after = max(delays, default=None)
            record(end, Outcome.RETRY, error)
    else:
        classes = (base for each in (*inner, error) for base in type(each).__mro__)
        end.raised = tuple(map(class_name, dict.fromkeys(classes)))
        record(end, Outcome.FAILED, error)


def record(end: End, outcome: Outcome, error: BaseException) -> None:
    inner = sorted(leaves(error), key=lambda each: not isinstance(each, Fail | Retry | SystemExit))
    messages = list(dict.fromkeys(map(_message, inner)))
    if len(messages) > _NAMED:
        messages[_NAMED:] = [f"and {len(messages) - _NAMED:,} more"]
    end.outcome = outcome
    end.error = storable("; ".join(messages), limits.ERROR_LENGTH)
    with suppress(Exception):  # The job may have left its process no memory or descriptors.
        end.traceback = storable(_traceback(error), limits.TRACEBACK_LENGTH)
    if tell := listener.get(None):
        tell(end, error)
    attempt = context.running()
    # A chunk that fails as a whole is tried in halves, until one job is at fault.
    is_own = attempt and len(attempt.chunk) < 2 and outcome is not Outcome.RETRY
    if attempt and is_own and isinstance(error, Exception):
        sentry.report(attempt, error)


def _message(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return f"The job called sys.exit({error.code!r}). Return a value or raise instead."
    try:
        text = str(error)
    except Exception:
        text = ""
    if text and isinstance(error, Fail | Retry | InvalidInput):
        return text
    return f"{type(error).__name__}: {text}".removesuffix(": ")


def _traceback(error: BaseException) -> str:
    try:
        described = traceback.TracebackException.from_exception(error)
    except Exception:  # as from a `__getattr__` that raises KeyError for `__notes__`
        plain = type(type(error).__name__, (Exception,), {"__module__": type(error).__module__})
        described = traceback.TracebackException(plain, plain(*error.args), error.__traceback__)
    while described.stack and is_runner(described.stack[0]):
        del described.stack[0]
    return "".join(described.format())


def stopped_at(stack: traceback.StackSummary) -> str:
    ours = max((n for n, at in enumerate(stack) if is_runner(at)), default=-1)
    return "".join(["Stopped at (most recent call last):\n", *stack.format()[ours + 1 :]])


def is_runner(frame: traceback.FrameSummary) -> bool:
    return frame.filename in _RUNNER_FILES
