"""Jobs and batches as every backend gives them."""

from collections.abc import Mapping
from typing import Any

from shunter.errors import JobFailed

# A JSON object, as the HTTP API shows it.
Record = Mapping[str, Any]


def failure(record: Record) -> JobFailed:
    error = record["error"] or record.get("reason") or ""
    failed = JobFailed(record["id"], record["state"], error, record["traceback"] or "")
    if cause := record.get("cause"):  # Only a sandbox has the exception itself.
        failed.__cause__ = cause
    return failed
