"""What Sentry and OpenTelemetry learn of jobs. Each costs one look-up unless it is imported."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

from shunter.protocol.spec import Child
from shunter.protocol.traces import Carrier
from shunter.protocol.wire import End, Work
from shunter.sdk import context, sentry

Home = TypeVar("Home")
Block = AbstractContextManager[object]

_NOTHING = nullcontext()


def carrier() -> Carrier | None:
    """The trace that this code is part of. A job passes its own on, even with no SDK."""
    if spans := _spans():
        return spans.carrier()  # type: ignore[no-any-return]
    running = context.running()
    return running.work.trace.carrier if running and running.work.trace else None


def send(child: Child, hand_in: Callable[[Child], tuple[int, Home]]) -> tuple[int, Home]:
    with spans.send(child) if (spans := _spans()) else _NOTHING as span:
        child.submission.trace = carrier()
        number, home = hand_in(child)
        if span and not isinstance(home, list):  # Otherwise it has no id yet.
            name = "shunter.batch.id" if child.batch else "messaging.message.id"
            span.set_attribute(name, str(number))
    return number, home


def attempt(running: context.Running, end: End, started: int | None = None) -> Block:
    """By the end of the block, `end` says how it went."""
    if "opentelemetry.trace" not in sys.modules and "sentry_sdk" not in sys.modules:
        return _NOTHING
    return _observed(running, lambda spans: spans.attempt(running.type, running.work, end, started))


def chunk(running: context.Running, work: Sequence[Work], whole: End) -> Block:
    return _observed(running, lambda spans: spans.chunk(running.type, work, whole))


def note_resumed(running: context.Running, since: int) -> None:
    """A durable job's next attempt has gone on where the last one waited, so within its span."""
    if spans := _spans():
        spans.wait(running.type, running.work, since, time.time_ns())


def step(name: str) -> Block:
    return spans.step(name) if (spans := _spans()) else _NOTHING


@contextmanager
def _observed(running: context.Running, span: Callable[[Any], Block]) -> Iterator[None]:
    with sentry.scope(running), span(spans) if (spans := _spans()) else _NOTHING:
        yield


def _spans() -> Any:
    """The module, if an SDK is set up."""
    if "opentelemetry.trace" not in sys.modules:
        return None
    from shunter.sdk import spans

    return spans if spans.is_on() else None
