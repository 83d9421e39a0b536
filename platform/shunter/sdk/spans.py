"""OpenTelemetry spans, by its conventions for messaging. Only `tracing` imports this."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from opentelemetry import context as contexts
from opentelemetry import trace
from opentelemetry.baggage.propagation import W3CBaggagePropagator
from opentelemetry.context import Context
from opentelemetry.propagators.composite import CompositePropagator
from opentelemetry.trace import Link, Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from shunter.protocol.spec import Child, class_name
from shunter.protocol.states import Outcome
from shunter.protocol.traces import Carrier, carrier_in
from shunter.protocol.wire import End, Work

_MOST_LINKS = 128  # which is all that SDKs keep
_FAILURES = (Outcome.FAILED, Outcome.ABORTED)

_tracer = trace.get_tracer("shunter")
# Both ends are ours, so the format does not depend on how each was set up.
_propagator = CompositePropagator([TraceContextTextMapPropagator(), W3CBaggagePropagator()])


def is_on() -> bool:
    provider = trace.get_tracer_provider()
    return not isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider)


def carrier() -> Carrier | None:
    headers: Carrier = {}
    _propagator.inject(headers)
    return carrier_in(headers)


@contextmanager
def send(child: Child) -> Iterator[Span]:
    name = child.submission.type
    attributes = _attributes("send", name)
    if child.batch:
        attributes["messaging.batch.message_count"] = len(child.submission.arguments)
    with _current(f"send {name}", SpanKind.PRODUCER, attributes) as span:
        yield span


@contextmanager
def attempt(name: str, work: Work, end: End, started: int | None = None) -> Iterator[None]:
    """With `started`, in nanoseconds, the job was part of a chunk whose call began then."""
    links = _links([work])
    if started:
        links.append(Link(trace.get_current_span().get_span_context()))
    started = started or time.time_ns()
    with _attached(_submitter(work)):
        if work.trace:
            wait(name, work, int(work.trace.waiting_since * 1e9), started)
        attributes = _attributes("process", name) | _of_job(work)
        with _current(f"process {name}", SpanKind.CONSUMER, attributes, links, started) as span:
            yield
            _conclude(span, end)


def wait(name: str, work: Work, since: int, until: int) -> None:
    attributes = {"messaging.system": "shunter", "messaging.destination.name": name} | _of_job(work)
    since = min(since, until)  # They may be from two machines' clocks.
    _tracer.start_span(f"wait {name}", attributes=attributes, start_time=since).end(until)


@contextmanager
def chunk(name: str, work: Sequence[Work], whole: End) -> Iterator[None]:
    """A span has one parent, so the call is in its first job's trace, and linked to the others."""
    attributes = _attributes("process", name) | {"messaging.batch.message_count": len(work)}
    with (
        _attached(_submitter(work[0])),
        _current(f"chunk {name}", SpanKind.CONSUMER, attributes, _links(work)) as span,
    ):
        yield
        _conclude(span, whole)


@contextmanager
def step(name: str) -> Iterator[None]:
    with _current(f"step {name}", SpanKind.INTERNAL, {}):
        yield


@contextmanager
def _current(
    name: str,
    kind: SpanKind,
    attributes: dict[str, Any],
    links: Sequence[Link] = (),
    started: int | None = None,
) -> Iterator[Span]:
    span = _tracer.start_span(name, None, kind, attributes, links, started)
    with trace.use_span(span, end_on_exit=True, set_status_on_exception=False):
        try:
            yield span
        except (Exception, SystemExit) as error:  # A job that is stopped gets the second.
            _fail(span, class_name(type(error)).removeprefix("builtins."), str(error))
            raise


@contextmanager
def _attached(context: Context) -> Iterator[None]:
    token = contexts.attach(context)
    try:
        yield
    finally:
        contexts.detach(token)


def _submitter(work: Work) -> Context:
    return _propagator.extract(work.trace.carrier if work.trace else {}, Context())


def _links(work: Sequence[Work]) -> list[Link]:
    distinct = {each.trace.carrier.get("traceparent"): each for each in work if each.trace}
    senders = map(_submitter, list(distinct.values())[:_MOST_LINKS])
    return [Link(trace.get_current_span(each).get_span_context()) for each in senders]


def _attributes(operation: str, name: str) -> dict[str, Any]:
    return {
        "messaging.system": "shunter",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": name,
    }


def _of_job(work: Work) -> dict[str, Any]:
    return {"messaging.message.id": str(work.job), "shunter.attempt": work.attempt}


def _conclude(span: Span, end: End) -> None:
    span.set_attribute("shunter.outcome", end.outcome.value)
    if end.outcome in _FAILURES:
        kind = next(iter(end.raised), end.outcome.value).removeprefix("builtins.")
        raised = {"type": kind, "message": end.error, "stacktrace": end.traceback}
        span.add_event("exception", {f"exception.{key}": text for key, text in raised.items()})
        _fail(span, kind, end.error)


def _fail(span: Span, kind: str, message: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR, message)
