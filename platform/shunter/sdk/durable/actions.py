"""Steps, sleeps and waits for events.

An action takes its place in the journal when it is called, and is carried out when it is awaited.
"""

import asyncio
import inspect
import time
from collections.abc import Callable, Coroutine
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from shunter import limits
from shunter.errors import InvalidInput, Retry
from shunter.parsing.values import parse_duration
from shunter.parsing.wording import quote
from shunter.protocol.options import check_name
from shunter.protocol.references import MARK
from shunter.protocol.saving import Entry, Kind
from shunter.sdk import arguments, tracing
from shunter.sdk.durable import exceptions
from shunter.sdk.durable.journal import branch, digest_of
from shunter.sdk.durable.modes import Mode
from shunter.sdk.file import revive
from shunter.sdk.option_types import Duration
from shunter.sdk.sending import Sender

if TYPE_CHECKING:
    from shunter.sdk.results import ResultType

Action = Coroutine[Any, Any, Any]

_result_types: dict[object, "ResultType"] = {}  # by code, which closures and methods share


def step(mode: Mode, call: "partial[Any]") -> Action:
    if mode.journal.in_step():  # It is part of the outer one.
        return mode.call(call)
    digest = digest_of([call.args, call.keywords])
    return _step(mode, mode.journal.begin(Kind.STEP, step_name(call.func), digest), call)


def step_name(function: Callable[..., Any]) -> str:
    """Without its module, so that moving it changes nothing."""
    return getattr(function, "__qualname__", type(function).__name__).rpartition("<locals>.")[2]


def sleep(mode: Mode, seconds: float) -> Action:
    return _sleep(mode, mode.journal.begin(Kind.SLEEP, ""), seconds)


def wait_for(mode: Mode, name: str, timeout: Duration | None) -> Action:
    seconds = None if timeout is None else parse_duration(timeout)
    return _wait_for(mode, mode.journal.begin(Kind.EVENT, check_name(name)), seconds)


async def wait(mode: Mode, asked: Entry, seconds: float | None) -> Entry:
    """One that was stored but is not over is sent again, as a retry may have unhooked it."""
    stored = mode.journal.entries.get(asked.key)
    if stored is None or stored.open:
        mode.journal.add(replace(asked, open=True, seconds=seconds and min(seconds, 1e10)))
    entry = await mode.outcome(asked.key)
    mode.journal.count_bytes(len(entry.value))
    return entry


async def _sleep(mode: Mode, asked: Entry, seconds: float) -> None:
    await wait(mode, asked, seconds)


async def _wait_for(mode: Mode, asked: Entry, seconds: float | None) -> Any:
    entry = await wait(mode, asked, seconds)
    if entry.error:
        raise TimeoutError(f"No event {quote(asked.name)} came in time.")
    return revive(msgspec.json.decode(entry.value))


async def _step(mode: Mode, asked: Entry, call: "partial[Any]") -> Any:
    if asked.key not in mode.journal.entries:
        return await _run_step(mode, asked, call)
    entry = await mode.outcome(asked.key)
    mode.journal.count_bytes(len(entry.value))
    if entry.error:
        raise exceptions.decode(entry.value)
    return _typed(entry, call.func)


async def _run_step(mode: Mode, entry: Entry, call: "partial[Any]") -> Any:
    started, token = time.monotonic(), branch.set(None)
    try:
        try:
            with tracing.step(entry.name):
                value = await mode.call(call)
        except Exception:
            await mode.give_way()
            raise
    except Retry:
        mode.journal.note_retry()
        raise
    except Exception as error:
        _note_failure(mode, entry, error)
        raise
    except asyncio.CancelledError:
        if not mode.journal.is_ending:  # A replay cancels it again, unless a clock did.
            _note_failure(mode, entry, TimeoutError("The job cancelled this step."))
        raise
    finally:
        entry.seconds = time.monotonic() - started
        branch.reset(token)
    try:
        data = arguments.encode(value)
        if MARK in data:
            data = await mode.call(partial(Sender().send, data))
        arguments.check_size(data, limits.RESULT_BYTES)
    except InvalidInput as error:
        mode.journal.fail(f"The result of {entry} cannot be stored: {error}")
    mode.journal.count_bytes(len(data))
    entry.value = Raw(data)
    await mode.store_step(entry)
    return _typed(entry, call.func)


def _note_failure(mode: Mode, entry: Entry, error: Exception) -> None:
    entry.value, entry.error = Raw(exceptions.encode(error)), exceptions.describe(error)
    mode.journal.note_failure(entry)


def _typed(entry: Entry, function: Callable[..., Any]) -> Any:
    """Always from the JSON, so that a first run sees what a replay will."""
    value, plain = msgspec.json.decode(entry.value), inspect.unwrap(function)
    if not (code := getattr(plain, "__code__", None)):
        return revive(value)
    key = code, plain.__module__, str(plain.__annotations__.get("return"))
    if key not in _result_types:
        from shunter.sdk.results import ResultType

        _result_types[key] = ResultType(entry.name, function, chunked=False)
    return _result_types[key].read(value, None)
