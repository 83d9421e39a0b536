"""Jobs whose module sets up Sentry, OpenTelemetry and hooks, as their manuals say."""

import asyncio
import os
import time
from contextvars import ContextVar

import sentry_sdk
from opentelemetry import baggage, trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

import shunter
from shunter import Retry, current, job

sentry_sdk.init(os.environ["SENTRY_DSN"], auto_enabling_integrations=False)
provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
tracer = trace.get_tracer("shop")

seen_by_hook = ContextVar("seen_by_hook")


@shunter.around
def remember():
    seen_by_hook.set(f"{current.type} {current.id} {current.owner}")
    try:
        yield
    except LookupError as error:
        print("the hook saw", type(error).__name__)
        raise


def _check(number):
    sentry_sdk.set_tag(f"number-{number}", "seen")
    with tracer.start_as_current_span("check"):
        pass
    if number < 0:
        raise KeyError(number)
    return seen_by_hook.get()


@job(name="observed.plain", public=True)
def plain(number: int) -> str:
    return _check(number)


@job(name="observed.threaded", per_process=8)
def threaded(number: int) -> str:
    time.sleep(0.02)
    return _check(number)


@job(name="observed.task", per_process=8)
async def task(number: int) -> str:
    await asyncio.sleep(0.02)
    return _check(number)


@job(name="observed.chunked", chunk=8)
def chunked(number: list[int]) -> list[str | Exception]:
    if -2 in number:
        raise KeyError(-2)
    return [KeyError(each) if each < 0 else seen_by_hook.get() for each in number]


@job(name="observed.durable", durable=True)
def durable(group: str) -> str:
    current.step(_check, 1)
    current.sleep(current.step(float, 1.5))
    return plain.options(group=group).submit(2).result()


@job(name="observed.parent")
def parent(group: str) -> str:
    if current.attempt == 1:
        raise Retry("not yet", after=0.3)
    plain.options(group=group).submit(1)
    return baggage.get_baggage("shop")
