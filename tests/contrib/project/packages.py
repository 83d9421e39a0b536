"""Packages that build on Celery, set up as their manuals say, and tasks that use them."""

import os
import time
from contextlib import suppress
from pathlib import Path

import sentry_sdk
import structlog
from celery import shared_task, signals
from celery_once import QueueOnce
from celery_singleton import Singleton
from django_structlog.celery.steps import DjangoStructLogInitStep
from mysite import celery_app as app
from opentelemetry import trace
from opentelemetry.instrumentation.celery import CeleryInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter


class FileLocks:
    """For celery-singleton, in place of Redis."""

    def __init__(self, url):
        pass

    def lock(self, name, task_id, expiry=None):
        with suppress(FileExistsError), Path(name).open("x") as file:
            return file.write(task_id)
        return False

    def unlock(self, name):
        Path(name).unlink()

    def get(self, name):
        return Path(name).read_text()


app.conf.singleton_backend_class = FileLocks
app.conf.ONCE = {"backend": "celery_once.backends.File", "settings": {"location": "locks"}}
app.steps["worker"].add(DjangoStructLogInitStep)


@signals.celeryd_init.connect
def start_sentry(**_):
    sentry_sdk.init(os.environ["SENTRY_DSN"])


@signals.worker_process_init.connect
def start_tracing(**_):
    provider = TracerProvider()
    spans = Path("spans").open("a")  # noqa: SIM115
    exporter = ConsoleSpanExporter(out=spans, formatter=lambda span: f"{span.to_json(None)}\n")
    provider.add_span_processor(BatchSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    CeleryInstrumentor().instrument()


@shared_task(base=Singleton)
def singleton(seconds):
    time.sleep(seconds)


@shared_task(base=QueueOnce)
def once(seconds):
    time.sleep(seconds)


@shared_task
def log_context():
    return structlog.contextvars.get_contextvars()
