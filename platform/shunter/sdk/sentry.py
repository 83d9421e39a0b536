"""Tells Sentry of jobs' exceptions, if their own code has set it up. It is never imported here."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from shunter.sdk.context import Running

# Types that are being debugged, or whose library has a Sentry integration of its own.
unreported: set[str] = set()


@contextmanager
def scope(attempt: Running) -> Iterator[None]:
    """What a job adds to Sentry's scope, and its breadcrumbs, reach no other job's events."""
    if not (sentry := _sdk()):
        yield
        return
    with sentry.isolation_scope() as own:
        own.set_tags(_tags(attempt))
        own.set_transaction_name(attempt.type, source="task")
        yield


def report(attempt: Running, error: Exception) -> None:
    if (sentry := _sdk()) and attempt.type not in unreported:
        # Whatever befalls the report, the job's own error stands.
        with suppress(Exception), sentry.new_scope() as own:
            own.set_tags(_tags(attempt))  # The job itself may have been the first to call `init`.
            own.add_event_processor(_unhandled)
            sentry.capture_exception(error)


def _unhandled(event: dict[str, Any], hint: object) -> dict[str, Any]:
    for each in event["exception"]["values"]:
        each["mechanism"] = {**(each.get("mechanism") or {}), "handled": False}
    return event


def _sdk() -> Any:
    sentry = sys.modules.get("sentry_sdk")
    return sentry if sentry and getattr(sentry, "is_initialized", bool)() else None


def _tags(attempt: Running) -> dict[str, str]:
    return {
        "shunter.type": attempt.type,
        "shunter.job_id": str(attempt.work.job),
        "shunter.attempt": str(attempt.work.attempt),
    }
